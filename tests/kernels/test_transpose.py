import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tileflow as tfl
from support import MODES, assert_forms_agree, assert_run, choices, graph, special_values


def test_worked_example_of_the_layout():
    out = tfl.run("transpose", {"x": np.arange(128).reshape(32, 4)}, block=4)[
        "outputs/out"
    ].values.ravel()
    assert out[:32].tolist() == [*range(0, 64, 4), *range(1, 64, 4)] and out[64] == 64


def test_worked_example_of_the_slots():
    profile = tfl.run("transpose", batch=32, cols=64, tiles=1)["profile"]
    assert profile["slots"][0, 0].values.tolist() == [227, 227, 227, 227, 15, 14]


@pytest.mark.parametrize("block", [4, 8, 16])
@pytest.mark.parametrize(("dtype", "depth"), [("f2", 16), ("f4", 8)])
@pytest.mark.parametrize("tiles", [1, 7, 1472])
def test_every_bit_pattern_moves_unchanged(block, dtype, depth, tiles):
    """2,080 columns are more than one vertex can stride over."""
    x = np.frombuffer(
        np.random.default_rng(0).bytes(32 * 2080 * np.dtype(dtype).itemsize), dtype
    ).reshape(32, -1)
    result = tfl.run("transpose", {"x": x}, block=block, tiles=tiles)
    assert_run(result, out=x.reshape(-1, depth, 2080 // block, block).transpose(2, 0, 3, 1))
    assert int(choices(result, "transpose x")["partition"].split("x")[0]) >= (
        2 if depth == 16 else 3
    )
    assert result["profile/bytes_sent"].sum() == 0


@given(MODES, st.sampled_from([4, 8, 16]), st.sampled_from(["float16", "float32"]))
def test_simd_form_equals_numpy_form(modes, block, dtype):
    rng, g = np.random.default_rng(modes["seed"]), graph(**modes)
    x = g.input("x", special_values(rng, tuple(rng.integers(1, 70, 2)), dtype))
    g.output("out", tfl.kernels.block_transpose(g, x, block))
    assert_forms_agree(g)


def test_the_reference_pads_with_zeros():
    g, x = graph(2), np.arange(1, 51, dtype="f4").reshape(10, 5)
    g.output("out", tfl.kernels.block_transpose(g, g.input("x", x), 4, pad_to=12))
    expected = np.zeros((3, 2, 4, 8), "f4")
    for (row, col), value in np.ndenumerate(x):
        expected[col // 4, row // 8, col % 4, row % 8] = value
    np.testing.assert_array_equal(g.reference()["out"], expected)
    assert_run(g.plan().run(), out=expected)


@pytest.mark.parametrize(("partition", "message"), [("1x1", "limits"), ("1x2", "more parts")])
def test_a_wrong_partition_is_refused_at_the_call(partition, message):
    g = graph(2)
    with pytest.raises(tfl.TileflowError, match=message):
        tfl.kernels.block_transpose(g, g.tensor("x", (16, 2080)), partition=partition)


def test_remainders_are_refused():
    with pytest.raises(tfl.TileflowError, match="multiple of 16"):
        tfl.run("transpose", batch=20)
