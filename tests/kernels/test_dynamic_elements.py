"""The dynamic layer's kit for single elements. `test_counted.py` holds it to the assembly."""

from dataclasses import astuple, replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tileflow as tfl
from support import assert_bits, special_values
from tileflow.kernels.dynamic.elements.kit import ElementKit
from tileflow.kernels.dynamic.elements.shares import cut_grid, product_shares
from tileflow.kernels.dynamic.kits import SubGroups
from tileflow.numerics import seed_workers

GC200 = tfl.target("gc200")
X, Y, BUCKETS, WORDS, ROOM = 20, 15, 4, 1200, 900
PASSES = "forward", "transposed", "gradw"


def kit_of(dtype="float16", has_gradw=True, target=GC200):
    return ElementKit(target, np.dtype(dtype), has_gradw)


def groups_of(*listed):
    """Sub-groups from the bucket, the id and the mask of each."""
    table = np.array([(bucket, id, id // 2, id % 2, mask.sum()) for bucket, id, mask in listed])
    return SubGroups(*table.T, *np.vstack([np.argwhere(mask) for *_, mask in listed]).T)


def random_listing(rng):
    """Bucket 2 is empty. Ids repeat, and the sub-groups have from one element to nearly all."""
    listed = []
    for bucket in 0, 0, 0, 1, 3, 3:
        mask = rng.random((X, Y)) < rng.choice([0, 0.02, 0.2, 0.9])
        mask[rng.integers(X), rng.integers(Y)] = True
        listed.append((bucket, rng.integers(1, 3), mask))
    return listed


def regions(array):
    """A field in which each vertex has one of the array's matrices."""
    count = len(array)
    offset, shape = np.arange(count) * array[0].size, np.tile(array.shape[1:], (count, 1))
    return tfl.Field(array.ravel().copy(), offset, shape, np.arange(count + 1))


def vertices_of(name, kit, meta, width, draw, zero=False):
    """Two vertices that want ids 1 and 2, and the name of the field that they update."""
    ids, dense = np.array([1, 2]), lambda rows, dtype: regions(draw((2, rows, width), dtype))
    if name == "gradw":
        meta = meta[:1]
        fields = {"q": dense(X, kit.dtype), "s": dense(Y, kit.dtype)}
        fields |= {
            "r": regions(draw((2, 1, ROOM), "float32")),
            "id": regions(np.uint16([[1], [2]])),
        }
    else:
        ins, outs = (X, Y) if name == "transposed" else (Y, X)
        fields = {"x": dense(ins, kit.dtype), "out": dense(outs, "float32"), "id": ids}
        fields["r"] = regions(draw((2, len(meta), ROOM), kit.dtype))
    shared = regions(np.stack([meta, meta]))._replace(offset=np.zeros(2, int))
    fields |= {"meta": shared, "zero": np.array([zero, False])}
    workers = seed_workers([0, 1], 0).ravel()
    vertices = tfl.Vertices(kit.target, np.arange(2), fields, workers, np.array([0, 6]))
    return vertices, "r" if name == "gradw" else "out"


def codelet_of(kit, name):
    return kit.gradw(False) if name == "gradw" else kit.product(name == "transposed")


def ones(shape, dtype):
    return np.ones(shape, dtype)


def cycles_of(cost):
    return 6 * cost.slots.max(axis=2).sum(axis=1) + cost.supervisor_cycles


def test_worked_example_of_the_meta_info():
    mask = np.zeros((4, 3), bool)
    mask[[1, 1, 3], [0, 2, 1]] = True
    header, entries = "5 2 1 3 39 4 1 32 2", "0 4 0 0 23  2 4 0 0 22"
    gradw, records = "3  0 12 0 1  1 8 1 1  2 8 0 1", "1 2 0 16  3 1 8"
    words = [int(word) for word in f"{header} {entries} {gradw} {records} 0".split()]
    meta = kit_of().encode(groups_of((1, 5, mask)), buckets=2, words=40, z=4)
    assert_bits(meta, np.uint16([[0] * 40, words]))


def test_worked_examples_of_the_workers_shares():
    # Two rows of five vectors are four pieces. The two of three vectors are then halved in turn.
    pieces = (1, 1, 4, 1), (0, 1, 0, 2), (1, 1, 0, 2), (0, 1, 2, 2), (0, 1, 4, 1), (1, 1, 2, 2)
    assert cut_grid(2, 5) == pieces
    # Of 36 elements, a worker takes the rows that end in its six. One row covers three sixths.
    lengths = [1, 2, 2, 20, 1, 1, 1, 2, 1, 1, 1, 1, 2]
    shares = product_shares(np.array([0, 13]), np.cumsum([0, *lengths]), vectors=3)
    assert (shares.top.tolist(), shares.height.tolist()) == ([0, 3, 8], [3, 5, 5])
    assert (shares.left == 0).all() and (shares.width == 3).all()


def test_the_workers_cover_a_grid_once():
    for height, width in np.ndindex(12, 20):
        covered = np.zeros((height + 1, width + 1), int)
        for top, tall, left, wide in cut_grid(*covered.shape):
            covered[top : top + tall, left : left + wide] += 1
        assert (covered == 1).all() and len(cut_grid(*covered.shape)) == min(covered.size, 6)


@pytest.mark.parametrize("has_gradw", [False, True])
@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_meta_info_decodes_and_stays_within_its_bound(dtype, has_gradw):
    kit, listed = kit_of(dtype, has_gradw), random_listing(np.random.default_rng(0))
    groups = groups_of(*listed)
    bounds = [kit.words(mask.sum(), mask.any(axis=1).sum()) for *_, mask in listed]
    meta = kit.encode(groups, BUCKETS, int(np.bincount(groups.bucket, bounds).max()) + 1, z=12)
    np.testing.assert_equal(astuple(kit.decode(meta)), astuple(groups))
    ids = np.array([1, 2, 1, 2])
    everything, own = kit.census(meta, ids)
    assert (everything == np.bincount(groups.bucket, groups.blocks)).all()
    is_own = groups.id == ids[groups.bucket]
    assert (own == np.bincount(groups.bucket, groups.blocks * is_own)).all()
    assert kit.header_words == (64 if has_gradw else 39)


@pytest.mark.parametrize("name", PASSES)
@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize(("z", "width"), [(4, 3), (8, 8), (44, 37)])
def test_small_integers_are_exact(name, dtype, z, width):
    rng, kit = np.random.default_rng(z), kit_of(dtype)
    listed = random_listing(rng)
    meta = kit.encode(groups_of(*listed), BUCKETS, WORDS, z)

    def draw(shape, dtype):
        return rng.integers(-4, 5, shape).astype(dtype)

    vertices, result = vertices_of(name, kit, meta, width, draw, zero=True)
    expected = [vertices[result].arrays(0)[0] * 0, vertices[result].arrays(1)[0].copy()]
    elements = [0, 0]
    for k, (bucket, id, mask) in enumerate(listed):
        first = sum(other.sum() for its_bucket, _, other in listed[:k] if its_bucket == bucket)
        own, values = id - 1, np.s_[bucket, first : first + mask.sum()]
        if name == "gradw" and bucket == 0:
            q, s = (vertices[field].arrays(own)[0].astype(int) for field in "qs")
            expected[own][values] += (q @ s.T)[mask]
        elif name != "gradw":
            weights = np.zeros((X, Y))
            weights[mask] = vertices["r"].arrays(own)[0][values]
            x = vertices["x"].arrays(own)[0]
            expected[own] += (weights.T if name == "transposed" else weights) @ x
        elements[own] += mask.sum() * (name != "gradw" or bucket == 0)

    cost = codelet_of(kit, name).compute(vertices)
    np.testing.assert_array_equal(vertices[result].data, np.ravel(expected))
    assert cost.flops.tolist() == [2 * count * width for count in elements]


@pytest.mark.parametrize("name", PASSES)
@pytest.mark.parametrize("dtype", ["float16", "float32"])
@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.integers(0, 2**32), st.sampled_from([1, 2, 3, 9, 19]), st.booleans(), st.booleans())
def test_the_forms_agree(name, dtype, seed, vectors, is_stochastic, is_nan_on_overflow):
    kit = kit_of(dtype)
    z, outcomes = vectors * kit.z_grain, []
    meta = kit.encode(groups_of(*random_listing(np.random.default_rng(seed))), BUCKETS, WORDS, z)
    for form in codelet_of(kit, name).compute, codelet_of(kit, name).reference:
        rng = np.random.default_rng(seed)

        def draw(shape, dtype, rng=rng):
            return special_values(rng, shape, np.dtype(dtype).name)

        vertices, result = vertices_of(name, kit, meta, z - seed % 2, draw)
        vertices.workers["stochastic"] = is_stochastic
        vertices.workers["nan_on_overflow"] = is_nan_on_overflow
        form(vertices)
        outcomes.append((vertices[result].data, vertices.workers))
    (fast, fast_workers), (plain, plain_workers) = outcomes
    assert_bits(fast, plain)
    assert (fast_workers == plain_workers).all()


@pytest.mark.parametrize("name", PASSES)
def test_a_cost_needs_only_the_meta_info(name):
    kit, codelet = kit_of(), codelet_of(kit_of(), name)
    meta = kit.encode(groups_of(*random_listing(np.random.default_rng(1))), BUCKETS, WORDS, 12)
    vertices, _ = vertices_of(name, kit, meta, 12, ones, zero=True)

    def cost_with(*kept):
        fields = dict(vertices.fields)
        for key in {"meta", "r", "x", "out", "q", "s"} & {*fields} - {*kept}:
            fields[key] = fields[key]._replace(data=fields[key].data[:0])
        return codelet.cost(replace(vertices, fields=fields))

    measured, unknown = codelet.compute(vertices), cost_with()
    np.testing.assert_equal(astuple(cost_with("meta")), astuple(measured))
    assert measured.known and measured.counted and not unknown.known
    assert np.shape(unknown.slots) == measured.slots.shape
    assert np.all(unknown.state_bytes == (24 if name == "gradw" else 20 + 8 * BUCKETS))


def test_each_sub_group_waits_for_its_own_slowest_worker():
    """Six rows give each worker one. The long row is the first one's, and then the last one's."""
    first = np.zeros((X, Y), bool)
    first[:6, 0] = first[0] = True
    kit = kit_of()

    def cycles(second):
        meta = kit.encode(groups_of((0, 1, first), (0, 1, second)), 1, WORDS, 4)
        return cycles_of(kit.product(False).cost(vertices_of("forward", kit, meta, 4, ones)[0]))[0]

    assert cycles(first[::-1]) == cycles(first)


@pytest.mark.parametrize("name", PASSES)
@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize("z", [4, 8, 40])
def test_the_estimates_are_close_to_the_costs(name, dtype, z):
    kit, mask = kit_of(dtype), np.random.default_rng(0).random((X, Y)) < 0.6
    meta = kit.encode(groups_of((0, 1, mask), (1, 1, mask)), 2, WORDS, z)
    vertices, _ = vertices_of(name, kit, meta, z, ones, zero=name != "gradw")
    sizes = {"rows": X, "blocks": mask.sum(), "z": z}
    if name == "gradw":
        estimate = kit.gradw_cycles(False, **sizes)
    else:
        outs = Y if name == "transposed" else X
        estimate = kit.product_cycles(name == "transposed", buckets=2, outs=outs, **sizes)
    assert estimate == pytest.approx(cycles_of(codelet_of(kit, name).cost(vertices))[0], rel=0.1)


def test_the_limits_of_words_and_loops():
    halves, mk1 = kit_of(), kit_of(target=tfl.target("gc2"))
    assert halves.is_addressable(10, np.array([512, 513]), 64, 100).tolist() == [True, False]
    assert halves.is_addressable(100, 10, 4, np.array([65271, 65272])).tolist() == [True, False]
    assert mk1.is_addressable(10, np.array([4095, 4096]), 4, 5000).tolist() == [True, False]
    assert mk1.is_addressable(np.array([12285, 12286]), 10, 4, 10).tolist() == [True, False]


def test_refusals_name_their_cause():
    kit, groups = kit_of(), groups_of((0, 1, np.ones((X + 1, Y), bool)))
    vertices, _ = vertices_of("forward", kit, kit.encode(groups, 1, WORDS, 4), 4, ones)
    for message, attempt in {
        "no AMP codelet": lambda: kit.gradw(True),
        "no entries for the weight gradient": lambda: kit_of(has_gradw=False).gradw(False),
        "multiple of 4, not 6": lambda: kit.encode(groups, 1, WORDS, 6),
        "words of meta-info, not 100": lambda: kit.encode(groups, 1, 100, 4),
        "offset is 112,000": lambda: kit.encode(groups, 1, WORDS, 4000),
        "names row 20, but the operand is 20 x 4": lambda: kit.product(False).compute(vertices),
    }.items():
        with pytest.raises(tfl.TileflowError, match=message):
            attempt()
