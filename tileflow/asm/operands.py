"""Operands as they are written, and their match with the forms that an instruction takes.

A form lists its operands, each with `|` between its alternatives:

    m, a         a register of the main or the auxiliary file; M and A are pairs, and Q a quad
    h1 to h8     auxiliary registers that hold so many halves; f1, f2 and f4 hold floats
    u12, s16     an unsigned or signed immediate of so many bits; i16 is either, and t12 the top 12
    label        an address, or any other 20 bits

`=` marks the result, and `*` a source that may be broadcast. `+=`, `++` and `@` are as written.
As a source, Q or h8 is two pairs. `m?` is zero if it is left out. A bare number is not written: it
is a constant for the definition.
"""

import re
from typing import NamedTuple

from tileflow.asm.expressions import Value, linked_value
from tileflow.asm.machine import AUX, HALVES, LOWER, SINGLES, UPPER, ZERO

_ALIASES = {"bp": "m8", "fp": "m9", "lr": "m10", "sp": "m11", "mworker_base": "m12"}
_ALIASES |= {"mvertex_base": "m13", "mzero": "m15", "azero": "a15", "azeros": "a14:15"}
# Pairs and quads can also be named by their number. Number 15 reads as zeros.
_ALIASES |= {f"ap{k}": f"a{2 * k}:{2 * k + 1}" for k in range(7)} | {"ap15": "a14:15"}
_ALIASES |= {f"aq{k}": f"a{4 * k}:{4 * k + 3}" for k in range(3)} | {"aq15": "a12:15"}
_REGISTER = re.compile(r"([ma])(\d{1,2})(?::(\d{1,2}))?(?::(b[lu]?))?(\+=|\+\+|@)?")
_KIND = re.compile(r"=?([a-zA-Z]+)(\d*)(\*?)(\+=|\+\+|@|)\??")
_FILES = {"m": (0, 1), "M": (0, 2), "a": (AUX, 1), "A": (AUX, 2), "Q": (AUX, 4)}


class Register(NamedTuple):
    first: int  # the auxiliary file follows the main one
    words: int
    broadcast: str
    update: str


Operand = Register | Value


class Slot(NamedTuple):
    """An operand for the simulator: the sum of two registers' 64 bits and a constant."""

    low: int = ZERO
    high: int = ZERO
    constant: int = 0
    format: int = 0
    lanes: int = 0


def operand(text: str) -> Register | None:
    if not (name := re.fullmatch(r"\$(\w+)(.*)", "".join(text.lower().split()))):
        return None
    if not (match := _REGISTER.fullmatch(_ALIASES.get(name[1], name[1]) + name[2])):
        return None
    first, last = int(match[2]), int(match[3] or match[2])
    if last > 15 or (words := last - first + 1) not in (1, 2, 4) or first % words:
        raise ValueError(f"there is no register {text.strip()}: pairs and quads are aligned")
    return Register(AUX * (match[1] == "a") + first, words, match[4] or "", match[5] or "")


def match(form: str, given: list[Operand], externals: set[str] | None) -> list[Slot] | None:
    """The result's slot and the sources'. With `externals`, labels need not be defined."""
    kinds, operands = form.split(), iter(given)
    written = [kind for kind in kinds if not kind.isdigit()]
    omits = len(given) < len(written)
    if len(given) != len(written) - omits * form.count("?"):
        return None
    slots = [] if form.startswith("=") else [Slot()]
    for kind in kinds:
        if kind.isdigit() or (omits and kind.endswith("?")):
            slots.append(Slot(constant=int(kind) if kind.isdigit() else 0))
            continue
        actual = next(operands)
        options = (_slots(option, actual, externals) for option in kind.split("|"))
        if not (found := next(filter(None, options), None)):
            return None
        slots += found[:1] if kind.startswith("=") else found
    return slots


def _slots(kind: str, actual: Operand, externals: set[str] | None) -> list[Slot] | None:
    parts = _KIND.fullmatch(kind)
    assert parts is not None
    letter, number = parts[1], int(parts[2] or 0)
    if not isinstance(actual, Register):
        is_immediate = letter in ("u", "s", "i", "t", "label")
        return _immediate(letter, number or 20, actual, externals) if is_immediate else None
    layout = {"h": HALVES, "f": SINGLES}.get(letter, 0)
    file, words = _FILES.get(letter, (-1, 0))
    if layout:
        file, words = AUX, -(-number // 2) if layout == HALVES else number
    if actual.first // AUX * AUX != file or actual.update != parts[4]:
        return None
    if actual.broadcast:
        if not parts[3] or actual.words > 1 or (actual.broadcast, layout) == ("bu", SINGLES):
            return None
        if layout == HALVES:  # PopLibs writes :B and :BL for one another
            layout = UPPER if actual.broadcast == "bu" else LOWER
        return [Slot(actual.first, actual.first if words > 1 else ZERO, 0, layout, number)]
    if actual.words != words:
        return None
    firsts = range(actual.first, actual.first + words, 4 if layout == SINGLES else 2)
    return [Slot(k, k + 1 if words > 1 else ZERO, 0, layout, number // len(firsts)) for k in firsts]


def _immediate(
    letter: str, bits: int, actual: Value, externals: set[str] | None
) -> list[Slot] | None:
    value = linked_value(actual, externals if letter == "label" else None)
    word = value % 2**32
    signed = word - (word >> 31 << 32)
    fits = {"s": -(2**bits) <= 2 * signed < 2**bits, "t": not word & 0xFFFFF}
    fits["i"] = fits["s"] or word < 2**bits
    is_legal = -(2**31) <= value < 2**32 and fits.get(letter, word < 2**bits)
    return [Slot(constant=word)] if is_legal else None
