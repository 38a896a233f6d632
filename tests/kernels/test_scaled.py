import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tileflow as tfl
from support import MODES, assert_forms_agree, assert_run, draws, graph, special_values
from tileflow import kernels, numerics
from tileflow.kernels.scaled.rows import cut_rows

VARIANTS = [
    ("x-ax+by", "float16"),
    ("x+by", "float16"),
    ("ax+by", "float16"),
    ("x+by", "float32"),
    ("ax+by", "float32"),
]


def test_worked_example_of_the_single_rounding():
    result = tfl.run("scaled-add", {"x": [1.0], "y": [1.0]}, a=2.0**-12, b=-(2.0**-12))
    assert_run(result, out=np.uint16([0x3BFF]).view("f2"))


@pytest.mark.parametrize(("path", "slots"), [("fast", 47), ("checked", 52), ("slow", 54)])
def test_worked_example_of_the_slots(path, slots):
    profile = tfl.run("scaled-add", size=7, path=path, tiles=1)["profile"]
    assert profile["slots"][0, 0].values.tolist() == [slots, 0, 0, 0, 0, 0]
    assert profile["cycles"].sel(phase="compute").item() == 6 * slots + 18


@pytest.mark.parametrize(
    ("size", "rows"),
    [
        (2, [[0, 2]]),
        (21, [[0, 8], [1, 8], [2, 5]]),
        (6 * 5000, [[w, n] for w in range(6) for n in (4092, 908)]),
    ],
)
def test_workers_share_whole_vectors_in_rows_that_the_codelet_can_count(size, rows):
    x = tfl.Field.table(np.empty(0, np.float16), [size])
    cut = cut_rows(x)
    assert np.column_stack([cut.worker, cut.length]).tolist() == rows


@pytest.mark.parametrize(("form", "dtype"), VARIANTS)
def test_values_in_place_on_ragged_rows_of_a_view(form, dtype):
    rng, g = np.random.default_rng(0), graph(6)
    x, y = rng.normal(size=(9, 31)).astype(dtype), rng.normal(size=(27, 7)).astype(dtype)
    tx, ty = g.input("x", x.copy()), g.input("y", y)
    g.map_blocked(tx, (2, 3))
    a, b = 1 if form == "x+by" else 0.3, -1.7
    kernels.scaled_add(g, tx[1:8, 2:29], ty.T, a=a, b=b, form=form)
    g.output("x", tx)
    old, (a, b) = x[1:8, 2:29].astype("f4"), np.array([a, b], dtype).astype("f4")
    x[1:8, 2:29] = (-a * old + b * y.T) + old if form == "x-ax+by" else a * old + b * y.T
    assert_run(g.plan().run(), x=x)


@given(
    MODES,
    st.sampled_from(VARIANTS),
    st.sampled_from(["fast", "slow"]),
    st.sampled_from([0, 0.3, -300]),
)
def test_simd_form_equals_numpy_form(modes, variant, path, a):
    rng, g, (form, dtype) = np.random.default_rng(modes["seed"]), graph(**modes), variant
    size = rng.integers(1, 700)
    x, y = (g.input(name, special_values(rng, size, dtype)) for name in "xy")
    cuts = np.unique([0, size, *rng.integers(0, size, 5)])
    g.map(
        x.boxes(cuts[:-1, None], np.diff(cuts)[:, None]),
        rng.integers(0, modes["tiles"], len(cuts) - 1),
    )
    g.output(
        "out",
        kernels.scaled_add(g, x, y, a=1 if form == "x+by" else a, b=1.5, form=form, path=path),
    )
    assert_forms_agree(g)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, 1 + 3 + 4),
        ({"path": "slow"}, 1 + 4 + 4),
        ({"form": "ax+by"}, 4 + 4),
        ({"form": "ax+by", "dtype": "float32", "size": 3}, 0),
    ],
)
def test_discarded_results_draw_too(options, expected):
    g = tfl.build("scaled-add", tiles=1, rounding="stochastic", **{"size": 11} | options)
    assert draws(g)[0].tolist() == [expected, 0, 0, 0, 0, 0]


@pytest.mark.parametrize("fraction", [0.03125, 0.25, 0.8125])
@pytest.mark.parametrize(("x", "gap"), [(1.0, 2.0**-10), (-3 * 2.0**-24, -(2.0**-24))])
def test_stochastic_rounding_is_unbiased(fraction, x, gap):
    n = 200_000
    inputs = {"x": np.full(n, x, "f2"), "y": np.full(n, gap, "f2")}
    out = tfl.run("scaled-add", inputs, a=0, b=fraction, rounding="stochastic", tiles=8)[
        "outputs/out"
    ].values
    assert set(out.tolist()) == {x, x + gap}
    assert abs((out != x).mean() - fraction) < 4 * np.sqrt(fraction * (1 - fraction) / n)


@pytest.mark.parametrize(("overflow", "value"), [("saturate", 65504), ("nan", np.nan)])
def test_a_run_reports_where_halves_overflowed(overflow, value):
    x = np.ones(256, "f2")
    x[130] = 60000
    result = tfl.run("scaled-add", {"x": x, "y": x}, a=0, b=1, tiles=4, overflow=overflow)
    assert_run(result, out=numerics.to_half(np.where(x > 1, value, 2)))
    assert result["profile/overflowed"].values.tolist() == [[False, False, True, False]]
    assert result["profile/became_nan"].sum() == (overflow == "nan")
    assert "first on tile 2 in step 'scaled add to x'" in tfl.summary(result)


@pytest.mark.parametrize(
    ("inputs", "options", "message"),
    [
        (None, {"dtype": "float32"}, "only in float16"),
        (None, {"form": "x+by", "a": 2}, "has no a"),
        (None, {"a": "nan"}, "a must be a number"),
        ({"x": [1], "y": [1, 2]}, {}, "same shape"),
        ({"x": [1], "y": [1]}, {"size": 2}, "size is 2"),
    ],
)
def test_mistakes(inputs, options, message):
    with pytest.raises(tfl.TileflowError, match=message):
        tfl.run("scaled-add", inputs, **options)


@pytest.mark.parametrize("tiles", [1, 3])
def test_overlapping_views_read_the_values_from_before(tiles):
    g, values = graph(tiles), np.arange(200, dtype="f2")
    x = g.input("x", values)
    kernels.scaled_add(g, x[1:], x[:-1], a=0.5, b=2)
    g.output("x", x)
    expected = np.float16([0, *(0.5 * values[1:] + 2 * values[:-1])])
    assert_run(g.plan().run(), x=expected)
    assert (g.reference()["x"] == expected).all()
