"""The expected values are C's, as `gcc -E -x assembler-with-cpp` gives them."""

import re

import pytest

from tileflow import TileflowWarning, asm


def data(program):
    start, end = program.address("start"), program.address("end")
    return asm.Tile(program).get(start, "u1", end - start).tobytes()


@pytest.mark.parametrize(
    ("condition", "holds"),
    [
        ("defined __ASSEMBLER__", True), ("-7 / 2 == -3", True), ("-7 % 2 == -1", True),
        ("0b10", True), ("0b10 == 2 && 010 == 8 && 0x1fULL == 31", True), ("-1 < 0u", False),
        ("-1 >> 1 == -1", True), ("1 + 2 << 3 == 24", True), ("(2 > 1) == 1", True),
        ("1 << 63 < 0", True), ("0 && 1 / 0", False), ("1 || 1 << 999", True),
        ("1 ? 0 : 1 / 0", False), ("(1 ? -1 : 0u) > 0", True), ("'a' == 97", True),
        ("UNKNOWN", False), ("HAS_ZERO", True), ("HAS_NEITHER", False), ("!defined(ZERO)", False),
        ("TWICE(defined ZERO) == 2", True), ("~0 == -1 /* comment */", True),
        ("(1, 0)", False), ('__has_include("0.S")', True), ("__has_include(<0.S>)", False),
        ("__has_include(<arch/gc_tile_defines.h>) && 1", True), ('__has_include("no.h")', False),
    ],
)  # fmt: skip
def test_conditions_follow_c(assemble, condition, holds):
    source = f"""
        #define ZERO 0
        #define HAS_ZERO defined(ZERO)
        #define HAS_NEITHER (defined UNKNOWN || !HAS_ZERO)
        #define TWICE(x) (2 * (x))
        #if {condition}
        taken:
        #endif
    """
    assert ("taken" in assemble(source).symbols) == holds


@pytest.mark.parametrize(
    ("source", "content"),
    [
        ("#if 0\n.byte 1\n#elifdef __IPU__\n.byte 2\n#else\n.byte 3\n#endif", b"\2"),
        ("#if 0\n#elifndef __IPU__\n.byte 1\n# elifndef X\n.byte 2\n#endif", b"\2"),
        ("#if 1\n.byte 1\n#elifdef __IPU__\n.byte 2\n#endif", b"\1"),
        ("#define b m1\n#define f m2\n1: .byte 1f - 1b\n1:", b"\1"),
        ("#define b11 7\n#define h 8\n.byte 0b11; .half 1.0h", b"\3\0\x3c"),
        ("#define b m1\n#define BACK(n) n ## b\n1: .byte 5, . - BACK(1)", b"\5\1"),
        ('.ascii "??!" // what??/\n.byte 1', b"??!\1"),
        (".byte 1 // a page break \f .byte 2 \u2028 .byte 3", b"\1"),
    ],
    ids=range(8),
)
def test_the_text_is_what_gcc_makes(assemble, source, content):
    assert data(assemble(f".data\nstart:\n{source}\nend:")) == content


def test_a_header_is_read_again_once_its_guard_is_undefined(assemble, tmp_path):
    (tmp_path / "one.h").write_text("#ifndef ONE\n#define ONE\n.byte 1\n#endif\n", "utf-8")
    include = '#include "one.h"\n'
    assert data(assemble(f".data\nstart:\n{include * 2}#undef ONE\n{include}end:")) == b"\1\1"


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("#if 1 << 99999999999\n#endif", "0.S:1: a shift is by 0 to 63 bits"),
        ("#if 0\n#elif 1 / 0\n#endif", "0.S:2: division by zero"),
        ("#if 1.5\n#endif", "'1.5' is not an integer expression"),
        ("#if UNKNOWN(2)\n#endif", "is not an integer expression"),
        ("#if defined\n#endif", "defined needs the name of a macro"),
        ("#include_next <a.h>", "#include_next is not supported"),
    ],
)
def test_refusals_name_the_cause(assemble, source, message):
    with pytest.raises(asm.AssemblyError, match=re.escape(message)):
        assemble(source)


def test_a_warning_directive_is_shown(assemble):
    with pytest.warns(TileflowWarning, match="0.S:2: #warning untested"):
        assemble("nop\n#warning untested")


@pytest.mark.parametrize(
    ("content", "message"),
    [("nop".encode("utf-16"), "save it as UTF-8"), (b'.ascii "caf\xe9"', "is not UTF-8")],
)
def test_other_encodings_are_refused_where_they_matter(tmp_path, content, message):
    (path := tmp_path / "k.S").write_bytes(content)
    with pytest.raises(asm.AssemblyError, match=message):
        asm.assemble(path)
    path.write_bytes(b"nop // caf\xe9")
    assert len(asm.assemble(path).code) == 1
