"""`errors=True`: every operation's result against float64."""

import pickle
import tracemalloc
from dataclasses import dataclass

import cloudpickle
import numpy as np
import pytest
import xarray as xr
from typer.testing import CliRunner

import tileflow as tfl
from tileflow import kernels
from tileflow.cli import app
from tileflow.runtime import runs, schedulers

RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(2, 8, 40)).astype(np.float16)


def small(tiles=4, **settings):
    return tfl.Graph(tfl.target("gc200", tiles=tiles, ipus=settings.pop("ipus", 1)), **settings)


def chain(layers=20, **settings):
    graph = small(**settings)
    x, y = graph.input("x", X), graph.input("y", Y)
    for number in range(layers):
        with graph.scope(f"layer {number}"):
            x = x * y + y
    x * x  # nothing reads this one
    graph.output("z", x)
    return graph


def expected_of_chain(x, y, layers):
    """Each result in half, as NumPy rounds it, and in float64."""
    results = []
    for dtype in np.float16, np.float64:
        value, other, each = x.astype(dtype), y.astype(dtype), []
        for _ in range(layers):
            each += [value * other, value * other + other]
            value = each[-1]
        results.append(np.array([*each, value * value], np.float64).reshape(2 * layers + 1, -1))
    return results


def assert_errors(errors, halves, exact):
    norms = np.linalg.norm(halves - exact, axis=1) / np.linalg.norm(exact, axis=1)
    np.testing.assert_allclose(errors.relative_error, norms, rtol=1e-9)
    np.testing.assert_allclose(errors.absolute_error, abs(halves - exact).max(axis=1), rtol=1e-9)
    np.testing.assert_array_equal(errors.magnitude, abs(halves).max(axis=1))
    np.testing.assert_allclose(errors.reference_magnitude, abs(exact).max(axis=1), rtol=1e-12)


@pytest.mark.parametrize("settings", [{}, {"ipus": 2}, {"ipus": 2, "parallel": "data"}])
@pytest.mark.parametrize("tiles_per_task", [1, 3])
def test_errors_are_those_of_this_runs_inputs(settings, tiles_per_task):
    y = Y / np.float16(4)
    run = chain(**settings).plan().run(inputs={"y": y}, tiles_per_task=tiles_per_task, errors=True)
    errors = run["errors"]
    assert errors.scope.values[[0, 1, 2, -1]].tolist() == ["layer 0", "layer 0", "layer 1", ""]
    assert errors.operation.values[:2].tolist() == ["multiply", "add"]
    assert_errors(errors, *expected_of_chain(X, y, 20))
    assert not errors.overflowed.any() and not errors.became_nan.any()


def test_the_flag_changes_nothing_else():
    plan = chain(3, rounding="stochastic").plan()
    xr.testing.assert_identical(plan.run(errors=True).drop_nodes("errors"), plan.run())


@pytest.mark.parametrize("suffix", [".nc", ".zarr"])
@pytest.mark.parametrize("has_operations", [True, False])
def test_errors_are_stored(suffix, has_operations, tmp_path):
    graph = chain(3) if has_operations else small()
    graph.output("plain", graph.input("plain", X))
    tfl.save(run := graph.plan().run(errors=True), tmp_path / f"run{suffix}")
    stored = tfl.load(tmp_path / f"run{suffix}")
    xr.testing.assert_identical(stored["errors"], run["errors"])
    assert ("The worst errors of 7 layers" in tfl.summary(stored)) == has_operations


def test_a_loop_is_measured_over_all_its_turns():
    batches = RNG.normal(size=(40, 16)).astype(np.float16)
    graph = small()
    total = graph.input("total", np.zeros(16, np.float16))
    with graph.repeat(40):
        total += graph.stream("x", np.zeros_like(batches))
    errors = graph.plan().run(inputs={"x": batches}, errors=True)["errors"]
    halves, exact = (batches.cumsum(axis=0, dtype=each) for each in (np.float16, np.float64))
    assert_errors(errors, halves.astype(float).reshape(1, -1), exact.reshape(1, -1))


def test_the_reference_takes_the_turns_of_the_run():
    graph = small()
    x = graph.input("x", np.float16([2047]))
    flag = graph.input("flag", np.float16([1]))
    with graph.repeat_while(flag, limit=10):
        before = x * 1
        x += 1  # in half this stops growing at 2048, and in float64 it never does
        flag[...] = x - before
    with graph.scope("after"):
        graph.output("y", x * 2)
    errors = graph.plan().run(errors=True)["errors"]
    assert errors.scope[-1] == "after" and errors.reference_magnitude[-1] == 2 * 2049
    assert errors.absolute_error[-1] == 2


@pytest.mark.parametrize("overflow", ["saturate", "nan"])
def test_the_first_layer_that_overflows_is_named(overflow):
    graph = small(overflow=overflow)
    x = graph.input("x", np.full(64, 30, np.float16))
    for name in "abc":
        with graph.scope("net"), graph.scope(name):
            x = x * x
    graph.output("y", x)
    plan = graph.plan()
    errors = plan.run(errors=True)["errors"]
    assert errors.overflowed.values[:2].tolist() == [False, True]
    assert errors.became_nan.values.tolist() == [False, overflow == "nan", overflow == "nan"]
    assert errors.reference_magnitude[1] == 30**4
    assert "of 'net/b'" in tfl.summary(plan.run())


def test_overflow_in_float32_is_seen_in_the_values():
    graph = small()
    x = graph.input("x", np.float32([1e15, 1]))
    graph.output("y", x * x * x)
    assert graph.plan().run(errors=True)["errors/overflowed"].values.tolist() == [False, True]


@dataclass(frozen=True)
class Meaningless(tfl.Operation):
    def result(self, x):
        return tfl.Result("same", x.shape, x.dtype)

    def emit(self, graph, choice, x):
        return kernels.relu(graph, x)


def test_what_follows_an_operation_without_a_reference_has_no_error():
    graph = small()
    x = graph.input("x", X)
    graph.output("y", graph.apply(Meaningless(), x * 2) * 2)
    graph.output("z", x * 4)
    errors = graph.plan().run(errors=True)["errors"]
    np.testing.assert_array_equal(errors.relative_error, [0, np.nan, np.nan, 0])
    assert errors.magnitude[2] == 4 * X.max()


def test_a_run_that_goes_back_to_a_checkpoint_counts_nothing_twice(monkeypatch):
    class Flaky(schedulers.Local):
        """Loses its fifth graph, after the checkpoint of an earlier window."""

        is_remote, graphs = True, 0

        def run(self, *arguments):
            self.graphs += 1
            if self.graphs == 5:
                raise ConnectionError
            return super().run(*arguments)

        def persevere(self, attempt, gains):
            with pytest.raises(ConnectionError):
                attempt()
            assert gains() == 64
            return attempt()

    plan, y = chain(80).plan(), Y / np.float16(4)
    expected = plan.run(inputs={"y": y}, errors=True)["errors"]
    monkeypatch.setattr(runs._Run, "_is_checkpoint_due", lambda run: run.steps_done == 64)
    monkeypatch.setattr(schedulers, "Local", Flaky)
    xr.testing.assert_identical(plan.run(inputs={"y": y}, errors=True)["errors"], expected)


def test_the_reference_holds_neither_all_weights_nor_all_activations():
    graph, size = small(), 2**16
    x = graph.input("x", np.ones(size, np.float16))
    with graph.repeat(2):
        y = x
        for _ in range(50):
            y = y * graph.input("w", np.full(size, -1, np.float16))
        x += y
    graph.output("x", x)
    tracemalloc.start()
    try:
        result = graph.reference()["x"]
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert (result == 4).all() and peak < 10 * 8 * size


def test_errors_need_values_and_the_graph():
    plan = chain(1).plan()
    with pytest.raises(tfl.TileflowError, match="errors are those of values"):
        plan.run(values=False, errors=True)
    with pytest.raises(tfl.TileflowError, match="pickled plan"):
        pickle.loads(cloudpickle.dumps(plan)).run(errors=True)


def test_the_command_has_the_flag(tmp_path):
    words = ["run", "matmul", "tiles=4", "--errors", "--out", str(tmp_path / "run.nc")]
    assert "largest value" in CliRunner().invoke(app, words).output
    run = tfl.run("matmul", tiles=4, errors=True)
    norm = run.tileflow.errors(tfl.build("matmul", tiles=4).reference()).norm
    for errors in run["errors"], tfl.load(tmp_path / "run.nc")["errors"]:
        assert errors.relative_error.item() == pytest.approx(norm.item())


def test_a_cluster_gives_the_same_errors(client):
    plan = chain(20).plan()
    expected = plan.run("sync", errors=True)["errors"]
    xr.testing.assert_identical(plan.run(client, tiles_per_task=2, errors=True)["errors"], expected)
