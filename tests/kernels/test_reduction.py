import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tileflow as tfl
from support import MODES, assert_forms_agree, assert_run, graph, special_values
from tileflow import kernels
from tileflow.kernels.reduction.stages import stage_depths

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


@pytest.mark.parametrize(("options", "message"), [({"axis": 2}, "no axis 2")])
def test_mistakes(options, message):
    g = graph(2)
    with pytest.raises(tfl.TileflowError, match=message):
        kernels.sum(g, g.input("x", np.ones((2, 3), "f2")), **options)
