"""Give the sections of object files their addresses, and join their symbols."""

from collections import Counter
from typing import NamedTuple

from tileflow.asm import machine
from tileflow.asm.expressions import Value
from tileflow.asm.objects import ObjectFile
from tileflow.asm.sections import Section
from tileflow.asm.sources import AssemblyError

# Compiled functions compare their depth with one of the limits, and branch to the handler.
WORKER_STACK_LIMIT = "__worker_stack_max_growth_plus_one"
SUPERVISOR_STACK_LIMIT = "__supervisor_stack_max_growth_plus_one"
OVERFLOW_HANDLER = "_stackoverflow"


class Layout(NamedTuple):
    """The addresses at which the code starts, the code ends and the data ends."""

    base: int
    code_end: int
    end: int


def lay_out(sections: list[Section], generation: int) -> Layout:
    """Code comes first. Data starts in the first memory element that holds no code."""
    base, interleaved, top = machine.MEMORY[generation]
    code = [section for section in sections if section.is_code]
    data = [section for section in sections if not section.is_code]
    code_end = _place(code, base, interleaved, "code")
    end = _place(data, machine.after_code(code_end), top - machine.Stacks().nbytes, "data")
    return Layout(base, code_end, end)


def _place(sections: list[Section], address: int, limit: int, kind: str) -> int:
    for section in sections:
        section.address = address + -address % section.alignment
        address = section.address + section.size + -section.size % 4
    if address > limit:
        raise AssemblyError(
            f"the program's {kind} is {address - limit:,} bytes more than a tile has room for"
        )
    return address


def link(files: list[ObjectFile], layout: Layout, stacks: machine.Stacks) -> dict[str, Value]:
    """The global symbols, which every file can then use.

    A strong definition takes the place of any weak one, and the first weak one that of the later
    ones. Files that share a `.comm` variable get the largest. The symbols that Poplar's linker
    gives are there unless a file defines them.
    """
    weak: dict[str, Value] = {}
    weak_sizes: dict[str, int] = {}
    strong: dict[str, Value] = {}
    for symbols in (file.symbols for file in files):
        for name in sorted(symbols.exported & symbols.values.keys()):
            if name in symbols.weak:
                size = symbols.common_sizes.get(name, 0)
                if size > weak_sizes.get(name, -1):
                    weak[name], weak_sizes[name] = symbols.values[name], size
            elif name in strong and name in symbols.labels:
                raise AssemblyError.at(symbols.labels[name], f"another file defines {name} too")
            else:
                strong[name] = symbols.values[name]
    provided: dict[str, Value] = {
        WORKER_STACK_LIMIT: lambda: stacks.worker + 1,
        SUPERVISOR_STACK_LIMIT: lambda: stacks.supervisor + 1,
        OVERFLOW_HANDLER: lambda: layout.code_end + machine.OVERFLOW_OFFSET,
    }
    exported = provided | weak | strong
    for file in files:
        file.symbols.imported = exported
    return exported


def addresses(files: list[ObjectFile], exported: dict[str, Value], end: int) -> dict[str, int]:
    """Every global label, and every other that just one file has, if it is in the tile's memory."""
    tables = [file.symbols for file in files]
    definitions = Counter(name for table in tables for name in table.labels if "#" not in name)
    found = {
        name: table.values[name]()
        for table in tables
        for name in table.labels
        if definitions[name] == 1 or exported.get(name) is table.values[name]
    }
    return {name: address for name, address in found.items() if address <= end}
