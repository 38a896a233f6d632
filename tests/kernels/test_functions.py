"""The elementwise functions beyond plain arithmetic, and those of integers and truths."""

import operator

import numpy as np
import pytest
from scipy import special

import tileflow as tfl
from support import assert_forms_agree, assert_run, graph, special_values
from tileflow.kernels.elementwise import kernels

NAN = np.uint16(0x7ECE).view("f2")
EVERY_HALF = np.arange(2**16, dtype="u2").view("f2")
LEAST, MOST = -(2**31), 2**31 - 1


def gelu_by_tanh(x):
    return x / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3)))


# Each kernel's meaning, and the most by which a float32 result may be off, in units of last place.
UNARY = {
    "negative": (np.negative, 0),
    "absolute": (np.abs, 0),
    "floor": (np.floor, 0),
    "ceil": (np.ceil, 0),
    "sign": (np.sign, 0),
    "square": (np.square, 0.5),
    "exp": (np.exp, 0.5),
    "log": (np.log, 0.5),
    "sqrt": (np.sqrt, 0.5),
    "rsqrt": (lambda x: x**-0.5, 0.5),
    "reciprocal": (np.reciprocal, 0.5),
    "erf": (special.erf, 0.5),
    "tanh": (np.tanh, 0.5),
    "sigmoid": (special.expit, 0.5),
    "sin": (np.sin, 0.5),
    "cos": (np.cos, 0.5),
    "swish": (lambda x: x * special.expit(x), 2),
    "leaky_relu": (lambda x: np.maximum(x, 0.01 * x), 2),
}
# These add 1 or a half to something near its negative, so their error is relative to the operand.
GATED = {
    "gelu": (kernels.gelu, gelu_by_tanh),
    "gelu_erf": (lambda g, x: kernels.gelu(g, x, "none"), lambda x: x * special.ndtr(x)),
    "hard_sigmoid": (kernels.hard_sigmoid, lambda x: np.clip(x / 5 + 0.5, 0, 1)),
    "hard_swish": (kernels.hard_swish, lambda x: x * np.clip(x + 3, 0, 6) / 6),
}
OF_ONE_TENSOR = {name: getattr(kernels, name) for name in [*UNARY, "relu", "is_nan"]}
OF_ONE_TENSOR |= {name: kernel for name, (kernel, _) in GATED.items()}
OF_ONE_TENSOR["clip"] = lambda g, x: kernels.clip(g, x, 0, 6)
OF_ONE_TENSOR["thirds"] = lambda g, x: x / 3
COMPARISONS = ["equal", "not_equal", "less", "less_equal", "greater", "greater_equal"]


def outputs(g):
    return {name: x.values for name, x in g.plan().run()["outputs"].data_vars.items()}


def check(g, **cases):
    """Each case is a tensor and its expected bits, which must be its float64 meaning too."""
    for name, (tensor, _) in cases.items():
        g.output(name, tensor)
    assert_run(g.plan().run(tiles_per_task=2), **{name: want for name, (_, want) in cases.items()})
    for name, meaning in g.reference().items():
        np.testing.assert_array_equal(meaning, cases[name][1], name)


@pytest.mark.parametrize("dtype", ["f2", "f4"])
def test_unary_functions_are_within_their_bounds_of_float64(dtype):
    g, values = graph(3), np.random.default_rng(0).uniform(-9, 9, (50, 30)).astype(dtype)
    operands = {n: abs(values) if n in ("log", "sqrt", "rsqrt") else values for n in UNARY}
    for name, operand in operands.items():
        g.output(name, getattr(kernels, name)(g, g.input("x", operand).T))
    results, reference = outputs(g), g.reference()
    for name, (meaning, bound) in UNARY.items():
        exact = meaning(operands[name].T.astype("f8"))
        allowed = 1.001 * bound * np.spacing(abs(exact).astype(dtype)).astype("f8")
        if dtype == "f2":  # Hastings' polynomial is good to 2.5e-5, and a sigmoid can be subnormal
            allowed += {"erf": 2.5e-5, "swish": 3e-7}.get(name, 0)
        assert (abs(results[name] - exact) <= allowed).all(), name
        np.testing.assert_allclose(reference[name], exact, 3e-4 if "leaky" in name else 1e-12)


@pytest.mark.parametrize("dtype", ["f2", "f4"])
def test_gated_functions_are_close_to_float64(dtype):
    g, values = graph(2), np.linspace(-14, 14, 1001).astype(dtype)
    for name, (kernel, _) in GATED.items():
        g.output(name, kernel(g, g.input("x", values)))
    results, reference, x = outputs(g), g.reference(), values.astype("f8")
    for name, (_, meaning) in GATED.items():
        bound = 2.5 if (name, dtype) == ("gelu", "f2") else 1.5  # PopLibs moves its coefficients
        allowed = bound * np.finfo(dtype).eps * np.maximum(abs(x), 1)
        assert (abs(results[name] - meaning(x)) <= allowed).all(), name
        np.testing.assert_allclose(
            reference[name], meaning(x), atol=2e-4 if "sigm" in name else 1e-14
        )


@pytest.mark.parametrize("overflow", ["saturate", "nan"])
def test_gelu_of_large_halves_neither_overflows_nor_is_reported(overflow):
    g = graph(1, overflow=overflow)
    g.output("out", kernels.gelu(g, g.input("x", np.float16([50, 300, 65504, -65504]))))
    run = g.plan().run()
    assert_run(run, out=np.float16([50, 300, 65504, -0.0]))
    assert not run["profile/overflowed"].any()


@pytest.mark.parametrize("rounding", ["nearest", "stochastic"])
@pytest.mark.parametrize("only_tame", [True, False])
def test_tables_of_halves_give_the_bits_and_flags_of_the_numpy_form(rounding, only_tame):
    """Tame operands raise no flag, so the functions keep what they looked up."""
    g = graph(1, rounding=rounding)
    is_tame = (abs(EVERY_HALF) > 1e-4) & (abs(EVERY_HALF) < 10)
    values = (EVERY_HALF[is_tame] if only_tame else EVERY_HALF)[::7]
    x, size = g.input("x", values), g.input("size", abs(values))
    for name, kernel in OF_ONE_TENSOR.items():
        g.output(name, kernel(g, size if name in ("log", "sqrt", "rsqrt") else x))
    assert_forms_agree(g)


@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize(("rounding", "overflow"), [("nearest", "nan"), ("stochastic", "saturate")])
def test_simd_form_equals_numpy_form(dtype, rounding, overflow):
    rng, g = np.random.default_rng(1), graph(3, rounding=rounding, overflow=overflow)
    x, y = (g.input("x", special_values(rng, shape, dtype)) for shape in [(13, 19), (13, 1)])
    for name, kernel in OF_ONE_TENSOR.items():
        g.output(name, kernel(g, x))
    for name in ["maximum", "minimum", "power", *COMPARISONS]:
        g.output(name, getattr(kernels, name)(g, y, x))
    g.output("where", kernels.where(g, x > y, y, x)), g.output("int", kernels.cast(g, x, "i4"))
    assert_forms_agree(g)


@pytest.mark.parametrize("rounding", ["nearest", "stochastic"])
def test_many_blocks_and_an_overflow_amid_wide_rows(rounding):
    g, values = graph(5, rounding=rounding), np.random.default_rng(0).normal(size=(3, 1500, 44))
    values[1, 700, 21] = 60000
    x, bias = g.input("x", values.astype("f2")), g.input("bias", np.full(44, 9000, "f2"))
    total = x + bias
    total *= x[..., :1]
    g.output("out", total / x), g.output("wide", kernels.cast(g, bias - x, "f4"))
    assert_forms_agree(g)


def test_special_values():
    g = graph(1)
    x = g.input("x", np.float16([0.0, -0.0, np.inf, -np.inf, np.nan, 12]))
    results = {
        "exp": (kernels.exp(g, x), [1, 1, NAN, NAN, NAN, 65504]),
        "log": (kernels.log(g, x[:2]), [-65504, -65504]),
        "negative": (kernels.negative(g, x), [-0.0, 0, -np.inf, np.inf, NAN, -12]),
        "sign": (kernels.sign(g, x), [0, 0, 1, -1, 0, 1]),
        "maximum": (kernels.maximum(g, x, -0.0), [0, -0.0, np.inf, -0.0, NAN, 12]),
        "minimum": (kernels.minimum(g, 0, x), [0, -0.0, 0, -np.inf, NAN, 0]),
        "unclipped": (kernels.clip(g, x), [0, -0.0, np.inf, -np.inf, NAN, 12]),
        "filled": (kernels.fill(g, g.clone("y", x), -np.inf), [-np.inf] * 6),
    }
    for name, (tensor, _) in results.items():
        g.output(name, tensor)
    g.output("is_nan", kernels.is_nan(g, x))
    expected = {name: np.float16(values) for name, (_, values) in results.items()}
    assert_run(g.plan().run(), is_nan=np.arange(6) == 4, **expected)


@pytest.mark.parametrize("dtype", ["f2", "f4", "i4"])
def test_extremes_and_comparisons_broadcast(dtype):
    rng, g = np.random.default_rng(0), graph(3)
    a, b = (rng.integers(-3, 4, shape).astype(dtype) for shape in [(9, 5, 7), (5, 1)])
    x, y, two = g.input("x", a), g.input("y", b), g.input("two", np.full((1,) * 4, 2, dtype))
    cases = {}
    for name in ["maximum", "minimum", *COMPARISONS]:
        ours, numpys = getattr(kernels, name), getattr(np, name)
        cases[name] = ours(g, x, y), numpys(a, b)
        cases[f"number_{name}"] = ours(g, 1, x), numpys(1, a)
    cases["clip"] = kernels.clip(g, x, -1, two), np.clip(a, -1, 2)
    cases["floor"] = kernels.clip(g, x, low=two), np.maximum(a, 2)
    cases["crossed"] = kernels.clip(g, x, two, 1), np.ones_like(a)
    cases["operators"] = (x >= y) & ~(abs(x) <= 1) | (x < -2), (a >= b) & (abs(a) > 1) | (a < -2)
    check(g, **cases)


@pytest.mark.parametrize("dtype", ["f2", "f4"])
def test_powers(dtype):
    g, a = graph(2), np.array([0.25, 1, 4, 16], dtype)
    x, signed = g.input("x", a), g.input("signed", -a)
    cases = {f"to_{k}": (x**k, a**k) for k in (2, 1, -1, 0.5, -0.5, 0, 1.5)}
    cases["negative"] = signed**3, -(a**3)
    cases["tensors"] = (
        signed ** g.input("y", np.array([[-2], [3]], dtype)),
        np.array([a**-2, -(a**3)]),
    )
    cases["base"] = 2 ** x[1:3], np.array([2, 16], dtype)
    check(g, **cases)


def test_constant_exponents_are_cheap():
    def cycles(exponent):
        g = graph(1)
        g.output("out", g.input("x", np.ones(4800, "f2")) ** exponent)
        return g.plan().profile.total_cycles.item()

    assert 10 * max(map(cycles, (2, 1, -1, 0.5, -0.5))) < cycles(3)


@pytest.mark.parametrize("dtype", ["f2", "f4", "i4", "?"])
def test_where_broadcasts_all_three_and_keeps_every_bit(dtype):
    rng, g, dtype = np.random.default_rng(0), graph(3), np.dtype(dtype)
    a = rng.integers(2 if dtype.kind == "b" else 256, size=(40, 30 * dtype.itemsize), dtype="u1")
    a = a.view(dtype)
    mask = rng.random((2, 1, 30)) < 0.5
    x, condition = g.input("x", a), g.input("condition", mask)
    number = dtype.type(-np.inf if dtype.kind == "f" else 1)
    g.output("tensors", kernels.where(g, condition, x, x[:, :1]))
    g.output("number", kernels.where(g, condition[0], number, x))
    g.output("numbers", kernels.where(g, condition, number, 0, dtype=dtype))
    g.output("one_truth", kernels.where(g, condition[0, 0, 0], x, x[::-1]))
    assert_run(
        g.plan().run(),
        tensors=np.where(mask, a, a[:, :1]),
        number=np.where(mask[0], number, a),
        numbers=np.where(mask, number, dtype.type(0)),
        one_truth=np.where(mask[0, 0, 0], a, a[::-1]),
    )


def test_integer_arithmetic_is_exact():
    g, a, b = graph(2), np.int32([7, -7, 7, MOST, 2**24 + 1, 5]), np.int32([2, 2, -2, -1, 3, 0])
    x, y = g.input("x", a), g.input("y", b)
    counter = kernels.fill(g, g.clone("counter", x), 2**30 + 1)
    counter -= y
    check(
        g,
        sum=(x + y, a + b),
        product=(x * y, a * b),
        quotient=(x / y, np.int32([3, -3, -3, -MOST, 5592405, 0])),
        negative=(kernels.negative(g, x), -a),
        minus=(-x, -a),
        absolute=(abs(x), abs(a)),
        equal=(kernels.equal(g, x, 2**24), np.zeros(6, bool)),
        counter=(counter, 2**30 + 1 - b),
    )


def test_integers_wrap():
    g = graph(1)
    x = g.input("x", np.int32([MOST, LEAST]))
    g.output("next", x + 1), g.output("quotient", x / -1)
    assert_run(g.plan().run(), next=np.int32([LEAST, LEAST + 1]), quotient=np.int32([-MOST, LEAST]))


def test_truths():
    g, a = graph(2), np.array([True, False])
    x, y = g.input("x", a), g.input("y", a[:, None])
    names = "logical_and", "logical_or", "logical_xor", "equal", "not_equal"
    cases = {n: (getattr(kernels, n)(g, x, y), getattr(np, n)(a, a[:, None])) for n in names}
    filled = kernels.fill(g, g.tensor("filled", (37,), bool), True)
    check(g, **cases, number=(True & x, a), filled=(filled, np.ones(37, bool)))


@pytest.mark.parametrize("source", ["f2", "f4", "i4", "u4", "i2", "u2", "i1", "u1", "?"])
def test_casts(source):
    values = np.array([0, 1, 2.75, 100, 127, -1, -2.75, 0.5])
    g, a = graph(2), (abs(values) if source[0] == "u" else values).astype(source)
    x = g.input("x", a)
    check(g, **{f"to_{k}": (kernels.cast(g, x, t), a.astype(t)) for k, t in enumerate("efi?")})


def test_casts_out_of_range():
    g = graph(1)
    g.output("whole", kernels.cast(g, g.input("x", np.float32([np.nan, 2**31, -np.inf])), "i4"))
    g.output("half", kernels.cast(g, g.input("n", np.int32([2049, -70000])), "f2"))
    run = g.plan().run()
    assert_run(run, whole=np.full(3, LEAST, "i4"), half=np.float16([2048, -65504]))
    assert run["profile/overflowed"].any()


def test_the_two_zeros_are_different_constants():
    g = graph(1)
    x = g.input("x", np.float32([-1]))
    g.map(x, 0)
    g.output("plus", kernels.maximum(g, x, 0.0)), g.output("minus", kernels.maximum(g, x, -0.0))
    assert_run(g.plan().run(), plus=np.float32([0]), minus=np.float32([-0.0]))


def test_replicas_share_a_mask():
    g = tfl.Graph(tfl.target(tiles=2, ipus=2), parallel="data")
    a, mask = np.arange(120, dtype="f4").reshape(4, 30), np.arange(30) % 3 == 0
    g.output("out", kernels.where(g, g.input("mask", mask), kernels.sqrt(g, g.input("x", a)), -1))
    run = g.plan().run()
    assert_run(run, out=np.where(mask, np.sqrt(a), np.float32(-1)))
    assert run["profile/link_bytes"].sum() == 0


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda g, x, n: kernels.exp(g, n), "exp needs float16 or float32"),
        (lambda g, x, n: n**2, "power needs float16 or float32"),
        (lambda g, x, n: x + n, "the same throughout"),
        (lambda g, x, n: n * 0.5, "int32 can hold exactly, not 0.5"),
        (lambda g, x, n: n + 2**31, "int32 can hold exactly"),
        (lambda g, x, n: operator.invert(x), "logical_not needs bool"),
        (lambda g, x, n: kernels.gelu(g, x, "erf"), "approximate must be tanh or none"),
        (lambda g, x, n: kernels.clip(g, x, x), "low must be a number or a tensor of one"),
        (lambda g, x, n: kernels.where(g, x, x, x), "must be a tensor of bool"),
        (lambda g, x, n: kernels.where(g, x > 0, 1, 0), "needs a dtype"),
        (lambda g, x, n: kernels.where(g, x > 0, x, 0, dtype="f4"), "cannot give f4"),
        (lambda g, x, n: kernels.where(g, x[:2] > 0, 0, x), "broadcast together"),
        (lambda g, x, n: kernels.fill(g, n, x[0]), "cast it first"),
        (lambda g, x, n: kernels.cast(g, x, "u1"), "dtype must be float16 or"),
    ],
)
def test_mistakes(mistake, message):
    g = graph(1)
    with pytest.raises(tfl.TileflowError, match=message):
        mistake(g, g.input("x", np.ones(3, "f2")), g.input("n", np.ones(3, "i4")))
