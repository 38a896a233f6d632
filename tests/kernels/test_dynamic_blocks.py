"""The dynamic layer's kit for blocks. `test_counted.py` holds its codelets to PopLibs' assembly."""

import pickle
from dataclasses import dataclass, replace

import numpy as np
import pytest

import tileflow as tfl
from support import assert_bits, special_values
from tileflow.columns import starts
from tileflow.kernels.dynamic.blocks.kit import BlockKit
from tileflow.kernels.dynamic.kits import SubGroups
from tileflow.kernels.transpose import depth
from tileflow.numerics import WORKERS, seed_workers

HALF, FLOAT = np.dtype("float16"), np.dtype("float32")
ROWS, COLS, IDS = 3, 4, 3  # a region's blocks, and how many regions there are
VERTICES, WORDS = 4, 400
PASSES = "forward", "grada", "vector", "amp"


def kit_of(side=16, dtype=HALF, partials=HALF, has_gradw=True, target="gc200"):
    return BlockKit(tfl.target(target), side, dtype, partials, has_gradw)


KITS = {
    f"{side}-{dtype}-{partials}": kit_of(side, dtype, partials)
    for side in (4, 8, 16)
    for dtype, partials in [(HALF, HALF), (HALF, FLOAT), (FLOAT, FLOAT)]
    if (side, dtype) != (16, FLOAT)
} | {"16-mk1": kit_of(target="gc2")}
every_kit = pytest.mark.parametrize("kit", KITS.values(), ids=KITS)
every_pass = pytest.mark.parametrize("name", PASSES)


def sub_groups(*groups):
    """Each is given as its bucket, its id and the places of its blocks."""
    bucket, ids, blocks = np.array([(b, k, len(at)) for b, k, at in groups], int).reshape(-1, 3).T
    row, col = np.array([place for *_, at in groups for place in at], int).reshape(-1, 2).T
    return SubGroups(bucket, ids, ids // 2, ids % 2, blocks, row, col)


def random_groups(rng, buckets):
    """Up to three to a bucket. The first bucket has two with the id 1, and the last has none."""

    def places():
        chosen = np.sort(rng.permutation(ROWS * COLS)[: rng.integers(1, 9)])
        return np.transpose(np.divmod(chosen, COLS))

    middle = [b for b in range(1, buckets - 1) for _ in range(rng.integers(4))]
    named = [(0, 1), (0, 2), (0, 1), *((b, rng.integers(1, IDS + 1)) for b in middle)]
    return sub_groups(*((bucket, k, places()) for bucket, k in named))


def field(regions):
    """A region for each vertex, with a gap after each that nothing may touch."""
    spaced = [np.append(region, np.full(5, 7, region.dtype)) for region in regions]
    offset = starts(np.array([len(each) for each in spaced]))[:-1]
    shape = np.array([region.shape for region in regions])
    return tfl.Field(np.concatenate(spaced), offset, shape, np.arange(len(regions) + 1))


def as_chunks(matrix, side):
    chunks = matrix.reshape(-1, depth(matrix.dtype), matrix.shape[1] // side, side)
    return chunks.transpose(2, 0, 3, 1)


def codelet_of(kit, name):
    return kit.gradw(name == "amp") if name in ("vector", "amp") else kit.product(name == "grada")


@dataclass
class Problem:
    """Some vertices of one pass. Vertex k's operands are k columns short of whole blocks."""

    kit: BlockKit
    name: str
    groups: SubGroups
    ids: np.ndarray
    zero: np.ndarray
    r: np.ndarray  # [vertex, bucket, values]
    q: list  # [z, x] for each vertex
    s: list  # [z, y]

    @staticmethod
    def random(kit, name, draw, seed=0):
        rng, is_gradw = np.random.default_rng(seed), name in ("vector", "amp")
        buckets = 1 if is_gradw else 2
        groups = random_groups(rng, VERTICES * buckets)
        sums = {"forward": "q", "grada": "s"}.get(name, "r")
        types = dict.fromkeys("qrs", kit.dtype) | {sums: kit.partials}
        z, short = np.array([13, 7, 2, 20]), np.array([3, 0, 1, 2])
        if name == "amp":
            z, short = depth(kit.dtype) * np.array([2, 1, 3, 1]), 0 * short
        x, y = ROWS * kit.side - short, COLS * kit.side - short
        q = [draw(rng, shape, types["q"]) for shape in zip(z, x, strict=True)]
        s = [draw(rng, shape, types["s"]) for shape in zip(z, y, strict=True)]
        r = draw(rng, (VERTICES, buckets, 25 * kit.side**2), types["r"])
        ids, zero = np.array([1, 2, 1, 3]), np.array([seed % 2 == 0, False, True, True])
        return Problem(kit, name, groups, ids, zero, r, q, s)

    def vertices(self, rounding="nearest"):
        kit, buckets = self.kit, self.r.shape[1]
        meta = kit.encode(self.groups, len(self.r) * buckets, WORDS, 1)
        fields = {"meta": field(meta.reshape(-1, buckets, WORDS)), "r": field(self.r)}
        q, s = self.q, self.s
        if self.name == "amp":
            q, s = ([as_chunks(matrix, kit.side) for matrix in each] for each in (q, s))
        if self.name in ("vector", "amp"):
            fields |= {"q": field(q), "s": field(s), "id": field(np.uint16(self.ids)[:, None])}
        else:
            x, out = (q, s) if self.name == "grada" else (s, q)
            fields |= {"x": field(x), "out": field(out), "id": self.ids}
        tiles = np.arange(len(self.r))
        workers = seed_workers(tiles, 5).ravel()
        workers["stochastic"] = rounding == "stochastic"
        fields["zero"] = self.zero
        return tfl.Vertices(kit.target, tiles, fields, workers, WORKERS * tiles)

    def own_blocks(self):
        """For each block that is worked on: its vertex, its place in `r` and its columns."""
        groups, side = self.groups, self.kit.side
        bucket, ids = (np.repeat(column, groups.blocks) for column in (groups.bucket, groups.id))
        for k, (row, col) in enumerate(zip(groups.row, groups.col, strict=True)):
            vertex, nth_bucket = divmod(bucket[k], self.r.shape[1])
            slot = np.count_nonzero(bucket[:k] == bucket[k])
            if ids[k] == self.ids[vertex]:
                place = nth_bucket, slice(slot * side**2, (slot + 1) * side**2)
                yield vertex, place, *(slice(n * side, (n + 1) * side) for n in (row, col))

    def expected(self):
        """The field of the sums, worked out in float64."""
        old = {"forward": self.q, "grada": self.s}.get(self.name, self.r)
        sums = [np.float64(0 * a if zero else a) for a, zero in zip(old, self.zero, strict=True)]
        for vertex, place, xs, ys in self.own_blocks():
            q, s = np.float64(self.q[vertex][:, xs]), np.float64(self.s[vertex][:, ys])
            block = np.float64(self.r[vertex][place]).reshape(self.kit.side, -1)
            if self.name == "forward":
                sums[vertex][:, xs] += s @ block[: q.shape[1], : s.shape[1]].T
            elif self.name == "grada":  # the bucket holds the block's transpose
                sums[vertex][:, ys] += q @ block[: s.shape[1], : q.shape[1]].T
            else:
                sums[vertex][place].reshape(block.shape)[: q.shape[1], : s.shape[1]] += q.T @ s
        return field(sums).data


def small_integers(rng, shape, dtype):
    return rng.integers(-2, 3, shape).astype(dtype)


def unusual_values(rng, shape, dtype):
    return special_values(rng, shape, dtype.name)


def cycles_of(cost):
    return WORKERS * cost.slots.max(axis=2).sum(axis=1) + cost.supervisor_cycles


def test_buckets_are_as_written_out_by_hand():
    groups = sub_groups((0, 5, [(0, 0), (0, 2), (1, 1)]), (0, 2, [(3, 1)]), (2, 5, [(0, 0)]))
    first = [
        5,
        2,
        1,
        768,
        26,
        1,
        3,
        0,
        12,
        0,
        1,
        256,
        8,
        1,
        1,
        512,
        8,
        0,
        1,
        0,
        1,
        0,
        32,
        16,
        0,
        16,
    ]
    second = [2, 1, 0, 256, 14, 0, 1, 0, 4, 0, 1, 48, 0, 16]
    third = [5, 2, 1, 256, 14, 0, 1, 0, 4, 0, 1, 0, 0, 0]
    expected = [[*first, *second, 0], [0] * 41, third + [0] * 27]
    assert_bits(kit_of().encode(groups, 3, 41, 8), np.uint16(expected))


def test_without_gradw_there_are_no_workers_entries():
    kit, groups = kit_of(4, has_gradw=False), sub_groups((0, 5, [(0, 0), (0, 2), (1, 1)]))
    expected = [5, 2, 1, 48, 14, 1, 0, 0, 1, 0, 8, 4, 0, 4, 0]
    assert kit.encode(groups, 1, kit.words(3, 2) + 1, 8).tolist() == [expected]
    assert (kit.header_words, kit_of().header_words) == (7, 31)


@pytest.mark.parametrize("has_gradw", [False, True])
@pytest.mark.parametrize("buckets", [0, 2, 60])
def test_decoding_undoes_encoding(has_gradw, buckets):
    kit, rng = kit_of(8, has_gradw=has_gradw), np.random.default_rng(buckets)
    groups = random_groups(rng, buckets) if buckets else sub_groups()
    decoded = kit.decode(kit.encode(groups, buckets + 1, WORDS, 1))
    np.testing.assert_equal(vars(decoded), vars(groups))


def test_the_census_counts_all_blocks_and_own_blocks():
    rng = np.random.default_rng(1)
    groups, ids = random_groups(rng, 40), rng.integers(1, IDS + 1, 40)
    every, own = kit_of().census(kit_of().encode(groups, 40, WORDS, 1), ids)
    is_own = groups.id == ids[groups.bucket]
    assert every.tolist() == np.bincount(groups.bucket, groups.blocks, 40).tolist()
    assert own.tolist() == np.bincount(groups.bucket, groups.blocks * is_own, 40).tolist()


@every_kit
@every_pass
def test_small_integers_are_exact_at_ragged_edges(kit, name):
    for seed in range(2):
        problem, codelet = Problem.random(kit, name, small_integers, seed), codelet_of(kit, name)
        vertices = problem.vertices()
        cost = codelet.compute(vertices)
        np.testing.assert_array_equal(vertices[codelet.updates[0]].data, problem.expected())
        flops = np.zeros(VERTICES, int)
        for vertex, *_ in problem.own_blocks():
            flops[vertex] += 2 * len(problem.q[vertex]) * kit.side**2
        assert cost.flops.tolist() == flops.tolist()


@every_kit
@every_pass
@pytest.mark.parametrize("rounding", ["nearest", "stochastic"])
def test_both_forms_give_the_same_bits(kit, name, rounding):
    problem, codelet = Problem.random(kit, name, unusual_values, 3), codelet_of(kit, name)
    fast, plain = problem.vertices(rounding), problem.vertices(rounding)
    costs = codelet.compute(fast), codelet.reference(plain)
    assert_bits(fast[codelet.updates[0]].data, plain[codelet.updates[0]].data)
    assert fast.workers.tolist() == plain.workers.tolist()
    np.testing.assert_equal(*map(vars, costs))


def without_data(vertices, names):
    empty = {name: vertices[name]._replace(data=vertices[name].data[:0]) for name in names}
    return tfl.Vertices(vertices.target, vertices.tile, {**vertices.fields, **empty})


@every_pass
def test_a_cost_needs_only_the_meta_info_and_the_id(name):
    vertices = Problem.random(kit_of(), name, small_integers).vertices()
    codelet = pickle.loads(pickle.dumps(codelet_of(kit_of(), name)))
    measured = codelet.compute(vertices)
    planned = without_data(vertices, {"q", "r", "s", "x", "out"} & set(vertices.fields))
    np.testing.assert_equal(vars(codelet.cost(planned)), vars(measured))
    assert measured.known
    for needed in ["meta", "id"] if name in ("vector", "amp") else ["meta"]:
        unknown = codelet.cost(without_data(planned, [needed]))
        assert (unknown.known, unknown.slots.shape) == (False, measured.slots.shape)
        np.testing.assert_equal(unknown.state_bytes, measured.state_bytes)


@every_pass
def test_a_vertex_costs_the_same_alone_as_among_others(name):
    vertices = Problem.random(kit_of(8), name, small_integers).vertices()
    codelet, alone = codelet_of(kit_of(8), name), []
    for k in range(VERTICES):
        fields = {
            key: field(value.arrays(k)) if isinstance(value, tfl.Field) else value[[k]]
            for key, value in vertices.fields.items()
        }
        alone += [*cycles_of(codelet.cost(tfl.Vertices(vertices.target, np.array([k]), fields)))]
    assert cycles_of(codelet.cost(vertices)).tolist() == alone


@every_pass
def test_without_a_match_the_sums_are_only_cleared(name):
    problem = replace(Problem.random(kit_of(), name, small_integers), ids=np.full(VERTICES, 9))
    vertices, codelet = problem.vertices(), codelet_of(kit_of(), name)
    cost = codelet.compute(vertices)
    np.testing.assert_array_equal(vertices[codelet.updates[0]].data, problem.expected())
    assert not (cost.slots[:, 1].any() or cost.busy_workers.any() or cost.flops.any())


@every_kit
@every_pass
@pytest.mark.parametrize(("rows", "cols", "z"), [(1, 1, 16), (3, 2, 32), (2, 4, 64), (3, 4, 16)])
def test_estimates_are_close_to_costs(kit, name, rows, cols, z):
    problem = Problem.random(kit, name, small_integers)
    buckets, places = problem.r.shape[1], list(np.ndindex(rows, cols))
    q = np.zeros((z, ROWS * kit.side), problem.q[0].dtype)
    s = np.zeros((z, COLS * kit.side), problem.s[0].dtype)
    groups = sub_groups(*((bucket, 1, places) for bucket in range(buckets)))
    zero = np.array([name in ("forward", "grada")])
    problem = Problem(kit, name, groups, np.array([1]), zero, problem.r[:1], [q], [s])
    (cycles,) = cycles_of(codelet_of(kit, name).cost(problem.vertices()))

    sizes = {"rows": np.array([rows]), "blocks": np.array([rows * cols]), "z": z}
    if name in ("vector", "amp"):
        estimate = kit.gradw_cycles(name == "amp", **sizes)
    else:
        outs = (s if name == "grada" else q).shape[1]
        estimate = kit.product_cycles(name == "grada", buckets=buckets, outs=outs, **sizes)
    assert estimate == pytest.approx([cycles], rel=0.03)


@pytest.mark.parametrize(
    ("kit", "fits", "too_large"),
    [
        (kit_of(), (16, 16, 1, 255), (16, 16, 1, 256)),  # 65,536 values
        (kit_of(partials=FLOAT), (1008, 16, 1, 1), (1040, 16, 1, 1)),  # a stride of 520 vectors
        (kit_of(partials=FLOAT), (16, 1008, 1, 1), (16, 1040, 1, 1)),
        (kit_of(), (1024, 16, 255, 1), (1024, 16, 256, 1)),  # 65,536 vectors to clear
        (kit_of(target="gc2"), (1024, 16, 95, 1), (1024, 16, 96, 1)),  # 4,096 for each worker
        (kit_of(4, target="gc2"), (4, 4, 4096, 1), (4, 4, 4097, 1)),  # GradW's loop over z
        (kit_of(4, has_gradw=False, target="gc2"), (4, 4, 24570, 1), (4, 4, 24571, 1)),
    ],
)
def test_the_limits_of_words_strides_and_loops(kit, fits, too_large):
    assert kit.is_addressable(*np.transpose([fits, too_large])).tolist() == [True, False]


@pytest.mark.parametrize(
    ("places", "words", "message"),
    [
        ([(0, 0)], 14, "needs 15 words of meta-info, and has only 14"),
        ([(0, 4096)], 99, "a block's offset is 65,536"),
        (list(np.ndindex(16, 16)), 999, "count of values is 65,536"),
    ],
)
def test_what_a_bucket_cannot_describe_is_refused(places, words, message):
    with pytest.raises(tfl.TileflowError, match=message):
        kit_of().encode(sub_groups((0, 1, places)), 1, words, 1)


@pytest.mark.parametrize("length", [0, 13, 500])
def test_a_header_with_the_wrong_length_is_refused(length):
    meta = kit_of().encode(sub_groups((0, 1, [(0, 0)])), 1, 20, 1)
    meta[0, 4] = length
    with pytest.raises(tfl.TileflowError, match="header does not fit"):
        kit_of().decode(meta)


def test_the_vector_codelet_refuses_meta_info_without_entries():
    bare = kit_of(has_gradw=False)
    with pytest.raises(tfl.TileflowError, match="has_gradw=True"):
        bare.gradw(is_amp=False)
    with pytest.raises(tfl.TileflowError, match="does not deal"):
        kit_of().gradw(False).compute(Problem.random(bare, "vector", small_integers).vertices())


@pytest.mark.parametrize("types", [(16, FLOAT, FLOAT), (8, FLOAT, HALF), (2, HALF, HALF)])
def test_a_kit_that_poplibs_lacks_is_refused(types):
    with pytest.raises(tfl.TileflowError, match=f"no dynamic codelet for blocks of {types[0]}"):
        kit_of(*types)
