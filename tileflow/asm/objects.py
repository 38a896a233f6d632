"""One source file as an object file: sections of instructions and data, and symbols."""

import re

from tileflow.asm import literals, machine
from tileflow.asm.expressions import Undefined, Value
from tileflow.asm.macros import Expander, first_word, located
from tileflow.asm.operands import Operand, operand
from tileflow.asm.sections import AUXILIARY_HALF, MAIN_HALF, Datum, Instruction, Section
from tileflow.asm.sources import LABEL, AssemblyError, Notes, Statement, Where
from tileflow.asm.symbols import Symbols

MAX_SIZE = 2**20  # bytes in all of a file's sections

_INTEGER_BYTES = {
    ".byte": 1, ".short": 2, ".half": 2, ".hword": 2, ".2byte": 2, ".int": 4, ".long": 4,
    ".word": 4, ".4byte": 4, ".quad": 8, ".8byte": 8,
}  # fmt: skip
_REAL_TYPES = {".float": "<f4", ".single": "<f4", ".double": "<f8"}
_STRING_ENDS = {".ascii": b"", ".asciz": b"\0", ".string": b"\0"}
_SECTION_CHANGES = {
    ".section", ".text", ".data", ".rodata", ".bss", ".pushsection", ".popsection", ".previous",
}  # fmt: skip
# Notes for linkers and debuggers make no code. Nor do the switches for the checks of Graphcore's
# assembler: what those would let through is a fault on the chip, so it stays an error here.
_IGNORED = re.compile(
    r"\.(type|size|extern|file|loc|ident|hidden|protected|internal|addrsig|addrsig_sym|cg_profile"
    r"|cfi_\w+|(allow|warn_on|error_on)_invalid_(bundles|operands|execution_mode|repeat))"
)
_NOT_LOADED = re.compile(r"\.(stack_size|debug_|llvm[._]|note\b|comment$)")
_ITEM = re.compile(r"((?:'.'|[^,])*+),")
_BUNDLE_FORM = "a bundle is { main instruction ; auxiliary instruction }"
_TOO_LARGE = "the program is larger than any tile's memory"


class ObjectFile:
    def __init__(self, statements: list[Statement], notes: Notes) -> None:
        self.sections: dict[str, Section] = {}
        self.symbols = Symbols(self._here, lambda problem: notes.add(self._where, problem))
        self._notes = notes
        self._section = self._previous = self._named_section(".text")
        self._pushed: list[tuple[Section, Section]] = []
        self._bundle: list[Instruction] = []
        self._bundle_start: Where | None = None  # of the bundle that is open
        self._locals: set[str] = set()
        self._is_supervisor = self._may_optimize = False
        self._size = 0
        self._where = statements[0].where if statements else Where("", 1)

        expander = Expander(self.symbols.evaluate, self.symbols.__contains__)
        for statement in expander.expand(statements):
            self._where = statement.where
            with located(statement.where):
                section, size_before = self._section, self._section.size
                self._take(statement)
                self._count(section.size - size_before)
        if self._bundle_start:
            raise AssemblyError.at(self._bundle_start, "this bundle is never closed")
        if self._may_optimize:
            self._align_sections_that_repeat()

    def _count(self, nbytes: int) -> None:
        self._size += nbytes
        if self._size > MAX_SIZE:
            raise ValueError(_TOO_LARGE)

    def _here(self) -> Value:
        section, offset = self._section, self._section.size
        return lambda: section.address + offset

    def _take(self, statement: Statement) -> None:
        text = statement.text
        word, rest = first_word(text)
        if text == "{":
            self._open_bundle()
        elif text == "}":
            self._close_bundle()
        elif label := LABEL.fullmatch(text):
            self.symbols.add_label(label[1], self._where)
        elif word and re.match("=[^=]", rest):
            self.symbols.equate(word, rest[1:])
        elif word.startswith("."):
            self._directive(word.lower(), rest)
        elif word.lower() == "ldconst":
            self._load_constant(self._operands(rest), statement)
        elif word:
            self._instruction(word.lower(), self._operands(rest), statement)
        else:
            raise ValueError(f"{text!r} is no label, directive or instruction")

    # Instructions and bundles

    def _operands(self, text: str) -> list[Operand]:
        return [operand(part) or self.symbols.parse(part) for part in _listed(text)]

    def _instruction(self, mnemonic: str, operands: list[Operand], statement: Statement) -> None:
        instruction = Instruction(mnemonic, operands, statement, self._is_supervisor)
        if self._bundle_start:
            self._bundle.append(instruction)
        else:
            self._section.add_instruction(instruction)

    def _load_constant(self, operands: list[Operand], statement: Statement) -> None:
        """One instruction, or two if any of the top 12 bits is set. An address has none of them."""
        if self._bundle_start:
            raise ValueError("ldconst may be two instructions, so it cannot be in a bundle")
        if len(operands) != 2:
            raise ValueError(f"expected 2 operands, not {len(operands)}")
        register, value = operands
        try:
            bits = value() % 2**32 if callable(value) else 0
        except Undefined:
            bits = 0
        if callable(value) and bits >> 20:  # A label in it has yet to get its address.
            self._instruction("setzi", [register, lambda: value() & 0xFFFFF], statement)
            self._instruction("or", [register, register, lambda: value() & ~0xFFFFF], statement)
        else:
            self._instruction("setzi", operands, statement)

    def _open_bundle(self) -> None:
        if self._bundle_start:
            raise ValueError(_BUNDLE_FORM)
        self._bundle_start, self._bundle = self._where, []

    def _close_bundle(self) -> None:
        """After `.allow_optimizations`, the halves are put in order, and a `rpt` loses an `fnop`
        that would misalign its body."""
        if not self._bundle_start or len(self._bundle) != 2:
            raise ValueError(_BUNDLE_FORM)
        self._bundle_start = None
        first, second = self._bundle
        if self._may_optimize and first.is_auxiliary and not second.is_auxiliary:
            first, second = second, first
        is_padded_repeat = (first.mnemonic, second.mnemonic) == ("rpt", "fnop")
        if self._may_optimize and is_padded_repeat and self._section.size % 8:
            self._section.add_instruction(first)
        else:
            self._section.add_instruction(first._replace(half=MAIN_HALF))
            self._section.add_instruction(second._replace(half=AUXILIARY_HALF))

    def _align_sections_that_repeat(self) -> None:
        for section in self.sections.values():
            if any(each.mnemonic == "rpt" for each in section.instructions.values()):
                section.alignment = max(section.alignment, 8)

    # Directives

    def _directive(self, name: str, rest: str) -> None:
        if name in (".equ", ".set", ".equiv"):
            symbol, _, expression = map(str.strip, rest.partition(","))
            if name == ".equiv" and symbol in self.symbols:
                raise ValueError(f"{symbol} is defined twice")
            self.symbols.equate(symbol, expression)
        elif name in (".globl", ".global", ".weak"):
            self.symbols.exported.update(_listed(rest))
            if name == ".weak":
                self.symbols.weak.update(_listed(rest))
        elif name == ".local":
            self._locals.update(_listed(rest))
        elif name in (".worker", ".supervisor"):
            self._is_supervisor = name == ".supervisor"
        elif name == ".allow_optimizations":
            self._may_optimize = True
        elif name in (".error", ".err"):
            raise ValueError(rest.strip('"') or name)
        elif name == ".warning":
            self._notes.add(self._where, rest.strip('"') or name)
        elif _IGNORED.fullmatch(name):
            pass
        elif self._bundle_start:
            raise ValueError(f"{name} cannot be in a bundle")
        elif name in _SECTION_CHANGES:
            self._change_section(name, rest)
        elif name in (".comm", ".lcomm"):
            self._reserve_variable(rest, is_local=name == ".lcomm")
        elif self._section.is_loaded:
            self._add_contents(name, rest)

    def _change_section(self, directive: str, rest: str) -> None:
        if directive == ".previous":
            self._section, self._previous = self._previous, self._section
        elif directive == ".popsection":
            if not self._pushed:
                raise ValueError(".popsection has no .pushsection")
            self._section, self._previous = self._pushed.pop()
        else:
            if directive == ".pushsection":
                self._pushed.append((self._section, self._previous))
            is_named = directive in (".section", ".pushsection")
            name, flags, *_ = [*(_listed(rest) if is_named else [directive]), "", ""]
            self._previous = self._section
            self._section = self._named_section(name.strip('"'), flags)

    def _named_section(self, name: str, flags: str = "") -> Section:
        if name not in self.sections:
            self.sections[name] = Section(
                is_code=name.startswith(".text") or "x" in flags,
                is_loaded="a" in flags or not _NOT_LOADED.match(name),
                address=(len(self.sections) + 1) << 32,
            )
        return self.sections[name]

    def _reserve_variable(self, rest: str, is_local: bool) -> None:
        """`.comm name, size, alignment` is zeroed memory, which files share unless it is local."""
        name, _, numbers = map(str.strip, rest.partition(","))
        size, alignment = self._numbers(numbers, None, 8)
        current, self._section = self._section, self._named_section(".bss")
        size_before = self._section.size
        self._align(alignment)
        self.symbols.add_label(name, self._where)
        self._fill(size, b"\0")
        if current is not self._section:  # The current section's growth is counted anyway.
            self._count(self._section.size - size_before)
        self._section = current
        if not is_local and name not in self._locals:
            self.symbols.exported.add(name)
            self.symbols.weak.add(name)
            self.symbols.common_sizes[name] = size

    def _add_contents(self, name: str, rest: str) -> None:
        if name in (".align", ".balign", ".p2align"):
            number, fill, most = self._numbers(rest, None, 0, machine.ELEMENT)
            self._align(1 << min(number, 20) if name == ".p2align" else number, fill, most)
        elif name in _INTEGER_BYTES:
            for text in _listed(rest):
                value = self.symbols.parse(text)
                self._section.add_datum(Datum(_INTEGER_BYTES[name], value, self._where))
        elif name in _REAL_TYPES:
            self._section.add_bytes(literals.reals(rest, _REAL_TYPES[name]))
        elif name in _STRING_ENDS:
            self._section.add_bytes(literals.strings(rest, _STRING_ENDS[name]))
        elif name in (".space", ".zero", ".skip"):
            count, fill = self._numbers(rest, None, 0)
            self._fill(count, bytes([fill % 256]))
        elif name == ".fill":
            count, size, item = self._numbers(rest, None, 1, 0)
            if not 1 <= size <= 8:
                raise ValueError(f"an item of .fill has 1 to 8 bytes, not {size}")
            self._fill(count, (item % 2**32).to_bytes(8, "little")[:size])
        else:
            hint = "; use #include" if name == ".include" else ""
            raise ValueError(f"unknown directive {name} {rest}".rstrip() + hint)

    def _numbers(self, text: str, *defaults: int | None) -> list[int]:
        """A directive's arguments. One whose default is None cannot be left out."""
        given = _listed(text)
        if len(given) > len(defaults):
            raise ValueError(f"expected at most {len(defaults)} numbers, not {text}")
        given += [""] * (len(defaults) - len(given))
        return [
            self.symbols.evaluate(each) if each or default is None else default
            for each, default in zip(given, defaults, strict=True)
        ]

    def _fill(self, count: int, item: bytes) -> None:
        if count * len(item) > MAX_SIZE:
            raise ValueError(_TOO_LARGE)
        self._section.add_bytes(item * count)

    def _align(self, alignment: int, fill: int = 0, most: int = machine.ELEMENT) -> None:
        """Code is padded with `nop`, which runs. Padding of over `most` bytes is left out."""
        if alignment.bit_count() != 1 or not 0 < alignment <= machine.ELEMENT:
            raise ValueError(
                f"an alignment is a power of two up to {machine.ELEMENT}, not {alignment}"
            )
        section = self._section
        section.alignment = max(section.alignment, alignment)
        padding = -section.size % alignment
        if 0 < most < padding:
            return
        nops = padding // 4 if section.is_code else 0
        self._fill(padding - 4 * nops, bytes([fill % 256]))
        for _ in range(nops):
            self._instruction("nop", [], Statement("nop", self._where))


def _listed(text: str) -> list[str]:
    """The parts between commas. The character `','` is no such comma."""
    return [part.strip() for part in _ITEM.findall(f"{text},")] if text else []
