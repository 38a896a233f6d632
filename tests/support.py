"""Assertions and small codelets that the tests share."""

import json
from dataclasses import replace

import numpy as np
import xarray as xr
from hypothesis import strategies as st

import tileflow as tfl


def assert_bits(actual, expected):
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    bits = f"u{actual.itemsize}"
    np.testing.assert_array_equal(actual.view(bits), expected.view(bits))


def assert_run(result, **outputs):
    """Compare the outputs' bits, and check all that must hold in any profile."""
    for name, expected in outputs.items():
        assert_bits(result["outputs"][name].values, expected)
    profile = result["profile"].to_dataset()
    assert all("units" in variable.attrs for variable in profile.data_vars.values())
    assert (profile.cycles >= 0).all()
    assert (profile.cycles.sum(["step", "phase"]) == profile.total_cycles).all()
    assert (profile.memory_bytes.sum("category") == profile.tile_bytes.max("step")).all()
    assert profile.tile_bytes.max() <= profile.attrs["tile_memory"]
    assert profile.traffic_bytes.sum() == profile.bytes_received.sum()
    assert profile.bytes_sent.sum() <= profile.bytes_received.sum()
    assert (profile.interchip_bytes_sent <= profile.bytes_sent).all()
    assert (profile.interchip_bytes_received <= profile.bytes_received).all()
    crossing = profile.interchip_bytes_sent.sum("tile")
    assert (crossing <= profile.interchip_bytes_received.sum("tile")).all()
    assert (crossing <= profile.link_bytes.sum("link")).all()
    assert ((crossing > 0) == (profile.link_cycles > 0)).all()


def special_halves(rng, shape, share=0.05):
    """Ordinary halves, mixed with subnormals, signed zeros, huge values, infinities and NaN."""
    special = [
        0.0,
        -0.0,
        6e-8,
        -6e-8,
        3e-5,
        1e-3,
        300,
        -300,
        65504,
        -65504,
        np.inf,
        -np.inf,
        np.nan,
    ]
    values = np.where(rng.random(shape) < share, rng.choice(special, shape), rng.normal(size=shape))
    return values.astype(np.float16)


def simple(name, function, slots=10, **roles):
    """A one-worker codelet from a function of one vertex's arrays."""

    def compute(vertices):
        for k in range(len(vertices)):
            function(**{field: vertices[field].arrays(k)[0] for field in vertices.fields})

    return tfl.Codelet(name, compute, lambda vertices: tfl.Cost(slots), **roles)


ASSIGN = simple("assign", lambda x, y: np.copyto(y, x), writes=("y",))
ADD = simple("add", lambda x, y: np.add(x, y, out=y), updates=("y",))


def graph(tiles, seed=0, rounding="nearest", overflow="saturate", machine="gc200", **fields):
    target = tfl.target(machine, tiles=tiles, **fields)
    return tfl.Graph(target, seed=seed, rounding=rounding, overflow=overflow)


def special_values(rng, shape, dtype="float16"):
    """Ordinary values, with none, a few or many special ones among them."""
    halves = special_halves(rng, shape, rng.choice([0, 0.02, 0.5]))
    if dtype == "float16":
        return halves
    scale = np.where(rng.random(shape) < 0.1, rng.choice([1e-38, 1e-20, 1e20, 1e38], shape), 1.0001)
    with np.errstate(over="ignore"):
        return (halves * scale).astype(np.float32)


def output_generators(g):
    """Add a step that reads every worker's generator, as the output `generators`."""

    def read(vertices):
        states = vertices.workers[vertices.worker[:, None] + np.arange(6)]
        vertices["out"].data[:] = np.stack([states["s0"], states["s1"]], 2).view("u4").ravel()

    tiles = np.arange(g.target.total_tiles)
    g.map_blocked(out := g.tensor("generators", (len(tiles), 24), "u4"), (len(tiles), 1))
    codelet = tfl.Codelet(
        "read", read, lambda v: tfl.Cost(np.ones((1, 1, 6))), writes=("out",), reference=read
    )
    with g.compute_set("read generators") as step:
        step.add(codelet, tiles, out=out.boxes(tiles[:, None] * [1, 0], [1, 24]))
    g.output("generators", out)


def draws(g):
    """Run a graph, and count the draws [tile, worker] that its workers made."""
    output_generators(g)
    final = g.plan().run()["outputs/generators"].values.view("u8").reshape(-1, 6, 2)
    workers, counts = (
        tfl.numerics.seed_workers(range(len(final)), g.seed),
        np.zeros((len(final), 6), int),
    )
    for place in np.ndindex(counts.shape):
        while workers[place].tolist()[:2] != tuple(final[place].tolist()):
            tfl.numerics.draw(workers[place], 1)
            counts[place] += 1
            assert counts[place] < 10**5
    return counts


def swap_in_references(plan):
    """Make a plan run each codelet's NumPy reference in place of its fast form."""
    swapped = 0
    for step in plan._schedule.steps:
        for k, call in enumerate(step.calls):
            codelet = call.codelet
            assert codelet.reference is not None, f"{codelet.name} has no reference"
            swapped += codelet.reference is not codelet.compute
            step.calls[k] = replace(call, codelet=replace(codelet, compute=codelet.reference))
    assert swapped, "no codelet has a reference that differs from its fast form"


def assert_forms_agree(g):
    """The SIMD and NumPy forms must give the same outputs, exception flags and generators."""
    output_generators(g)
    plan = g.plan()
    fast = plan.run("sync", tiles_per_task=2)
    swap_in_references(plan)
    plain = plan.run("sync", tiles_per_task=3)
    assert_run(fast, **{name: array.values for name, array in plain["outputs"].data_vars.items()})
    xr.testing.assert_identical(fast["profile"], plain["profile"])


MODES = st.fixed_dictionaries(
    {
        "rounding": st.sampled_from(["nearest", "stochastic"]),
        "overflow": st.sampled_from(["saturate", "nan"]),
        "tiles": st.integers(1, 5),
        "seed": st.integers(0, 2**32),
    }
)


def choices(result, operation):
    return json.loads(result.attrs["choices"])[operation]


def cycles(*args, **parameters):
    return tfl.run(*args, values=False, **parameters)["profile/total_cycles"].item()
