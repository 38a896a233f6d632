import numba
import numpy as np
import pytest

import tileflow as tfl
from support import assert_run, graph
from tileflow import kernels


@tfl.codelet(writes="out", slots=lambda x: 10 + len(x), flops=lambda x: 2 * len(x))
def axpb(x, a, b, out):
    out[...] = a * x + b


@tfl.codelet(writes=("out", "total"), slots=lambda x: x.size)
def running_sums(x, bias, out, total):
    out[...] = np.cumsum(x + bias, axis=1)
    total[...] = out[:, -1:]


@tfl.codelet(updates="x", slots=1)
@numba.njit
def accumulate(x, y, iteration):
    for k in range(len(x)):
        x[k] += y[k] + iteration


def numbers(*shape, dtype="f4"):
    return np.random.default_rng(0).integers(-9, 9, shape).astype(dtype)


def assert_run_and_reference(g, **expected):
    run = g.plan().run(tiles_per_task=2)
    assert_run(run, **expected)
    reference = g.reference()
    assert all((reference[name] == values).all() for name, values in expected.items())
    return run["profile"]


def test_every_worker_of_every_tile_takes_a_share_and_is_charged_as_a_vertex():
    g, values = graph(2), numbers(2, 48)
    x, out = g.input("x", values), g.tensor("out", (2, 48), "f4")
    g.map(x[0], 1), g.map(x[1], 0)
    kernels.spread(g, axpb, x=x, a=2, b=3, out=out)
    g.output("out", out)
    profile = assert_run_and_reference(g, out=2 * values + 3)
    assert (profile["slots"] == 10 + 8).all()
    assert (profile["cycles"].sel(phase="compute") == 6 * 18 + 6 * g.target.vertex_cycles).all()
    assert profile["bytes_received"].sum() == 0
    assert [tile for tile, _ in out[0].regions()] == [1]


@pytest.mark.parametrize("dtype", ["f2", "f4"])
def test_views_follow_the_written_tensor_and_a_scalar_goes_whole(dtype):
    g, values = graph(6), numbers(9, 9, dtype=dtype)
    x, out = g.input("x", values), g.input("out", values)
    g.map_blocked(out, (2, 3))
    kernels.spread(g, axpb, x=x.T[1:], a=x[2, 3], b=1, out=out[:-1, ::-1])
    g.output("out", out)
    expected = values.copy()
    expected[:-1, ::-1] = values[2, 3] * values.T[1:] + 1
    assert_run_and_reference(g, out=expected)


def test_a_compiled_function_in_a_loop_reads_the_values_from_before_the_step():
    g, expected = graph(1), numbers(50)
    x = g.input("x", expected.copy())
    with g.repeat(3):
        kernels.spread(g, accumulate, x=x[1:], y=x[:-1])
    for iteration in range(3):
        expected[1:] += expected[:-1] + iteration
    g.output("x", x)
    assert_run_and_reference(g, x=expected)


@pytest.mark.parametrize("mapping", ["free", "linear", "columns"])
@pytest.mark.parametrize("bias_is_tensor", [False, True])
def test_whole_rows(mapping, bias_is_tensor):
    g, values = graph(4), numbers(5, 7, 11, dtype="f2")
    x, bias = g.input("x", values), values[0, 0]
    if mapping == "linear":
        g.map_linear(x)
    elif mapping == "columns":
        g.map_blocked(x, (1, 1, 4))
    out, total = g.tensor("out", x.shape), g.tensor("total", (5, 7, 1))
    given = g.input("bias", bias) if bias_is_tensor else bias
    kernels.spread(g, running_sums, whole_rows=True, x=x, bias=given, out=out, total=total)
    g.output("out", out), g.output("total", total)
    sums = np.cumsum(values + bias, axis=2)
    assert_run_and_reference(g, out=sums, total=sums[..., -1:])
    assert {tile for tile, _ in out.regions()} == {0, 1, 2, 3}


def test_replicas_use_no_link():
    g, values = tfl.Graph(tfl.target(tiles=2, ipus=2), parallel="data"), numbers(4, 50)
    out = g.tensor("out", values.shape, "f4")
    kernels.spread(g, axpb, x=g.input("x", values), a=g.input("a", np.float32(2)), b=1, out=out)
    g.output("out", out)
    assert assert_run_and_reference(g, out=2 * values + 1)["link_bytes"].sum() == 0
    assert {tile for tile, _ in out.regions()} == {0, 1, 2, 3}


DOUBLE = """
.globl double
double:
  ld32 $m0, $mvertex_base, $mzero, 0
  ld32 $m1, $mvertex_base, $mzero, 1
  add $m1, $m1, -1
1:
  ld32 $a0, $m0, $mzero, $m1
  f32add $a0, $a0, $a0
  st32 $a0, $m0, $mzero, $m1
  brnzdec $m1, 1b
  exitz $mzero
"""


def test_assembly_is_measured_on_each_worker(tmp_path):
    (tmp_path / "double.S").write_text(DOUBLE)
    program = tfl.asm.assemble(tmp_path / "double.S")
    g, values = graph(1), numbers(14)
    x = g.input("x", values)
    codelet = tfl.asm.codelet(program, "double", lambda x: [x, x.size], updates="x", workers=1)
    kernels.spread(g, codelet, x=x)
    g.output("x", x)
    run = g.plan().run()
    assert_run(run, x=2 * values)
    assert run["profile/slots"].values.ravel().tolist() == [4 + 4 * n for n in (2, 2, 2, 2, 2, 4)]
    with pytest.raises(tfl.TileflowError, match="double has no float64 form"):
        g.reference()


SIX_WORKERS = tfl.Codelet("six", print, lambda vertices: tfl.Cost(np.ones((1, 1, 6))), "out")


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda g, x: kernels.spread(g, np.add, out=x), "needs a codelet"),
        (lambda g, x: kernels.spread(g, axpb, x=x), "needs a tensor for its field 'out'"),
        (lambda g, x: kernels.spread(g, axpb, x=x.T, a=1, b=1, out=x), "same shape"),
        (lambda g, x: kernels.spread(g, axpb, x=x, a=1, b=1, out=x[0, 0]), "same shape"),
        (lambda g, x: kernels.spread(g, axpb, x=x, a={}, b=1, out=x), "a must be a tensor"),
        (lambda g, x: kernels.spread(g, axpb, x=x, out=x), "cannot plan axpb"),
        (lambda g, x: kernels.spread(g, axpb, whole_rows=True, x=x.T, out=x), "last axis"),
        (lambda g, x: kernels.spread(g, SIX_WORKERS, out=x), "runs on one worker"),
    ],
)
def test_mistakes(mistake, message):
    g = graph(2)
    with pytest.raises(tfl.TileflowError, match=message):
        mistake(g, g.input("x", numbers(2, 3)))
        g.plan()
