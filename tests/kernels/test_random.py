import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tileflow as tfl
from support import (
    ASSIGN,
    MODES,
    assert_bits,
    assert_forms_agree,
    assert_run,
    draws,
    graph,
    special_values,
)
from tileflow import kernels


def generator(seed, tile, worker, modifier):
    """r0 of each draw after PopLibs' seeding, in Python's integers."""
    s0, s1 = seed, (modifier ^ 0x55555555) << 32 | (tile << 4 ^ 0xAAAAAAA0) | worker

    def rotate(x, n):
        return (x << n | x >> 64 - n) % 2**64

    for step in range(10**9):
        u, v = s0 ^ s1, s0 & s1
        if step >= 30 and step % 2 == 0:
            yield u ^ (rotate(v, 1) | rotate(v, 2))
        s0, s1 = rotate(s0, 55) ^ u ^ (u << 14) % 2**64, rotate(u, 36)


def hardware_mask(launches, lanes, keep, seed=0, tile=0, modifier=0):
    workers, mask = [generator(seed, tile, w, modifier) for w in range(6)], []
    for size in launches:
        words = [next(workers[k % 6]) for k in range(size // lanes + 6)]
        mask += [
            words[k // lanes] >> 64 // lanes * (k % lanes) & 0xFFFF < int(keep * 65536)
            for k in range(size)
        ]
    return np.array(mask)


@pytest.mark.parametrize(
    ("dtype", "lanes", "sizes"), [("f2", 4, [100, 103]), ("f4", 2, [102, 101])]
)
def test_the_mask_is_the_generators(dtype, lanes, sizes):
    x, key = (
        np.random.default_rng(0).normal(size=203).astype(dtype),
        {"seed": 2**63 + 9, "modifier": 575329},
    )
    mask = np.concatenate(
        [hardware_mask([n], lanes, 0.3, tile=t, **key) for t, n in enumerate(sizes)]
    )
    result = tfl.run("dropout", {"x": x}, keep=0.3, tiles=2, **key)
    assert_run(result, out=np.where(mask, x, 0) * np.array(1 / 0.3, dtype))


def test_120000_halves_on_one_tile_take_two_launches():
    result = tfl.run("dropout", {"x": np.ones(120_000, "f2")}, keep=0.5, tiles=1)
    assert_run(result, out=hardware_mask([98280, 21720], 4, 0.5) * np.float16(2))
    assert (result["profile/slots"][1, 0] == 2 * 24 + 2 * 5000).all()


@pytest.mark.parametrize(
    ("options", "slots"),
    [
        ({"size": 27}, [38, 26, 26, 26, 26, 26]),
        ({"size": 5, "target": "gc2"}, [28, 36, 26, 26, 26, 26]),
        ({"size": 5, "dtype": "float32"}, [26, 26, 26, 24, 24, 24]),
    ],
)
def test_worked_example_of_the_slots(options, slots):
    assert tfl.run("dropout", tiles=1, **options)["profile/slots"][1, 0].values.tolist() == slots


@pytest.mark.parametrize(
    ("rounding", "options", "expected"),
    [
        ("nearest", {"keep": 0.5}, [2] * 6),
        ("nearest", {"keep": 0}, [2] * 6),
        ("stochastic", {"keep": 0.5}, [4, 3, 3, 3, 3, 3]),
        ("stochastic", {"keep": 0.5, "modifier": 1}, [0] * 6),  # the generators are put back
        ("stochastic", {"keep": 1}, [0] * 6),
    ],
)
def test_worked_example_of_the_draws(rounding, options, expected):
    g = graph(1, rounding=rounding)
    kernels.dropout(g, g.input("x", np.ones(27, "f2")), **options)
    assert draws(g)[0].tolist() == expected


def test_keeping_all_skips_the_scale_and_dropping_clears_anything():
    x = np.float16([1, -2, np.nan, np.inf, -0.0])
    assert_run(tfl.run("dropout", {"x": x}, keep=1, scale=3), out=x)
    assert_run(tfl.run("dropout", {"x": x}, keep=0), out=np.zeros(5, "f2"))


@given(
    MODES,
    st.sampled_from(["float16", "float32"]),
    st.sampled_from(["hardware", "portable"]),
    st.sampled_from([None, 5]),
)
def test_simd_form_equals_numpy_form(modes, dtype, stream, modifier):
    rng, g = np.random.default_rng(modes["seed"]), graph(**modes)
    x = g.input("x", special_values(rng, (rng.integers(1, 30), 13), dtype))
    x = x[:, 2:] if rng.random() < 0.5 else x
    g.output("out", kernels.dropout(g, x, rng.random(), stream=stream, modifier=modifier))
    assert_forms_agree(g)


def mask_on(tiles, stream, grid=None, dtype="f2", **modes):
    g = graph(tiles, **modes)
    x = g.input("x", np.ones((100, 300), dtype))
    if grid:
        g.map_blocked(x, grid)
    g.output("out", kernels.dropout(g, x, 0.25, stream=stream, modifier=3))
    return g.plan().run()["outputs/out"].values > 0


def test_only_the_portable_mask_ignores_the_machine():
    mask = mask_on(1, "portable")
    for other in (
        mask_on(7, "portable", rounding="stochastic"),
        mask_on(6, "portable", (2, 3), "f4"),
    ):
        assert_bits(other, mask)
    for a, b in (
        (mask, mask_on(1, "portable", seed=1)),
        (mask_on(1, "hardware")[15:], mask_on(7, "hardware")[15:]),
        (mask[:, 1:], mask[:, :-1]),
    ):
        assert [a.mean(), b.mean(), (a & b).mean()] == pytest.approx([0.25, 0.25, 0.0625], abs=0.01)


@pytest.mark.parametrize("stream", ["hardware", "portable"])
@pytest.mark.parametrize("rounding", ["nearest", "stochastic"])
def test_the_backward_pass_reuses_the_mask_of_each_iteration(stream, rounding):
    g, key = graph(6, rounding=rounding), {"keep": 0.5, "modifier": 7, "stream": stream}
    x, grad = (g.input(name, np.ones((20, 30), "f2")) for name in ("x", "grad"))
    g.map_blocked(grad, (1, 6))
    totals = [kernels.fill(g, g.clone(name, x), 0) for name in ("forward", "backward")]
    with g.repeat(3):
        passes = kernels.dropout(g, x, **key), kernels.dropout(g, grad, reference=x, **key)
        for total, masked in zip(totals, passes, strict=True):
            kernels.scaled_add(g, total, masked, a=2, b=0.5, form="ax+by")  # a bit for each mask
    g.output("forward", totals[0]), g.output("backward", totals[1])
    result = g.plan().run()
    assert_run(result, backward=result["outputs/forward"].values)
    assert set(result["outputs/forward"].values.flat) == set(range(8))


def assert_reference_has_the_masks(g, **outputs):
    """Under either rounding, ones that are scaled by 2 stay exact."""
    for name, tensor in outputs.items():
        g.output(name, tensor)
    reference = g.reference()
    assert_run(g.plan().run(), **{k: reference[k].astype(x.dtype) for k, x in outputs.items()})
    assert all(len(np.unique(values)) > 1 for values in reference.values())


@pytest.mark.parametrize("dtype", ["f2", "f4"])
@pytest.mark.parametrize("rounding", ["nearest", "stochastic"])
@pytest.mark.parametrize("machine", ["one chip", "second chip", "replicas"])
def test_the_reference_has_the_masks_of_a_run(dtype, rounding, machine):
    target = tfl.target(tiles=3, ipus=1 if machine == "one chip" else 2)
    parallel = "data" if machine == "replicas" else "model"
    g = tfl.Graph(target, seed=5, rounding=rounding, parallel=parallel)
    kinds = {"portable": {"stream": "portable"}, "modifier": {"modifier": 9}}
    if rounding == "nearest":
        kinds["running"] = {}
    with g.on([1] if machine == "second chip" else g.chips):
        x, half = g.input("x", np.ones((14, 31), dtype)), g.input("half", np.float32(0.5))
        if machine == "one chip":
            g.map_blocked(x.T, (3, 1))
        totals = dict.fromkeys(kinds, x * 0)
        with g.repeat(2):
            for name, options in kinds.items():
                totals[name] += kernels.dropout(g, x, 0.5, **options)
                totals[name][:, 2:] += kernels.dropout(g, x[:, 2:], half, **options)
    assert_reference_has_the_masks(g, **totals)


@pytest.mark.parametrize(
    ("cause", "message"),
    [
        ("rounding", "stochastic rounding draws .* give the dropout a modifier"),
        ("compute set", "a compute set before it may draw"),
        ("keep", "is rounded on the tiles"),
    ],
)
def test_a_mask_that_only_a_run_can_tell_is_refused(cause, message):
    g = graph(1, rounding="stochastic" if cause == "rounding" else "nearest")
    x = g.input("x", np.ones(8, "f2"))
    if cause == "compute set":
        with g.compute_set("mine") as step:
            step.add(ASSIGN, 0, x=x, y=g.clone("y", x))
    g.output("out", kernels.dropout(g, x, x[0] / 3 if cause == "keep" else 0.5))
    with pytest.raises(tfl.TileflowError, match=f"cannot be known without a run.*{message}"):
        g.reference()


def test_a_keep_that_is_no_probability_fails_the_run():
    g = graph(1)
    x = g.input("x", np.full(8, 3, "f2"))
    g.output("out", kernels.dropout(g, x, x[0]))
    with pytest.raises(tfl.TileflowError, match="keep must be a number from 0 to 1, not 3"):
        g.plan().run()
