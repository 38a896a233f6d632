"""Random programs of operations on views, in scopes, loops and chip sets, beside NumPy."""

import operator
from contextlib import nullcontext

import numpy as np
import pytest
import xarray as xr
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import tileflow as tfl
from support import assert_run
from tileflow import kernels

EXACT_BELOW = 2**22  # whole numbers in float32


class Writer:
    """Writes one random program twice: into a graph, and as functions of a list of NumPy arrays.

    The program depends on the seed and on `ipus`, and on nothing else about the machine.
    """

    def __init__(self, seed, ipus, scale=1, **machine):
        self.rng, self.ipus, self.scale = np.random.default_rng(seed), ipus, scale
        options = {
            "parallel": self.pick(["model", "data"]),
            "placement": self.pick(["kernel", "kernel", "linear"]),
        }
        self.graph = tfl.Graph(tfl.target(ipus=ipus, **machine), **options)
        self.tensors, self.initial, self.largest = [], {}, 0
        self.new_input((self.size(), self.size()))
        self.body = self.block(depth=0)
        self.kept = {len(self.tensors) - 1, *self.rng.integers(len(self.tensors), size=2).tolist()}
        for number in self.kept:
            self.graph.output(f"t{number}", self.tensors[number])

    def expected(self):
        arrays = {number: values.astype(float) for number, values in self.initial.items()}
        self.run(self.body, arrays)
        return {f"t{number}": arrays[number] for number in self.kept}

    def run(self, body, arrays):
        for statement in body:
            statement(arrays)
            self.largest = max(self.largest, *(np.abs(x).max() for x in arrays.values()))

    def pick(self, options):
        return options[self.rng.integers(len(options))]

    def size(self):
        return self.scale * self.pick([self.ipus, 2 * self.ipus, 6, 12, 12, 17, 24])

    def add_tensor(self, tensor):
        self.tensors.append(tensor)
        return len(self.tensors) - 1

    def new_input(self, shape):
        values = self.rng.integers(-2, 3, shape).astype("f4")
        tensor = self.graph.input("input", values, resident=bool(self.rng.random() < 0.3))
        number = self.add_tensor(tensor)
        self.initial[number] = values
        return number

    def view(self, shape):
        """A random view of this shape, as a function of the tensors or of the arrays."""
        rows, cols = shape
        fitting = [
            (number, is_turned)
            for number, tensor in enumerate(self.tensors)
            for is_turned in (False, True)
            if np.all(np.array(tensor.T.shape if is_turned else tensor.shape) >= shape)
        ]
        is_new = not fitting or self.rng.random() < 0.25
        number, is_turned = (self.new_input(shape), False) if is_new else self.pick(fitting[-6:])
        whole = self.tensors[number].T if is_turned else self.tensors[number]
        index = self.part(whole.shape[0], rows), self.part(whole.shape[1], cols)
        return lambda pool: (pool[number].T if is_turned else pool[number])[index]

    def part(self, size, length):
        step = self.pick([1, 1, 1, 2]) if 2 * length <= size else 1
        start = int(self.rng.integers(size - (length - 1) * step))
        last = start + (length - 1) * step
        if self.rng.random() < 0.15:
            return slice(last, start - 1 if start else None, -step)
        return slice(start, last + 1, step)

    def shape(self):
        return self.tensors[-1].shape if self.rng.random() < 0.7 else (self.size(), self.size())

    def broadcast_view(self, shape):
        return self.view(self.pick([shape, shape, (1, shape[1]), (shape[0], 1), (1, 1)]))

    def block(self, depth):
        kinds = [self.binary, self.product, self.relu, self.sum, self.update, self.copy]
        kinds += [self.reshape, self.binary, self.product]
        kinds += [self.loop, self.conditional, self.nested, self.nested] * (depth < 2)
        statements = int(self.rng.integers(1, 4 if depth else 7))
        return [self.pick(kinds)(depth) for _ in range(statements)]

    def result(self, on_tensors, on_arrays=None):
        number = self.add_tensor(on_tensors(self.tensors))
        return lambda arrays: arrays.update({number: np.array((on_arrays or on_tensors)(arrays))})

    def binary(self, depth):
        shape, function = self.shape(), self.pick([operator.add, operator.sub, operator.mul])
        views = [self.view(shape), self.broadcast_view(shape)][:: self.pick([1, -1])]
        return self.result(lambda pool: function(*(view(pool) for view in views)))

    def product(self, depth):
        rows, inner = self.shape()
        if self.graph.settings["parallel"] == "data":  # each chip needs a row
            rows = max(rows, self.ipus)
        a, b = self.view((rows, inner)), self.view((inner, self.size()))
        return self.result(lambda pool: a(pool) @ b(pool))

    def relu(self, depth):
        x = self.view(self.shape())
        return self.result(
            lambda pool: kernels.relu(self.graph, x(pool)), lambda pool: np.maximum(x(pool), 0)
        )

    def sum(self, depth):
        x, axis = self.view(self.shape()), self.pick([0, 1])
        return self.result(
            lambda pool: kernels.sum(self.graph, x(pool), axis)[None],
            lambda pool: x(pool).sum(axis)[None],
        )

    def reshape(self, depth):
        shape = self.shape()
        x = self.view(shape)
        return self.result(lambda pool: x(pool).T.reshape(shape) + 1)

    def update(self, depth):
        shape, function = self.shape(), self.pick([operator.iadd, operator.isub, operator.imul])
        x, y = self.view(shape), self.broadcast_view(shape)
        function(x(self.tensors), y(self.tensors))
        return lambda arrays: function(x(arrays), y(arrays).copy())

    def copy(self, depth):
        shape = self.shape()
        source, destination = self.view(shape), self.view(shape)
        self.graph.copy(source(self.tensors), destination(self.tensors))
        return lambda arrays: np.copyto(destination(arrays), source(arrays).copy())

    def nested(self, depth):
        chips = self.rng.permutation(self.ipus)[: self.rng.integers(1, self.ipus + 1)]
        with self.graph.scope("scope") if self.rng.random() < 0.5 else nullcontext():  # noqa: SIM117
            with self.graph.on(ipus=chips):
                body = self.block(depth + 1)
        return lambda arrays: self.run(body, arrays)

    def loop(self, depth):
        turns = int(self.rng.integers(1, 4))
        batches = self.rng.integers(-2, 3, (turns, *self.shape())).astype("f4")
        with self.graph.repeat(turns):
            number = self.add_tensor(self.graph.stream("batch", batches))
            body = self.block(depth + 1)

        def loop(arrays):
            for batch in batches:
                arrays[number] = batch.astype(float)
                self.run(body, arrays)

        return loop

    def conditional(self, depth):
        wanted, limit = self.rng.integers(1, 4, 2).tolist()
        left = kernels.fill(self.graph, self.graph.tensor("left", (), "f4"), wanted)
        with self.graph.repeat_while(left, limit=limit):
            body = self.block(depth + 1)
            left -= 1
        return lambda arrays: self.run(body * min(wanted, limit), arrays)


@given(st.integers(0, 2**32), st.integers(1, 3), st.integers(1, 5), st.integers(2, 15))
def test_a_program_matches_numpy_and_its_reference_on_any_grouping(seed, ipus, tiles, grouping):
    writer = Writer(seed, ipus, tiles=tiles)
    expected = writer.expected()
    assume(writer.largest < EXACT_BELOW / 32)  # a sum's terms may be larger than it is
    plan = writer.graph.plan()
    alone, grouped = (plan.run("sync", tiles_per_task=width) for width in (1, grouping))
    reference = writer.graph.reference()
    for name, values in expected.items():
        np.testing.assert_array_equal(alone["outputs"][name].values, values)
        np.testing.assert_array_equal(reference[name], values)
    assert_run(grouped, **{name: alone["outputs"][name].values for name in expected})
    xr.testing.assert_identical(grouped["profile"], alone["profile"])


@settings(max_examples=12)
@given(st.integers(0, 2**32), st.integers(1, 2), st.integers(1, 6))
def test_what_fits_still_fits_with_more_memory_or_more_tiles(seed, ipus, tiles):
    def plan(tiles, memory):
        return Writer(seed, ipus, 8, tiles=tiles, tile_memory=int(memory)).graph.plan()

    least = int(plan(tiles, 2**30).profile.tile_bytes.max())
    while plan(tiles, 0.9 * least).fits:
        least *= 0.9
    assert all(plan(tiles, least * more).fits for more in (1, 1.01, 1.04, 1.1, 1.3))
    assert all(plan(more, least).fits for more in (tiles + 1, 2 * tiles + 1))


@pytest.mark.parametrize("kib", range(52, 66))
def test_a_training_step_fits_in_any_memory_above_its_least(kib):
    layer = {"rows": 1215, "cols": 1044, "batch": 47, "density": 0.05, "block": 8, "tiles": 33}
    assert tfl.build("train-step", **layer, **{"target.tile_memory": 1024 * kib}).plan().fits
