"""Gathers, concatenation, padding, slices and broadcasts, against NumPy and plain loops."""

import numpy as np
import pytest

import tileflow as tfl
from support import assert_bits, assert_forms_agree, assert_run, choices, graph
from tileflow.kernels.indexing import kernels

DTYPES = "float16", "float32", "int32", "uint16", "int8", "bool"
MODES = "constant", "edge", "reflect", "wrap"


def any_bits(rng, shape, dtype):
    """Values with every pattern of bits, such as signalling NaNs."""
    if dtype == "bool":
        return np.asarray(rng.random(shape) < 0.5)
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    return rng.integers(0, 256, size, np.uint8).view(dtype).reshape(shape)


def some_view(g, rng, values):
    """A tensor of these values: free, mapped in blocks, transposed, or a backward stride."""
    kind = rng.integers(4) if values.ndim and values.size else 0
    if kind == 2:
        return g.input("x", values.T.copy()).T
    if kind == 3:
        return g.input("x", np.repeat(values[::-1], 2, axis=0))[::-2]
    x = g.input("x", values)
    if kind == 1:
        g.map_blocked(x, (1,) * (x.ndim - 1) + (g.target.tiles,))
    return x


def some_case(seed):
    rng = np.random.default_rng(seed)
    g = graph(int(rng.choice([1, 3, 16, 64])), ipus=int(rng.choice([1, 1, 2])))
    shape = tuple(rng.choice([1, 2, 5, 8, 19], rng.integers(1, 4)).tolist())
    return rng, g, shape, DTYPES[seed % len(DTYPES)]


def check(g, out, expected):
    """Compare the bits of a run, and the float64 reference."""
    g.output("out", out)
    result = g.plan().run("sync", tiles_per_task=5)
    assert_run(result, out=expected)
    with np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(g.reference()["out"], np.asarray(expected, np.float64))
    return result


def indices_below(rng, size, shape):
    return np.asarray(rng.integers(np.negative(size), size, shape), np.int32)


def blank(g, name, shape, dtype="float16"):
    return g.input(name, np.broadcast_to(np.zeros((), dtype), shape))


@pytest.mark.parametrize("seed", range(18))
def test_gather_is_numpys_take(seed):
    rng, g, shape, dtype = some_case(seed)
    table, axis = any_bits(rng, shape, dtype), int(rng.integers(-len(shape), len(shape)))
    indices = indices_below(rng, shape[axis], [(), (1,), (37,), (3, 11), (2, 0)][seed % 5])
    out = kernels.gather(g, some_view(g, rng, table), some_view(g, rng, indices), axis)
    check(g, out, np.take(table, indices, axis))


def embedding(g, rows, cols, count, dtype="float16"):
    rng = np.random.default_rng(0)
    table, indices = any_bits(rng, (rows, cols), dtype), indices_below(rng, rows, count)
    out = kernels.gather(g, g.input("table", table), g.input("indices", indices))
    return out, table[indices]


@pytest.mark.parametrize("cols", [8, 7])
def test_a_tall_table_is_cut_by_rows_and_looked_up_in_slices(cols):
    g = graph(8, tile_memory="64KiB")
    result = check(g, *embedding(g, 16_000, cols, 3001))
    chosen = choices(result, "gather")
    assert int(chosen["partition"].split("x")[0]) > 1
    assert chosen["slices"] > 1


def test_a_run_counts_the_hits_that_a_plan_estimates():
    def profiles(indices):
        g = graph(4)
        table = blank(g, "table", (40_000, 4))
        g.output("out", kernels.gather(g, table, g.input("indices", np.int32(indices))))
        plan = g.plan()
        return plan.profile, plan.run("sync")["profile"]

    planned, even = profiles(np.arange(240) % 4 * 10_000)
    _, crowded = profiles(np.zeros(240))
    assert planned.total_cycles == even.total_cycles < crowded.total_cycles
    step = planned.step_name.values.tolist().index("look up table")
    assert even.counted[step]
    assert not planned.counted[step]


@pytest.mark.parametrize(("rows", "count"), [(50_257, 128), (50_257, 16_384), (512, 512)])
def test_a_free_table_is_spread_evenly(rows, count):
    g = tfl.Graph("gc200")
    table = blank(g, "table", (rows, 768))
    g.output("out", kernels.gather(g, table, blank(g, "indices", (count,), "int32")))
    assert g.plan().fits
    tile, _, shape = table.homes()
    assert 2 * np.bincount(tile, shape.prod(axis=1)).max() <= 1.1 * 2 * table.size / 1472 + 512


def test_a_second_lookup_in_a_table_does_not_move_it():
    g = graph(16)
    table = blank(g, "table", (1000, 64))
    for name in "ab":
        g.output(name, kernels.gather(g, table, blank(g, name, (50,), "int32")))
    assert not any("rearrange" in name for name in g.plan().profile.step_name.values)


@pytest.mark.parametrize("index", [10, -11, 2**31 - 1, -(2**31)])
@pytest.mark.parametrize("kernel", [kernels.gather, kernels.gather_elements, kernels.gather_nd])
def test_an_index_out_of_range_is_named_with_the_size(kernel, index):
    g = graph(4)
    indices = g.input("indices", np.int32([[0], [index], [-10]]))
    g.output("out", kernel(g, blank(g, "table", (10, 4)), indices))
    for evaluate in g.plan().run, g.reference:
        with pytest.raises(tfl.TileflowError, match=f"index {index} is out of range .* size 10"):
            evaluate()


@pytest.mark.parametrize("seed", range(8))
def test_gather_elements_replaces_one_coordinate(seed):
    rng, g, shape, dtype = some_case(seed)
    x, axis = any_bits(rng, shape, dtype), int(rng.integers(len(shape)))
    places = [7 if k == axis else rng.integers(1, size + 1) for k, size in enumerate(shape)]
    indices = indices_below(rng, shape[axis], places)
    expected = np.empty(places, dtype)
    for place in np.ndindex(*places):
        expected[place] = x[(*place[:axis], indices[place], *place[axis + 1 :], ...)]
    out = kernels.gather_elements(g, some_view(g, rng, x), some_view(g, rng, indices), axis)
    check(g, out, expected)


@pytest.mark.parametrize("seed", range(10))
def test_gather_nd_takes_a_slice_for_each_tuple(seed):
    rng, g, shape, dtype = some_case(seed)
    x, batch = any_bits(rng, shape, dtype), int(rng.integers(len(shape)))
    named = int(rng.integers(batch, len(shape))) + 1
    places = shape[:batch] + [(), (9,), (2, 3)][seed % 3]
    indices = indices_below(rng, shape[batch:named], (*places, named - batch))
    expected = np.empty(places + shape[named:], dtype)
    for place in np.ndindex(*places):
        expected[place] = x[(*place[:batch], *indices[place], ...)]
    check(
        g, kernels.gather_nd(g, some_view(g, rng, x), some_view(g, rng, indices), batch), expected
    )


@pytest.mark.parametrize("seed", range(12))
def test_concatenate_is_numpys_in_one_step(seed):
    rng, g, shape, dtype = some_case(seed)
    axis = int(rng.integers(len(shape)))
    lengths = rng.choice([0, 1, 4, 9], rng.integers(1, 6))
    parts = [any_bits(rng, (*shape[:axis], n, *shape[axis + 1 :]), dtype) for n in lengths]
    tensors = [some_view(g, rng, part) for part in parts]
    out = kernels.concatenate(g, [*tensors, tensors[0]], axis - len(shape))
    check(g, out, np.concatenate([*parts, parts[0]], axis))


def test_even_parts_are_joined_where_they_live():
    g = graph(16)
    parts = [blank(g, "part", (16, 16, 32)) for _ in range(30)]
    for part in parts:
        g.map_blocked(part, (4, 4, 1))
    g.output("out", kernels.concatenate(g, parts, -1))
    profile = g.plan().profile
    assert profile.sizes["step"] == 1
    assert profile.bytes_received.sum() == 0


@pytest.mark.parametrize("name", ["concatenate", "pad", "broadcast_to"])
def test_a_result_that_would_crowd_a_tile_is_spread(name):
    values = any_bits(np.random.default_rng(0), (1, 4096), "float16")
    g = graph(16)
    x = g.input("x", values)
    g.map(x, 3)
    if name == "concatenate":
        out = kernels.concatenate(g, [x] * 8)
    elif name == "pad":
        out = kernels.pad(g, x, [(3, 4), (0, 0)], "wrap")
    else:
        out = kernels.broadcast_to(g, x, (8, 4096))
    check(g, out, np.repeat(values, 8, axis=0))
    tile, _, shape = out.homes()
    assert np.bincount(tile, shape.prod(axis=1)).tolist() == [2048] * 16


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("seed", range(6))
def test_pad_is_numpys(mode, seed):
    rng, g, shape, dtype = some_case(seed + 6 * MODES.index(mode))
    x, widths = any_bits(rng, shape, dtype), rng.choice([0, 1, 3, 23], (len(shape), 2))
    options = {"constant_values": 1} if mode == "constant" else {}
    out = kernels.pad(g, some_view(g, rng, x), widths, mode, value=1)
    check(g, out, np.pad(x, widths, mode, **options))


@pytest.mark.parametrize("value", [-np.inf, -0.0, np.float16([2.5]), np.float32([[2.5]])])
@pytest.mark.parametrize("shape", [(3, 5), (0, 5)])
def test_the_constant_is_a_number_or_a_tensor(value, shape):
    g, x = graph(4), np.ones(shape, np.float16)
    given = g.input("value", value) if np.ndim(value) else value
    expected = np.pad(x, (1, 2), constant_values=np.ravel(value)[0])
    check(g, kernels.pad(g, g.input("x", x), (1, 2), value=given), expected)


def test_padding_stays_beside_the_edges():
    g = graph(16)
    x = blank(g, "x", (32, 32, 16))
    g.map_blocked(x, (4, 4, 1))
    out = kernels.pad(g, x, [(1, 1), (1, 1), (0, 0)])
    g.output("out", out)
    assert g.plan().profile.bytes_received.sum() == 0
    assert len(out.homes()[0]) == 16


@pytest.mark.parametrize(
    ("shape", "wanted"),
    [((), ()), ((), (3, 4)), ((5,), (2, 5)), ((4, 1, 3), (2, 4, 90, 3)), ((3, 1), (3, 0))],
)
def test_broadcast_to_is_numpys(shape, wanted):
    rng, g = np.random.default_rng(1), graph(7)
    x = any_bits(rng, shape, "float32")
    check(g, kernels.broadcast_to(g, some_view(g, rng, x), wanted), np.broadcast_to(x, wanted))


@pytest.mark.parametrize(
    "bounds", [(1, 5, 1), (-2, None, -3), (0, 2**63 - 1, 2), (9, -(2**63), -1), (4, 2, 1)]
)
def test_a_slice_is_a_view_with_pythons_meaning(bounds):
    g, values = graph(2), np.arange(21, dtype=np.int32).reshape(3, 7)
    x = g.input("x", values)
    out = kernels.slice(g, x, *bounds, axis=-1)
    assert out.variable is x.variable
    check(g, out, values[:, slice(*bounds)])


def every_kernel(g):
    """Add a use of each kernel whose first axis chips can divide, and return NumPy's results."""
    rng = np.random.default_rng(2)
    table, values = any_bits(rng, (9000, 4), "float16"), any_bits(rng, (4, 6, 5), "float32")
    tokens, places = indices_below(rng, 9000, (4, 30)), indices_below(rng, 5, (4, 6, 1))
    x, indices = g.input("x", values), g.input("places", places)
    taken, widths = np.take_along_axis(values, places, 2), [(0, 0), (2, 1), (0, 7)]
    results = {
        "gather": (kernels.gather(g, g.input("table", table), g.input("i", tokens)), table[tokens]),
        "inner": (kernels.gather(g, x, g.input("j", places[0]), 1), values[:, places[0]]),
        "elements": (kernels.gather_elements(g, x, indices, 2), taken),
        "nd": (kernels.gather_nd(g, x, indices, 2), taken[..., 0]),
        "joined": (kernels.concatenate(g, [x, x], 1), np.hstack([values, values])),
        "wide": (kernels.broadcast_to(g, indices, (4, 6, 3)), np.repeat(places, 3, 2)),
        **{mode: (kernels.pad(g, x, widths, mode), np.pad(values, widths, mode)) for mode in MODES},
    }
    for name, (tensor, _) in results.items():
        g.output(name, tensor)
    return {name: expected for name, (_, expected) in results.items()}


def test_the_fast_and_the_plain_forms_agree():
    g = graph(5)
    every_kernel(g)
    assert_forms_agree(g)


def test_data_parallel_chips_each_take_a_part_of_the_batch():
    g = tfl.Graph(tfl.target("gc200", tiles=4, ipus=2), parallel="data")
    expected = every_kernel(g)
    outputs = g.plan().run("sync")["outputs"]
    for name, values in expected.items():
        assert_bits(outputs[name].values, values)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda g, x, i: kernels.gather(g, x, x), "indices of int32"),
        (lambda g, x, i: kernels.gather(g, x, [1]), "takes tensors"),
        (lambda g, x, i: kernels.gather(g, x, i, 2), "no axis 2"),
        (lambda g, x, i: kernels.gather(g, x[:0], i), "empty axis"),
        (lambda g, x, i: kernels.gather_elements(g, x, i[0]), "as many axes"),
        (lambda g, x, i: kernels.gather_elements(g, x, i, 1), "no longer"),
        (lambda g, x, i: kernels.gather_nd(g, x, i), "1 to 2 coordinates"),
        (lambda g, x, i: kernels.gather_nd(g, x, i, 1), "same first 1 axes"),
        (lambda g, x, i: kernels.concatenate(g, []), "one or more"),
        (lambda g, x, i: kernels.concatenate(g, [x, x.T]), "apart from axis 0"),
        (lambda g, x, i: kernels.concatenate(g, [x, i[:, :3]]), "same type"),
        (lambda g, x, i: kernels.pad(g, x, -1), "not negative"),
        (lambda g, x, i: kernels.pad(g, x, [(1, 1)] * 3), "a pair"),
        (lambda g, x, i: kernels.pad(g, x, 1, "mirror"), "mode"),
        (lambda g, x, i: kernels.pad(g, x, 1, value=x), "one element"),
        (lambda g, x, i: kernels.pad(g, i, 1, value=0.5), "cannot hold"),
        (lambda g, x, i: kernels.pad(g, x[:0], 1, "edge"), "is empty"),
        (lambda g, x, i: kernels.pad(g, x, 10**6), "does not fit"),
        (lambda g, x, i: kernels.slice(g, x, 0, 1, 0), "cannot be 0"),
        (lambda g, x, i: kernels.slice(g, x, 0.5, 1), "start"),
        (lambda g, x, i: kernels.broadcast_to(g, x, (3, 3)), "cannot be broadcast"),
        (lambda g, x, i: kernels.broadcast_to(g, x, 3), "cannot be broadcast"),
    ],
)
def test_bad_arguments_are_refused_with_their_cause(call, message):
    g = graph(2)
    with pytest.raises(tfl.TileflowError, match=message):
        call(g, blank(g, "x", (2, 3)), blank(g, "i", (4, 5), "int32"))
