"""Instructions as rows of the simulator's table, and the rules for bundles and for `rpt`."""

from difflib import get_close_matches
from typing import Any

import numpy as np

from tileflow.asm import isa, machine
from tileflow.asm.isa.definitions import Form
from tileflow.asm.operands import Register, Slot, match
from tileflow.asm.sections import AUXILIARY_HALF, MAIN_HALF, Instruction
from tileflow.asm.sources import AssemblyError, Notes, Statement


def encode(
    each: Instruction, row: Any, generation: int, externals: set[str] | None, notes: Notes
) -> None:
    """Fill a row of `machine.INSTRUCTION`. Undefined labels go to `externals`, if it is a set."""
    row["words"] = 2 if each.half == MAIN_HALF else 1
    row["is_second"] = each.half == AUXILIARY_HALF
    row["assembled_for_supervisor"] = each.is_supervisor
    if each.mnemonic in isa.UNIMPLEMENTED:
        row["number"], row["is_aux"] = machine.REFUSED, row["is_second"]
        return
    form, slots = _matching_form(each, externals)
    if generation < form.generation:
        raise ValueError(f"the Mk{generation} has no {each.mnemonic}")
    if each.half is not None and each.is_auxiliary != row["is_second"]:
        raise ValueError("a bundle is { main instruction ; auxiliary instruction }, in that order")
    if any(x.broadcast for x in each.registers) and all(slot.lanes <= 1 for slot in slots):
        problem = f"{each.mnemonic} is scalar, so Graphcore's assembler refuses a broadcast"
        notes.add(each.statement.where, f"{problem}; it is ignored here")

    for name, value in form.traits.items():
        row[name] = value
    slots += [Slot()] * (machine.SLOTS - len(slots))
    for name, column in zip(Slot._fields, zip(*slots, strict=True), strict=True):
        row[name] = column
    _note_registers(each, form, row)


def _matching_form(each: Instruction, externals: set[str] | None) -> tuple[Form, list[Slot]]:
    if each.mnemonic not in isa.FORMS:
        close = get_close_matches(each.mnemonic, isa.FORMS, 1)
        hint = f". Did you mean {close[0]}?" if close else ""
        raise ValueError(f"{each.mnemonic} is no instruction and no macro{hint}")
    forms = isa.FORMS[each.mnemonic]
    for form in forms:
        if slots := match(form.operands, each.operands, externals):
            return form, slots
    values = ", ".join(str(x()) for x in each.operands if callable(x))
    spelt = "; ".join(f"{each.mnemonic} {form.spelt}" for form in forms)
    hint = f" (its immediates are {values})" if values else ""
    raise ValueError(f"'{each.statement.text}' has none of the forms {spelt}{hint}")


def _note_registers(each: Instruction, form: Form, row: Any) -> None:
    """Record which pipeline runs the instruction, and which registers it reads and writes."""
    registers = each.registers
    main = [x for x in registers if x.first < machine.AUX]
    row["is_aux"] = each.is_auxiliary
    row["workers_only"] |= each.is_auxiliary or len(main) < len(registers)
    has_result = form.operands.startswith("=")
    row["result_words"] = registers[0].words if has_result else 0
    results = registers[: form.results]
    if len(results) == 2 and _bits(results[:1]) & _bits(results[1:]):
        raise ValueError(f"{each.mnemonic} loads twice into one register")
    row["reads"] = _bits(main[has_result:])
    row["writes"] = _bits(results + [x for x in registers if x.update])


def _bits(registers: list[Register]) -> int:
    words = {x.first + k for x in registers for k in range(x.words)}
    return sum(1 << word for word in words) & machine.WRITABLE


def check_issues(code: np.ndarray, statements: dict[int, Statement], base: int) -> None:
    """The rules for bundles and for `rpt`, which would be faults on the chip."""

    def refuse(k: int, problem: str) -> None:
        raise AssemblyError.at(statements[k].where, problem)

    for k in np.flatnonzero(code["words"] == 2).tolist():
        if code["writes"][k] & code["writes"][k + 1]:
            refuse(k, "both halves of the bundle write one register")
    for k in np.flatnonzero(code["repeats"]).tolist():
        start, bundles = k + int(code["words"][k]), int(code["constant"][k, 2]) + 1
        body = code[start : start + 2 * bundles]
        if (base + 4 * start) % 8:
            refuse(k, "the body of a rpt must start at a multiple of 8 bytes; add or drop a nop")
        if np.count_nonzero(body["words"][::2] == 2) < bundles or body["is_control"].any():
            refuse(k, f"rpt needs {bundles} bundles after it, with no branch, exit, get or put")
