"""A section of a source file: its instructions and data, at offsets from its start."""

from dataclasses import dataclass, field
from typing import NamedTuple

from tileflow.asm import machine
from tileflow.asm.expressions import Value
from tileflow.asm.operands import Operand, Register
from tileflow.asm.sources import Statement, Where

MAIN_HALF, AUXILIARY_HALF = 0, 1


class Instruction(NamedTuple):
    mnemonic: str
    operands: list[Operand]
    statement: Statement
    is_supervisor: bool
    half: int | None = None  # which half of a bundle it is, if it is in one

    @property
    def registers(self) -> list[Register]:
        return [each for each in self.operands if isinstance(each, Register)]

    @property
    def is_auxiliary(self) -> bool:
        """The auxiliary pipeline runs the instructions that name only its own registers."""
        registers = self.registers
        if not registers:
            return self.mnemonic == "fnop"
        return all(register.first >= machine.AUX for register in registers)


class Datum(NamedTuple):
    """An integer whose value may not be known until the program is linked."""

    size: int
    value: Value
    where: Where


@dataclass(eq=False)
class Section:
    is_code: bool
    is_loaded: bool  # notes for a linker or a debugger take no memory on the tile
    address: int  # until it is linked, far from any other, so that differences within it are right
    alignment: int = 4
    size: int = 0
    # The contents, by offset. The bytes that none of them covers are zeros.
    instructions: dict[int, Instruction] = field(default_factory=dict)
    data: dict[int, Datum] = field(default_factory=dict)
    literals: dict[int, bytes] = field(default_factory=dict)

    def add_instruction(self, instruction: Instruction) -> None:
        if not self.is_code or self.size % 4:
            raise ValueError(
                "an instruction must be in a section of code, at a multiple of 4 bytes"
            )
        self.instructions[self.size] = instruction
        self.size += 4

    def add_datum(self, datum: Datum) -> None:
        self.data[self.size] = datum
        self.size += datum.size

    def add_bytes(self, content: bytes) -> None:
        if any(content):
            self.literals[self.size] = content
        self.size += len(content)
