"""Floating-point instructions, lane by lane: their bits and their flags.

Expected values are worked out by hand from the Tile Vertex ISA 1.2.3, or by the rules for one lane
below, which use float64 and none of tileflow. Operands are arrays of bits, since NumPy's
conversions would make signalling NaNs quiet.
"""

import itertools
import operator
import re
from dataclasses import dataclass
from functools import cache

import numpy as np
import pytest

from tileflow import asm

INVALID, DIVIDED, OVERFLOWED = 1, 2, 4  # in $FP_STS
INF = np.inf
NAN, QUIET, SIGNALLING = "the tile's own NaN", "another quiet NaN", "a signalling NaN"


@dataclass(frozen=True, eq=False)
class Format:
    real: str
    word: str
    nans: dict
    edges: list  # magnitudes at which something changes

    def bits(self, *values):
        def word(value):
            return self.nans.get(value) or np.array(value, self.real).view(self.word)

        return np.array([word(value) for value in values], self.word)

    @property
    def specials(self):
        positive = self.bits(0, 0.5, 1, 2.5, 3, 20, 100, INF, QUIET, SIGNALLING, *self.edges)
        return np.concatenate([positive, positive ^ self.bits(-0.0)])

    def value(self, word):
        """In float64. A denormal float32 counts as zero."""
        value = np.float64(word.view(self.real))
        return np.copysign(0.0, value) if abs(value) < 2.0**-126 else value

    def signals(self, word):
        quiet_bit = 1 << np.finfo(self.real).nmant - 1
        return np.isnan(word.view(self.real)) and not word & quiet_bit


HALF = Format("f2", "u2", {NAN: 0x7ECE, QUIET: 0xFE01, SIGNALLING: 0x7D01}, [2**-24, 16, 65504])
SINGLE = Format(
    "f4",
    "u4",
    {NAN: 0x7FD9C07E, QUIET: 0xFFC00001, SIGNALLING: 0x7FA00001},
    [1e-40, 2.0**-126, 65519, 65520, 3e38],
)
h, f = HALF.bits, SINGLE.bits

# Each case has $a0:1, $a2:3 and $TAS. It leaves $a4:5, $FP_STS and the even accumulators.
PROGRAM = """
.supervisor
load_weights: put $CCCSLOAD, $m0
.set k, 0; .rept 64; ld64putcs k; .set k, k + 1; .endr
br $lr
.worker
go: ld32 $m0, $mvertex_base, 0; ld32 $m1, $mvertex_base, 1; ld32 $m2, $mvertex_base, 2
1: setzi $a6, 15; uput $FP_CLR, $a6
ld64step $a0:1, $mzero, $m0+=, 1; ld64step $a2:3, $mzero, $m0+=, 1
ld64step $a4:5, $mzero, $m0+=, 1; uput $TAS, $a4; mov $a4:5, $azeros
SOURCE
st64step $a4:5, $mzero, $m1+=, 1; uget $a4, $FP_STS; st64step $a4:5, $mzero, $m1+=, 1
.irp phase, 0, 1, 1, 1; f16v4stacc $a4:5, \\phase; st64step $a4:5, $mzero, $m1+=, 1; .endr
brnzdec $m2, 1b
exitz $mzero
"""
CLEAR_FLAGS = "setzi $a6, 7; uput $FP_CLR, $a6"


@dataclass(frozen=True)
class Outcome:
    """Each has a row for each case."""

    result: np.ndarray  # the bytes of $a4:5
    flags: np.ndarray
    accumulators: np.ndarray  # the bits of the first set's eight even ones


@pytest.fixture
def run(tmp_path):
    @cache
    def assemble(source):
        path = tmp_path / "k.S"
        header = '#include "poplar/TileConstants.hpp"'
        path.write_text(header + PROGRAM.replace("SOURCE", source), "utf-8")
        return asm.assemble(path)

    def run(source, x=(), y=(), tas=(), weights=None, **settings):
        """Each operand is the bits of its lanes, with a row for each case, or one row for all."""
        tile = asm.Tile(assemble(source), **settings)
        if weights is not None:
            tile.launch("load_weights", weights.tobytes().ljust(512, b"\0"))

        operands = [np.ascontiguousarray(np.atleast_2d(k)).view("u1") for k in (x, y, tas)]
        cases = np.zeros((max(map(len, operands)), 3, 8), "u1")
        for k, operand in enumerate(operands):
            cases[:, k, : operand.shape[1]] = operand
        out = tile.put(np.zeros((len(cases), 12), "u4"))
        tile.launch("go", [cases, out, len(cases) - 1], workers=1)
        words = tile.get(out, "u4", (len(cases), 12))
        return Outcome(words[:, :2].copy().view("u1"), words[:, 2], words[:, 4:])

    return run


def assert_lanes(actual, expected):
    """The first lanes of the one case have these bits."""
    lanes = actual[0].view(expected.dtype)[: len(expected)]
    assert [*map(hex, lanes)] == [*map(hex, expected)]


# Cases worked by hand.


@pytest.mark.parametrize(
    ("source", "x", "y", "result", "flags"),
    [
        ("f16v4clamp $a4:5, $a0:1, $a2", h(-0.0, 7, -INF, QUIET), h(0, 6), h(0, 6, 0, NAN), 0),
        ("f32clamp $a4, $a0, $a2:3", f(-0.0), f(0, 6), f(0), 0),
        ("f32v2clamp $a4:5, $a0:1, $a2:3", f(0, -0.0), f(-0.0, -0.0), f(0, -0.0), 0),
        ("f16v2clamp $a4, $a0, $a2", h(1, 5), h(4, 2), h(4, 2), 0),  # the limits are crossed
        ("f16v2clamp $a4, $a0, $a2", h(1, 5), h(0, SIGNALLING), h(NAN, NAN), INVALID),
        ("f16v4max $a4:5, $a0:1, $a2:3", h(SIGNALLING, QUIET, 2, 5), h(4, 4, 4, 4),
         h(NAN, 4, 4, 5), INVALID),
        ("f16v4min $a4:5, $a0:1, $a2:3", h(1, 0, QUIET, -INF), h(SIGNALLING, -0.0, QUIET, 4),
         h(NAN, -0.0, NAN, -INF), INVALID),
        ("f32v2max $a4:5, $a0:1, $a2:3", f(SIGNALLING, 1), f(4, 4), f(NAN, 4), INVALID),
        ("f16v4maxc $a4, $a0:1", h(1, SIGNALLING, QUIET, -3), (), h(NAN, -3), INVALID),
        ("f16v2maxc $a4, $a0", h(-2, -1), (), h(-1, 0), 0),
        ("f16v4sum $a4:5, $a0:1", h(65504, 65504, INF, 1), (), f(131008, NAN), INVALID),
        ("f16v2sum $a4, $a0", h(-0.0, -0.0, INF, 1), (), f(-0.0, 0), 0),
        ("f32v2mul $a4:5, $a0:1, $a2:3", f(QUIET, INF), f(1, 0), f(NAN, NAN), INVALID),
        ("f32v2mul $a4:5, $a0:1, $a2:3", f(INF, 3e38), f(1, 3e38), f(INF, INF), OVERFLOWED),
        ("f32v2mul $a4:5, $a0:B, $a2:3", f(INF, 0), f(1, -1), f(INF, -INF), 0),
        ("f16v2add $a4, $a0:BU, $a2", h(SIGNALLING, 1), h(1, 2), h(2, 3), 0),
        ("f16v2ln $a4, $a0", h(QUIET, -1), (), h(NAN, NAN), INVALID),
        ("f16v2log2 $a4, $a0", h(0, 8), (), h(-65504, 3), DIVIDED),
        ("f32tof16 $a4, $a0", f(-INF), (), h(NAN, NAN), INVALID),
        ("f32v4tof16 $a4:5, $a0:3", f(INF, 65520), f(QUIET, 65519), h(NAN, 65504, NAN, 65504),
         INVALID | OVERFLOWED),
        ("f32toi32 $a4, $a0; f32toi32 $a5, $a1", f(-(2**31), -2.5), (), np.int32([-(2**31), -2]),
         0),
        ("f32toi32 $a4, $a0", f(2**31), (), np.int32([-(2**31)]), INVALID),
        ("f32toui32 $a4, $a0; f32toui32 $a5, $a1", f(-0.5, 2**32 - 256), (),
         np.uint32([0, 2**32 - 256]), 0),
        ("f32toui32 $a4, $a0", f(-0.75), (), np.uint32([0]), INVALID),
        ("f32toui32 $a4, $a0", f(QUIET), (), np.uint32([0]), INVALID),
        ("f32fromi32 $a4, $a0; f32fromui32 $a5, $a0", np.int32([-1]), (), f(-1, 2**32), 0),
        ("f16v4sufromui $a4:5, $a0:1", np.uint16([0, 32767, 32768, 65535]), (),
         h(-0.5, -(2**-17), 2**-17, 0.5), 0),
        ("f32v2sufromui $a4:5, $a0:1", np.uint32([0, 2**31]), (), f(-0.5, 2**-33), 0),
    ],
)  # fmt: skip
def test_results_by_hand(run, source, x, y, result, flags):
    outcome = run(source, x, y)
    assert_lanes(outcome.result, result)
    assert outcome.flags == flags


@pytest.mark.parametrize(
    ("source", "x", "y", "tas", "accumulators", "flags"),
    [
        ("f32mac $a0, $a2", f(INF), f(1e-40), (), f(NAN, 0), INVALID),
        ("f32v2mac $a0:1, $a2:3", f(QUIET, 0), f(1, INF), (), f(NAN, NAN), INVALID),
        ("f32mac $a0, $a2; f32mac $a1, $a2", f(INF, -INF), f(1), (), f(NAN), 0),
        ("f32v2mac $a0:1, $a2:3", f(3e38, 1e-20), f(2, 1e-20), (), f(INF, 0), 0),
        ("f32v2aop $a0:1, $a2:3, 0", f(2, INF), f(0, 3), (), f(0, NAN, 6, INF), INVALID),
        ("f32v2aop $a0:1, $a2:3, 0", f(0, INF), f(2, 3), (), f(0, INF, 0, INF), 0),
        ("f32v2axpy $a4:5, $a0:1, $a2:3", f(0, 1), f(QUIET, 1), f(INF), f(NAN, INF), INVALID),
        ("f32v2axpy $a4:5, $a0:1, $a2:3", f(1, 1), f(-INF, 1), f(INF), f(NAN, INF, 0), 0),
        ("f32v2axpy $a4:5, $a0:1, $a2:3", f(1, 1), f(1, 1), f(SIGNALLING), f(NAN, NAN), INVALID),
        ("f16v4mix $a4:5, $a0:1, $a2:3", h(1), h(1), h(1, INF), f(NAN, NAN, NAN, NAN), INVALID),
        ("f16v4mix $a4:5, $a0:1, $a2:3", h(1), h(1), h(SIGNALLING, 1), f(NAN), INVALID),
        ("f16v4mix $a4:5, $a0:1, $a2:3", h(1), h(1), h(QUIET, 1), f(NAN), 0),
        ("f16v4cmac $a0:1, $a2:3", h(INF, 1, 2, 3), h(1, 1, 4, 5), (), f(NAN, 23), INVALID),
        ("f16v2cmac $a0, $a2", h(2, 3, INF), h(4, 5, 1), (), f(23, 0), 0),
        ("f32v4acc $a0:3; f32v4absacc $a0:3", f(-1, -INF), f(QUIET, 2), (), f(2, INF, NAN, 4), 0),
        ("f32v4sqacc $a0:3", f(-3, 3e38), f(-INF, 1e-20), (), f(9, INF, INF, 0), 0),
        ("f16v8acc $a0:3", h(1, 2, 3, 4), h(5, 6, 7, INF), (), f(*range(1, 8), NAN), INVALID),
        ("f16v2gina $a4, $a0, 0", h(QUIET, INF), (), (), f(*[0] * 6, NAN, NAN), INVALID),
        ("f32v2gina $a4:5, $a0:1, 0", f(QUIET, -1e-40), (), (), f(*[0] * 6, NAN, -0.0), 0),
    ],
)  # fmt: skip
def test_accumulators_by_hand(run, source, x, y, tas, accumulators, flags):
    outcome = run(source, x, y, tas)
    assert_lanes(outcome.accumulators, accumulators)
    assert outcome.flags == flags


@pytest.mark.parametrize(
    ("read", "result", "flags"),
    [
        ("f32v2gina $a4:5, $a2:3, 0", f(INF, NAN), OVERFLOWED),
        ("f32v2axpy $a4:5, $a2:3, $a2:3", f(INF, NAN), INVALID | OVERFLOWED),  # $TAS is zero
        ("f32sisoslic $a4:5, $azero, $a2:3, TSLIC_F32_1x4_W0_P0", f(INF, NAN), OVERFLOWED),
        ("f16v4sisoamp $a4:5, $azeros, $a2:3, TAMP_F16V4_E4_P0", f(INF, NAN), OVERFLOWED),
        ("f16v4sihoamp $a4, $azeros, $a2:3, TAMP_F16V4_E4_P0", h(NAN, NAN), INVALID | OVERFLOWED),
        ("f16v4gacc $a4:5", h(NAN, NAN, 0, 0), INVALID | OVERFLOWED),
    ],
)
def test_reading_an_infinite_accumulator_is_an_overflow_whatever_comes_in(run, read, result, flags):
    outcome = run(f"f32v2mac $a0:1, $a0:1; {read}", f(3e38, QUIET), f(INF, 1))
    assert_lanes(outcome.result, result)
    assert outcome.flags == flags


def test_accumulators_that_are_not_read_raise_nothing(run):
    assert run("f32v4acc $a0:3; f16v2gina $a4, $azero, 0", f(1, 2), f(INF, 1e6)).flags == 0


def test_an_exception_in_any_lane_can_be_fatal(run):
    source = f"setzi $a6, {INVALID}; uput $FP_CTL, $a6; f32v2mul $a4:5, $a0:1, $a2:3"
    with pytest.raises(asm.Fault, match="floating-point exception"):
        run(source, f(QUIET, INF), f(1, 0))


@pytest.mark.parametrize(("source", "bits"), [("f16v2grand $a4", h), ("f32v2grand $a4:5", f)])
def test_a_nearly_normal_number_is_the_sum_of_twelve_fields(run, source, bits):
    words = 0x46F88BDD94E33330, 0xE53244053136CDC3  # the first draw from this seed
    sums = [sum(word >> 5 * k & 31 for k in range(12)) for word in words]
    outcome = run(f"uput $PRNG_SEED, $a0; {source}", np.uint32([0x12345678]))
    assert_lanes(outcome.result, bits(*((total - 186) / 32 for total in sums)))


# AMP and SLIC. A unit has 32 bytes of weights, and a set has eight units.


def weights_with(value, unit, place):
    """Ones, but for one weight."""
    ones = (h if value.itemsize == 2 else f)(1)
    weights = np.tile(ones, (16, 32 // value.itemsize))
    weights[unit, place] = value[0]
    return weights


HALF_UNITS = {
    "f16v4sisoamp $a4:5, $a0:1, $a2:3": 8, "f16v4sisoslic $a4:5, $a0:1, $a2:3": 8,
    "f16v4sihoamp $a4, $a0:1, $a2:3": 8, "f16v4sihoslic $a4, $a0:1, $a2:3": 8,
    "f16v4hihoamp $a4, $a0:1, $a2": 8, "f16v4hihoslic $a4, $a0:1, $a2": 8,
    "f16v4hihov4amp $a4:5, $a0:1, $a2:3": 16, "f16v4hihov4slic $a4:5, $a0:1, $a2:3": 16,
}  # fmt: skip


@pytest.mark.parametrize(("source", "units"), HALF_UNITS.items())
def test_half_weights_signal_only_when_they_are_used(run, source, units):
    mode = "TAMP_F16V4_E2_P1" if "amp" in source else "TSLIC_F16V4_1x3_W1"

    def flags(value, unit, place):
        weights = weights_with(h(value), unit, place)
        return run(f"{source}, {mode}", h(1, 1, 1, 1), weights=weights).flags

    assert flags(INF, unit=3, place=7) == flags(SIGNALLING, unit=0, place=4) == INVALID
    assert flags(QUIET, unit=3, place=7) == 0
    assert flags(INF, unit=3, place=3) == 0  # another phase's
    assert flags(INF, unit=6, place=7) == 0  # an idle engine's
    assert flags(INF, unit=8, place=7) == INVALID * (units > 8)


@pytest.mark.parametrize("name", ["f32sisoamp", "f32sisoslic", "f32sisov2amp", "f32sisov2slic"])
def test_float_weights_signal_only_when_they_are_used(run, name):
    mode = "TAMP_F32_E2_P1" if "amp" in name else "TSLIC_F32_1x3_W0_P1"

    def flags(x, value, unit, place, tas=1):
        weights = weights_with(f(value), unit, place)
        return run(f"{name} $a4:5, $a0, $a2:3, {mode}", f(x), tas=f(tas), weights=weights).flags

    assert flags(0, INF, unit=3, place=1) == flags(INF, 1e-40, unit=3, place=1) == INVALID
    assert flags(1, SIGNALLING, unit=3, place=1) == INVALID
    assert flags(1, INF, unit=3, place=1) == flags(0, QUIET, unit=3, place=1) == 0
    assert flags(INF, 0, unit=3, place=0) == flags(1, SIGNALLING, unit=3, place=0) == 0
    assert flags(0, INF, unit=6, place=1) == 0  # an idle engine's
    # The second set is a phase behind, and its input is in $TAS.
    second_set = INVALID * ("v2" in name)
    assert flags(1, 0, unit=8, place=0, tas=INF) == second_set
    assert flags(1, 1, unit=8, place=0, tas=SIGNALLING) == second_set


@pytest.mark.parametrize(("name", "sets"), [("f32sisoamp", 1), ("f32sisov2amp", 2)])
def test_float_amp_multiplies_by_the_weights(run, name, sets):
    """Eight inputs go in during one pass. In the next, the sets take turns to give a pair."""
    weights = np.random.default_rng(0).integers(-9, 9, (16, 8)).astype("f4")
    expected = (weights @ np.arange(1, 9)).reshape(2, 4, 2)  # [set, engine, unit]
    step = f"setzi $a0, {{}}; f32fromi32 $a0, $a0; {name} $a4:5, $a0, $azeros, TAMP_F32_E4_P{{}}"
    steps = [step.format(k + 1, k % 8) for k in range(16)]
    for engine, which in itertools.product(range(4), range(sets)):
        source = "\n".join(steps[: 9 + 2 * engine + which])
        assert_lanes(run(source, weights=weights).result, f(*expected[which, engine]))


def test_the_delayed_input_keeps_its_bits(run):
    source = "f32sisov2amp $azeros, $a0, $azeros, TAMP_F32_E4_P0; uget $a4, $TAS"
    assert_lanes(run(source, f(SIGNALLING)).result, f(SIGNALLING))


@pytest.mark.parametrize(
    ("source", "sums"),
    [
        ("f16v4hihoamp $a4, $azeros, $a2", h(QUIET, 2)),
        ("f16v4sihoamp $a4, $azeros, $a2:3", f(QUIET, 2)),
    ],
)
def test_a_partial_sum_that_is_nan_loses_its_payload(run, source, sums):
    outcome = run(f"{source}, TAMP_F16V4_E1_P1; f16v4stacc $a4:5, 1", y=sums)
    assert_lanes(outcome.result, f(NAN, 2))


# The rules for one lane. They take float64s, and give an exact result.


def with_zeros_in_order(value):
    return value, np.copysign(1, value)


def larger(*values):
    return max((v for v in values if not np.isnan(v)), key=with_zeros_in_order, default=np.nan)


ARITHMETIC = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "absadd": lambda a, b: abs(a) + abs(b),
    "div": operator.truediv,
}
FUNCTIONS = {
    "ln": np.log,
    "log2": np.log2,
    "exp": np.exp,
    "exp2": np.exp2,
    "tanh": np.tanh,
    "sigm": lambda a: 1 / (1 + np.exp(-a)),
    "sqrt": np.sqrt,
    "oox": lambda a: 1 / a,
    "oorx": lambda a: 1 / np.sqrt(a),
    "tof16": lambda a: a,
}
SELECTIONS = {
    "max": larger,
    "min": lambda a, b: -larger(-a, -b),
    "absmax": lambda a, b: larger(abs(a), abs(b)),
    "tof32": lambda a: a,
}
COMPARISONS = {f"cmp{k}": getattr(operator, k) for k in ("eq", "ne", "lt", "le", "gt", "ge")}


def arithmetic_lane(rule, words, given, gives, nan_on_overflow):
    values = [given.value(word) for word in words]
    if any(map(given.signals, words)) or (gives is HALF and np.isinf(values).any()):
        return gives.nans[NAN], INVALID
    exact = rule(*values)
    if np.isnan(exact):
        return gives.nans[NAN], 0 if np.isnan(values).any() else INVALID
    rounded, flags = gives.bits(exact)[0], 0
    if np.isinf(gives.value(rounded)) and np.isfinite(values).all():
        flags = DIVIDED if values[-1] == 0 else OVERFLOWED
    if flags and gives is HALF:
        if nan_on_overflow:
            return gives.nans[NAN], flags | INVALID * (flags == OVERFLOWED)
        return h(np.copysign(65504, exact))[0], flags
    return gives.bits(gives.value(rounded))[0], flags


def selected_lane(rule, words, given, gives):
    if any(map(given.signals, words)):
        return gives.nans[NAN], INVALID
    value = rule(*map(given.value, words))
    return gives.bits(NAN if np.isnan(value) else value)[0], 0


def compared_lane(rule, words, given):
    values = [given.value(word) for word in words]
    return np.iinfo(given.word).max * bool(rule(*values)), INVALID * np.isnan(values).any()


@dataclass(frozen=True)
class LaneWise:
    """An instruction whose lanes are independent, by its mnemonic."""

    mnemonic: str

    @property
    def operation(self):
        return re.sub(r"^f\d\d(v\d)?", "", self.mnemonic)

    @property
    def lanes(self):
        return int(self.mnemonic[4]) if self.mnemonic[3] == "v" else 1

    @property
    def given(self):
        return HALF if self.mnemonic.startswith("f16") else SINGLE

    @property
    def gives(self):
        return {"tof16": HALF, "tof32": SINGLE}.get(self.operation, self.given)

    @property
    def arity(self):
        return 1 if self.operation in (*FUNCTIONS, "tof32") else 2

    @property
    def source(self):
        def registers(first, kind):
            is_pair = self.lanes * np.dtype(kind.word).itemsize > 4
            return f"$a{first}:{first + 1}" if is_pair else f"$a{first}"

        sources = [registers(2 * k, self.given) for k in range(self.arity)]
        return f"{self.mnemonic} {', '.join([registers(4, self.gives), *sources])}"

    def expected(self, words, nan_on_overflow):
        name = self.operation
        if name in COMPARISONS:
            return compared_lane(COMPARISONS[name], words, self.given)
        if name in SELECTIONS:
            return selected_lane(SELECTIONS[name], words, self.given, self.gives)
        rule = (ARITHMETIC | FUNCTIONS)[name]
        return arithmetic_lane(rule, words, self.given, self.gives, nan_on_overflow)


IN_EVERY_FORMAT = ["add", "sub", "mul", "absadd", "max", "min", "absmax", *COMPARISONS]
LANE_WISE = [
    *(k + name for k in ("f16v2", "f16v4", "f32", "f32v2") for name in IN_EVERY_FORMAT),
    *(f"f16v2{name}" for name in ("ln", "log2", "exp", "exp2", "tanh", "sigm", "tof32")),
    *(f"f32{name}" for name in ("div", *FUNCTIONS)),
    "f16tof32",
    "f32v2tof16",
]


@pytest.mark.parametrize("mnemonic", LANE_WISE)
def test_every_special_value_follows_the_rule_for_a_lane(run, mnemonic):
    each = LaneWise(mnemonic)
    cases = np.array([*itertools.product(each.given.specials, repeat=each.arity)])
    operands = np.repeat(cases.T[:, :, None], each.lanes, axis=2)
    can_saturate = each.gives is HALF and each.operation in ARITHMETIC | FUNCTIONS
    for overflow in ["saturate", "nan"] if can_saturate else ["saturate"]:
        outcome = run(each.source, *operands, overflow=overflow)
        results = outcome.result.view(each.gives.word)[:, : each.lanes]
        with np.errstate(all="ignore"):
            for words, lanes, flags in zip(cases, results.tolist(), outcome.flags, strict=True):
                word, raised = each.expected(words, overflow == "nan")
                assert (lanes, flags) == ([word] * each.lanes, raised), [*map(hex, words)]


@pytest.mark.parametrize(
    ("mode", "rule"),
    [
        *enumerate(
            [np.rint, np.ceil, np.floor, np.trunc, lambda a: np.trunc(a + np.copysign(0.5, a))]
        )
    ],
)
def test_rounding_to_whole_numbers(run, mode, rule):
    words = SINGLE.specials
    outcome = run(f"f32int $a4, $a0, {mode}", words[:, None])
    with np.errstate(all="ignore"):
        expected = [selected_lane(rule, [word], SINGLE, SINGLE) for word in words]
    assert [*zip(outcome.result.view("u4")[:, 0], outcome.flags, strict=True)] == expected


# A vector against its lanes, one at a time.


@dataclass(frozen=True)
class Vector:
    """Its sources are `$a0:1` and `$a2:3`, or one that fills both.

    A lane of the result takes `group` neighbouring lanes of each source.
    """

    source: str
    lanes: int
    given: Format
    gives: Format | None = None  # without one, the results are in the accumulators
    group: int = 1
    has_limits: bool = False  # its second source is the same pair for every lane


VECTORS = [
    *(Vector(k.source, k.lanes, k.given, k.gives) for k in map(LaneWise, LANE_WISE) if k.lanes > 1),
    Vector("f16v2clamp $a4, $a0, $a2", 2, HALF, HALF, has_limits=True),
    Vector("f16v4clamp $a4:5, $a0:1, $a2", 4, HALF, HALF, has_limits=True),
    Vector("f32v2clamp $a4:5, $a0:1, $a2:3", 2, SINGLE, SINGLE, has_limits=True),
    Vector("f16v4maxc $a4, $a0:1", 2, HALF, HALF, group=2),
    Vector("f16v4sum $a4:5, $a0:1", 2, HALF, SINGLE, group=2),
    Vector("f16v2sufromui $a4, $a0", 2, HALF, HALF),
    Vector("f16v4sufromui $a4:5, $a0:1", 4, HALF, HALF),
    Vector("f32v2sufromui $a4:5, $a0:1", 2, SINGLE, SINGLE),
    Vector("f32v4tof16 $a4:5, $a0:3", 4, SINGLE, HALF),
    *(Vector(f"f16v4{k} $a0:1; f16v4{k} $a2:3", 4, HALF) for k in ("acc", "absacc")),
    *(Vector(f"f16v8{k} $a0:3", 8, HALF) for k in ("acc", "absacc", "sqacc")),
    *(Vector(f"f32v4{k} $a0:3", 4, SINGLE) for k in ("acc", "absacc", "sqacc")),
    Vector("f16v4cmac $a0:1, $a2:3", 2, HALF, group=2),
    Vector("f32v2mac $a0:1, $a2:3", 2, SINGLE),
    Vector("f16v4mix $a4:5, $a0:1, $a2:3", 4, HALF),
    Vector("f32v2axpy $a4:5, $a0:1, $a2:3", 2, SINGLE),
    Vector(f"f32v4acc $a0:3; {CLEAR_FLAGS}; f16v4gacc $a4:5", 4, SINGLE, HALF),
    Vector(f"f32v2mac $a0:1, $a2:3; {CLEAR_FLAGS}; f16v2gina $a4, $azero, 0", 2, SINGLE, HALF),
    Vector(f"f32v2mac $a0:1, $a0:1; {CLEAR_FLAGS}; f32v2gina $a4:5, $a2:3, 0", 2, SINGLE, SINGLE),
]


@pytest.mark.parametrize(
    "each", VECTORS, ids=lambda each: "+".join(re.findall(r"f\d\d\w+", each.source))
)
def test_a_vector_gives_what_its_lanes_give_alone(run, each):
    """A lane is alone when it is repeated in all the others, since no filler is neutral."""
    rng, cases, word = np.random.default_rng(0), 4000, np.dtype(each.given.word)

    def draw(*shape):
        anything = rng.integers(0, 256**word.itemsize, shape, word)
        return np.where(rng.random(shape) < 0.8, rng.choice(each.given.specials, shape), anything)

    x, y = draw(2, cases, each.lanes, each.group)
    limits, tas = draw(cases, 2), draw(cases, 4 // word.itemsize)

    def outcome(lanes):
        first, second = (operand[:, lanes].reshape(cases, -1) for operand in (x, y))
        if first[0].nbytes > 8:
            first, second = np.hsplit(first, 2)
        done = run(each.source, first, limits if each.has_limits else second, tas)
        results = done.result.view(each.gives.word) if each.gives else done.accumulators
        return results[:, : each.lanes], done.flags

    results, flags = outcome([*range(each.lanes)])
    alone = [outcome([lane] * each.lanes) for lane in range(each.lanes)]
    np.testing.assert_array_equal(results.T, [lanes[:, 0] for lanes, _ in alone])
    np.testing.assert_array_equal(flags, np.bitwise_or.reduce([raised for _, raised in alone]))
