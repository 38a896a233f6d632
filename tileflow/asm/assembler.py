"""Link source files into a program that the simulator can run."""

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

import numpy as np

from tileflow import targets
from tileflow.asm import isa, linker, machine
from tileflow.asm.encoding import check_issues, encode
from tileflow.asm.expressions import Value, linked_value
from tileflow.asm.macros import located
from tileflow.asm.objects import ObjectFile
from tileflow.asm.preprocessor import preprocess
from tileflow.asm.sections import Section
from tileflow.asm.sources import Notes, Statement, Where
from tileflow.errors import TileflowError, unknown
from tileflow.parameters import Range, convert

Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]
_StackBytes = Annotated[int, Range(0, machine.MAX_STACK)]


@dataclass(frozen=True, repr=False)
class Program:
    """Code at the start of a tile's memory, and then its data, in memory elements of their own.

    `symbols`, `address`, `undefined` and `unimplemented` are for users, and the rest for `Tile`.
    """

    generation: int
    code: np.ndarray  # of `machine.INSTRUCTION`, for each word from the start of memory
    statements: dict[int, Statement]  # of those
    image: bytes  # the first content of memory; instructions have no encoding, and read as zeros
    symbols: dict[str, int]  # every global label, and every other that just one file has
    undefined: list[str]  # labels that other files would have to give
    unimplemented: list[str]  # mnemonics that the simulator refuses
    stacks: machine.Stacks = field(default_factory=machine.Stacks)

    def __repr__(self) -> str:
        return f"<Program for the Mk{self.generation}, with {4 * len(self.code):,} bytes of code>"

    def is_supervisor(self, address: int) -> bool:
        """Whether the instruction at an address was assembled for the supervisor."""
        k = (address - machine.MEMORY[self.generation][0]) // 4
        return bool(self.code["assembled_for_supervisor"][k : k + 1].any())

    def address(self, label: str) -> int:
        """Where a label is in a tile's memory."""
        if not isinstance(label, str) or label not in self.symbols:
            entries = [name for name in self.symbols if name.startswith("__runCodelet_")]
            raise unknown("label", label, entries or [*self.symbols][:40])
        return self.symbols[label]


def assemble(
    files: Paths,
    include: Paths = (),
    target: targets.TargetLike = "gc200",
    defines: Mapping[str, Any] | None = None,
    *,
    partial: bool = False,
    stack: int = machine.WORKER_STACK,
) -> Program:
    """Assemble and link. With `partial`, a label may be left for another file to define.

    `stack` is the bytes of stack that each worker has below its `$mworker_base`.
    """
    generation = targets.target(target).generation
    stack = convert("stack", stack, _StackBytes)
    paths, folders = _paths("files", files), _paths("include", include)
    for folder in folders:
        if not folder.is_dir():
            raise TileflowError(f"{folder} is not a folder to include from")
    macros = {"__ASSEMBLER__": 1, "__IPU__": 1, "__IPU_ARCH_VERSION__": generation}
    macros |= _checked_defines(defines)
    notes = Notes()
    try:
        objects = [ObjectFile(preprocess(path, folders, macros, notes), notes) for path in paths]
        return _linked(objects, generation, stack, partial, notes)
    finally:
        notes.warn(stacklevel=2)


def _paths(name: str, given: Any) -> list[Path]:
    is_list = isinstance(given, Iterable) and not isinstance(given, str | bytes)
    paths = list(given) if is_list else [given]
    if not all(isinstance(path, str | os.PathLike) for path in paths):
        raise TileflowError(f"{name} must be a path or a list of paths, not {given!r}")
    return [Path(path) for path in paths]


def _checked_defines(defines: Any) -> Mapping[str, Any]:
    if not isinstance(defines := defines or {}, Mapping):
        raise TileflowError(f"defines must be a dict of names and values, not {defines!r}")
    for name in defines:
        if not isinstance(name, str) or not re.fullmatch(r"\s*[A-Za-z_]\w*(\(.*\))?\s*", name):
            raise TileflowError(f"{name!r} is not a name that the preprocessor can define")
    return defines


def _linked(
    objects: list[ObjectFile], generation: int, stack: int, partial: bool, notes: Notes
) -> Program:
    sections = [each for file in objects for each in file.sections.values() if each.is_loaded]
    layout = linker.lay_out(sections, generation)
    exported = linker.link(objects, layout, machine.Stacks(worker=stack))

    code = np.zeros((layout.code_end - layout.base) // 4, machine.INSTRUCTION)
    image = bytearray(layout.end - layout.base)
    statements: dict[int, Statement] = {}
    mnemonics, undefined = set[str](), set[str]()
    externals = undefined if partial else None
    for section in sections:
        start = section.address - layout.base
        for offset, each in section.instructions.items():
            word = (start + offset) // 4
            with located(each.statement.where):
                encode(each, code[word], generation, externals, notes)
            statements[word] = each.statement
            mnemonics.add(each.mnemonic)
        image[start : start + section.size] = _contents(section, externals)
    check_issues(code, statements, layout.base)

    return Program(
        generation,
        code,
        statements,
        bytes(image),
        symbols=linker.addresses(objects, exported, layout.end),
        undefined=sorted(undefined),
        unimplemented=sorted(mnemonics & isa.UNIMPLEMENTED),
        stacks=machine.Stacks(
            worker=max(stack, _promised_stack(exported, linker.WORKER_STACK_LIMIT)),
            supervisor=max(
                machine.SUPERVISOR_STACK, _promised_stack(exported, linker.SUPERVISOR_STACK_LIMIT)
            ),
        ),
    )


def _promised_stack(exported: Mapping[str, Value], limit: str) -> int:
    """A file may set the limit that compiled code checks, and the stack must then be that deep."""
    with located(Where(limit, 0)):
        nbytes = exported[limit]() - 1
        if nbytes > machine.MAX_STACK:
            raise ValueError(f"a stack has at most {machine.MAX_STACK:,} bytes, not {nbytes:,}")
    return nbytes


def _contents(section: Section, externals: set[str] | None) -> bytearray:
    contents = bytearray(section.size)
    for offset, literal in section.literals.items():
        contents[offset : offset + len(literal)] = literal
    for offset, (size, value, where) in section.data.items():
        with located(where):
            number = linked_value(value, externals if size >= 4 else None)
            if not -(1 << 8 * size - 1) <= number < 1 << 8 * size:
                raise ValueError(f"{number} does not fit in {size} bytes")
        contents[offset : offset + size] = (number % 256**size).to_bytes(size, "little")
    return contents
