import numba
import numpy as np

from tileflow.numerics import simd

HALVES = np.arange(2**16, dtype=np.uint16).view(np.float16)
FINITE = HALVES[np.isfinite(HALVES)].astype(np.float32)


@numba.njit
def rounded_products(x, y):
    out = np.empty_like(x)
    for at in range(0, len(x), 16):
        lanes = simd.load(x, at, 16)
        shifted, zeros = simd.magnitude(lanes) * simd.HALF_SHIFT, simd.full(np.float32(0), 16)
        simd.store(out, at, simd.add_half_products(zeros, lanes, shifted, y, abs(y)))
    return out


def test_half_products_are_rounded_as_numpy_rounds_them():
    with_ties = np.float32([0, 0.5, -1.5, 1.25, 1 + 2**-10, 1 - 2**-11, 2**-24, 3 * 2**-14, 65504])
    for y in [*with_ties, *np.random.default_rng(0).choice(FINITE, 300)]:
        exact = FINITE * y
        fits = abs(exact) < 65520
        assert (rounded_products(FINITE, y)[fits] == exact[fits].astype(np.float16)).all()


def test_a_number_fits_a_half_if_it_rounds_to_a_finite_one():
    fits = numba.njit(lambda x: simd.all_fit_halves(simd.full(x, 16)))
    just_below = np.nextafter(np.float32(65520), np.float32(0))
    numbers = np.float32([0, just_below, -just_below, 65520, -65520, np.inf, np.nan])
    assert [fits(x) for x in numbers] == [True] * 3 + [False] * 4


def test_an_aligned_array_begins_on_a_cache_line():
    arrays = [simd.aligned(size, np.float64) for size in range(1, 20)]
    assert [(len(x), x.ctypes.data % 64) for x in arrays] == [(k, 0) for k in range(1, 20)]
