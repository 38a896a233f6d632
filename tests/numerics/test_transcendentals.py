"""The stand-ins for the transcendental instructions, against the standard library's decimals."""

from decimal import Decimal

import numpy as np
import pytest

from tileflow import numerics

MEANINGS = {
    "ln": Decimal.ln,
    "log2": lambda x: x.ln() / Decimal(2).ln(),
    "oox": lambda x: 1 / x,
    "oorx": lambda x: 1 / x.sqrt(),
    "sqrt": Decimal.sqrt,
    "exp": Decimal.exp,
    "exp2": lambda x: 2**x,
    "sigm": lambda x: x.exp() / (1 + x.exp()),
    "tanh": lambda x: 1 - 2 / ((2 * x).exp() + 1),
}


@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize("name", MEANINGS)
def test_results_are_correctly_rounded(name, dtype):
    x = np.random.default_rng(0).uniform(0.01, 9, 100).astype(dtype)
    exact = np.array([float(MEANINGS[name](Decimal(each))) for each in x.tolist()])
    np.testing.assert_array_equal(numerics.transcendental(name, x, dtype), exact.astype(dtype))


def test_a_half_is_not_rounded_to_float32_first():
    x = np.float16([0.007298])
    exact = np.float64(Decimal(x.item()).exp())
    assert np.float16(np.float32(exact)) != np.float16(exact)
    assert numerics.transcendental("exp", x, "float16") == np.float16(exact)


def test_halves_out_of_range_saturate_and_floats_become_infinite():
    halves = [numerics.transcendental(*each, "float16") for each in [("exp", 800), ("ln", 0)]]
    assert numerics.to_half(halves).tolist() == [65504, -65504]
    assert numerics.transcendental("exp", [800, -100], "float32").tolist() == [np.inf, 0]
