import os
import subprocess
import sys

import gfloat
import numba
import numpy as np
import pytest
from gfloat.formats import format_info_binary16

from support import assert_bits
from tileflow import numerics
from tileflow.numerics import NAN, OVERFLOW, simd

EVERY_HALF = np.arange(2**16, dtype=np.uint16).view(np.float16)


def worker(**settings):
    state = numerics.seed_workers([0], seed=7)[0, 0]
    for name, value in settings.items():
        state[name] = value
    return state


def hard_floats():
    """Every half, every tie between two halves and its neighbours, and random bit patterns."""
    halves = EVERY_HALF.astype(np.float32)
    with np.errstate(all="ignore"):
        ties = np.append((halves[:-1] + halves[1:]) / 2, np.float32(65520))
    near = [np.nextafter(ties, np.float32(side)) for side in (np.inf, -np.inf)]
    bits = np.random.default_rng(0).integers(0, 2**32, 2**18, np.uint32)
    return np.concatenate([halves, ties, *near, bits.view(np.float32)])


def test_nearest_rounding_matches_gfloat_with_saturation():
    x = hard_floats()
    x = x[np.isfinite(x)]
    expected = gfloat.round_ndarray(format_info_binary16, x.astype(np.float64), sat=True)
    assert_bits(numerics.to_half(x), expected.astype(np.float16))


@pytest.mark.parametrize(
    ("value", "nan_on_overflow", "bits", "flags"),
    [
        (65519.99, False, 0x7BFF, 0),
        (65520, False, 0x7BFF, OVERFLOW),
        (-1e30, False, 0xFBFF, OVERFLOW),
        (-65520, True, 0x7ECE, OVERFLOW | NAN),
        (-np.inf, False, 0x7ECE, NAN),
        (-np.nan, False, 0x7ECE, NAN),
        (2.0**-24, False, 0x0001, 0),
        (-(2.0**-25), False, 0x8000, 0),
    ],
)
def test_special_results(value, nan_on_overflow, bits, flags):
    state = worker(nan_on_overflow=nan_on_overflow)
    assert numerics.to_half(value, state).view(np.uint16) == bits
    assert state["flags"] == flags


def test_operands_and_float_results():
    assert np.isnan(numerics.operand(np.float16([np.inf, -np.inf]))).all()
    assert numerics.operand(np.float16(6e-8)) == 2.0**-24
    given = np.float32([1e-39, -1e-39, 2.0**-126, np.inf, -np.nan])
    expected = np.uint32([0, 0x80000000, 0x00800000, 0x7F800000, 0x7FD9C07E]).view(np.float32)
    assert_bits(numerics.to_float(given), expected)
    assert_bits(numerics.operand(given), expected)


@pytest.mark.parametrize(
    ("value", "noise", "expected"),
    [
        (1 + 2.0**-12, 0x17FF, 1.0),  # 0x800 of 0x2000 is already there
        (1 + 2.0**-12, 0x1800, 1 + 2.0**-10),
        (-1.0, 0xFFFFFF, -1.0),
        (2.0**-25, 0x7FFFFF, 0.0),  # all 24 bits take part
        (2.0**-25, 0x800000, 2.0**-24),
        (-(2.0**-26), 0xFFFFFF, -0.0),
        (65505, 0x1FFF, 65504),
    ],
)
def test_stochastic_rounding_by_hand(value, noise, expected):
    rounded = numerics.to_half(value, worker(stochastic=True), np.uint32(noise))
    assert_bits(rounded, np.float16(expected))


@numba.njit
def compiled_to_half(x, out, state):
    for k in range(0, len(x), 4):
        simd.store(out, k, simd.to_half(simd.operand(x, k, 4), state))


@numba.njit
def compiled_operand(x, out):
    for k in range(0, len(x), 16):
        simd.store(out, k, simd.to_float(simd.operand(x, k, 16)))


@pytest.mark.parametrize("stochastic", [False, True])
@pytest.mark.parametrize("nan_on_overflow", [False, True])
def test_simd_rounds_as_numpy(stochastic, nan_on_overflow):
    x = hard_floats()
    out = np.empty(len(x), np.uint16)
    ours, theirs = (worker(stochastic=stochastic, nan_on_overflow=nan_on_overflow) for _ in "ab")
    compiled_to_half(x, out, ours)
    assert_bits(out.view(np.float16), numerics.to_half(x, theirs))
    assert ours == theirs


def test_simd_reads_as_numpy():
    for x, raw in [(EVERY_HALF, EVERY_HALF.view(np.uint16)), (hard_floats(),) * 2]:
        out = np.empty(len(x), np.float32)
        compiled_operand(raw, out)
        assert_bits(out, numerics.to_float(numerics.operand(x)))


@pytest.mark.slow
def test_a_cpu_without_half_instructions_gives_the_same_bits(pytestconfig):
    """Rerun every test of a SIMD form with Numba compiling for a baseline CPU."""
    command = [sys.executable, "-m", "pytest", "-n0", "-pno:cacheprovider", "-ksimd", "tests"]
    run = subprocess.run(
        command,
        env=os.environ | {"NUMBA_CPU_NAME": "generic"},
        cwd=pytestconfig.rootpath,
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stdout + run.stderr
