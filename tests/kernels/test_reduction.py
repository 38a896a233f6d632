import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tileflow as tfl
from support import MODES, assert_forms_agree, assert_run, graph, special_values
from tileflow import kernels
from tileflow.kernels.reduction.partials import Makers, sum_partials, summing_steps
from tileflow.kernels.reduction.stages import stage_depths
from tileflow.plan.prices import estimated_cycles

DTYPES = st.sampled_from(["float16", "float32"])


@given(MODES, DTYPES, DTYPES)
def test_simd_form_equals_numpy_form(modes, dtype, other):
    rng, g = np.random.default_rng(modes["seed"]), graph(**modes)
    shape = tuple(rng.integers(1, 25, 2))
    x, y = (g.input(name, special_values(rng, shape, dtype)) for name in "xy")
    g.map_blocked(y, (1, modes["tiles"]))
    g.output("columns", kernels.sum(g, x, 0, other))
    g.output("rows", kernels.sum(g, y, 1))
    assert_forms_agree(g)


@pytest.mark.parametrize(
    ("shape", "axis"), [((1, 5), 0), ((15, 40), 0), ((3, 200, 7), 1), ((4, 3, 30), -1), ((500,), 0)]
)
@pytest.mark.parametrize("tiles", [1, 100])
def test_sums_of_small_integers(shape, axis, tiles):
    x, g = np.random.default_rng(0).integers(-3, 4, shape).astype("f2"), graph(tiles)
    g.output("sum", kernels.sum(g, g.input("x", x), axis, "float32"))
    assert_run(g.plan().run(), sum=x.sum(axis, "f4") + 0)


def test_a_sum_rounds_once_in_each_stage():
    assert [stage_depths(n) for n in (1, 15, 16, 124, 125, 1000)] == [
        [1],
        [1],
        [4, 1],
        [12, 1],
        [25, 5, 1],
        [100, 10, 1],
    ]
    g = graph(4)
    x = g.input("x", np.float16([2048, 1, 0, 0, 1] + [0] * 11))
    g.output("one", kernels.sum(g, x[:15])), g.output("two", kernels.sum(g, x))
    assert_run(g.plan().run(), one=np.float16(2050), two=np.float16(2048))


def test_a_float32_sum_of_halves_does_not_saturate_between_its_stages():
    g = graph(4, ipus=4)
    g.output("sum", kernels.sum(g, g.input("x", np.full(64, 10_000, "f2")), dtype="float32"))
    g.output("chips", kernels.reduce_scatter(g, g.input("y", np.full(4, 40_000, "f2")), "float32"))
    assert_run(g.plan().run(), sum=np.float32(640_000), chips=np.float32(160_000))


def test_the_sum_of_everything():
    g = graph(3)
    x = g.input("x", np.arange(24, dtype="f4").reshape(2, 3, 4))
    g.output("total", kernels.sum(g, x.T[1:], axis=None))
    assert_run(g.plan().run(), total=np.float32(276 - 60))


@pytest.mark.parametrize("axis", [(0, 2), (-1, 1), [1], (0, 1, 2), (), None, 2])
@pytest.mark.parametrize("keepdims", [False, True])
@pytest.mark.parametrize("ipus", [1, 2])
def test_axes_mean_what_they_do_in_numpy(axis, keepdims, ipus):
    x, g = np.random.default_rng(0).integers(1, 9, (4, 7, 9)).astype("f4"), graph(3, ipus=ipus)
    g.output("sum", kernels.sum(g, g.input("x", x), axis, keepdims=keepdims))
    expected = x.sum(tuple(axis) if isinstance(axis, list) else axis, keepdims=keepdims)
    assert_run(g.plan().run(), sum=expected)
    np.testing.assert_array_equal(g.reference()["sum"], expected)


@pytest.mark.parametrize("ipus", [1, 2])
def test_a_number_and_an_empty_result(ipus):
    g = graph(2, ipus=ipus)
    g.output("number", kernels.sum(g, g.input("x", np.float32(3)), None))
    g.output("empty", kernels.sum(g, g.input("y", np.ones((5, 0), "f4"))))
    assert_run(g.plan().run(), number=np.float32(3), empty=np.zeros(0, "f4"))


def test_the_workers_share_the_sections_of_a_long_vector():
    g = graph(16, ipus=4)
    g.output("sum", kernels.sum(g, g.input("x", np.ones(2**18, "f4"))))
    run = g.plan().run()
    assert_run(run, sum=np.float32(2**18))
    # A term takes two slots, and one worker alone has only every sixth cycle.
    terms_per_tile = 2**18 // 64
    assert run["profile/cycles"].isel(step=0, tile=0).sum() < 5 * terms_per_tile


def test_both_forms_round_the_sections_of_a_vector_alike():
    g = graph(2, rounding="stochastic")
    x = g.input("x", np.random.default_rng(0).normal(size=(700, 3)).astype("f2"))
    g.output("sum", kernels.sum(g, x))
    assert_forms_agree(g)


def test_chips_sum_their_own_rows_without_the_links():
    x, g = np.ones((12, 300), "f2"), graph(5, ipus=3)
    g.output("sum", kernels.sum(g, g.input("x", x), axis=1))
    run = g.plan().run()
    assert_run(run, sum=np.full(12, 300, "f2"))
    assert run["profile/link_bytes"].sum() == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"axis": 2}, "no axis 2"),
        ({"axis": (0, -3)}, "no axis -3"),
        ({"axis": (1, -1)}, "names axis 1 of .* twice"),
        ({"axis": (0, 0.5)}, "axis must be"),
        ({"keepdims": "perhaps"}, "keepdims must be"),
    ],
)
def test_mistakes(options, message):
    g = graph(2)
    with pytest.raises(tfl.TileflowError, match=message):
        kernels.sum(g, g.input("x", np.ones((2, 3), "f2")), **options)


def summed_partials(count, rows, columns, is_among_makers):
    """The plan of a sum of partials, one on each tile, beside the estimates of its steps."""
    g, tile = graph(count), np.arange(count)
    partials = g.input("partials", np.ones((count, 1, rows, columns), "f4"))
    g.map_blocked(partials, (count, 1, 1, 1))
    box = np.tile([rows, columns], (count, 1))
    makers = Makers(tile, tile, 0 * box, box) if is_among_makers else None
    g.output("sum", sum_partials(g, partials, "float16", makers=makers))
    given = {"box": (rows, columns)} if is_among_makers or count == 1 else {}
    return g.plan(), summing_steps(g, count, rows * columns, "float32", "float16", **given)


@pytest.mark.parametrize("count", [1, 4, 16, 125])
@pytest.mark.parametrize("is_among_makers", [False, True])
def test_the_estimate_of_a_sum_of_partials_is_near_its_plan(count, is_among_makers):
    plan, steps = summed_partials(count, 250, 16, is_among_makers)
    assert_run(plan.run(), sum=np.full((250, 16), count, "f2"))
    assert sum(step.count for step in steps) == plan.profile.sizes["step"]
    estimate = sum(step.count * estimated_cycles(tfl.target(), step) for step in steps)
    assert estimate == pytest.approx(plan.profile.total_cycles.item(), rel=0.25)
