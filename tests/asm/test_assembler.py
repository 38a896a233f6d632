import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from typer.testing import CliRunner

from tileflow import TileflowError, TileflowWarning, asm
from tileflow.cli import app


def words(program, count):
    return asm.Tile(program).get(program.address("table"), "i4", count).tolist()


@pytest.mark.parametrize(
    ("expression", "value"),
    [
        ("1 + 2 << 3", 17), ("1 + 2 & 2", 3), ("6 | 1 * 8", 14), ("-7 / 2", -3), ("-7 % 2", -1),
        ("0b101 + 0x10 + 010", 29), ("2 < 3", -1), ("1 && 2", 1), ("~0", -1), ("!5", 0),
        ("-1.0h", 0xBC00), ("infh", 0x7C00), ("'a' + '\\n'", 107), ("(1f - table) / 4", 1),
    ],
)  # fmt: skip
def test_expressions_have_the_gnu_assemblers_precedence(assemble, expression, value):
    assert words(assemble(f".data\ntable: .int {expression}\n1:"), 1) == [value]


def test_macros_conditionals_and_repeats(assemble):
    source = r"""
        #define TWICE(x) (2 * (x))
        #define PASTED(a, b) a ## b
        .macro ROW first, second=7, rest:vararg
        .ifc \first, none
          .exitm
        .elseif \first > 1
          .int \first\()0
        .else
          .int \first
        .endif
        l\@: .int \second
        \rest
        .endm
        # a comment, to the assembler
        .data
        table:
        ROW 1
        ROW none
        ROW 2 TWICE(3) .int 4, 5
        ROW second=PASTED(1, 1), first=0
        .set n, 0
        .rept 2; .set n, n + 1; .int n; .endr
        .irp v, 8, 9; .int \v; .endr
        #if __IPU_ARCH_VERSION__ == 1 && FLAG == 3
        .int -1
        #endif
    """
    program = assemble(source, target="gc2", defines={"FLAG": 3})
    assert words(program, 13) == [1, 7, 20, 6, 4, 5, 0, 11, 1, 2, 8, 9, -1]


def test_a_label_may_share_a_line_with_any_directive(assemble):
    source = ".data\n.macro table\n1: .rept 2\n.int N\n2: .endr\n3: .endm\ntable: table"
    assert words(assemble(source, defines={"N": True}), 3) == [1, 1, 0]


def test_sizes_alignment_and_linking(assemble):
    caller = """
        .globl entry
        entry: ldconst $m0, 0x12345678
        ldconst $m1, 5
        .align 16
        aligned: { nop ; fnop }
        call $lr, helper
        local: exitz $mzero
    """
    callee = '.section .text.other, "ax"\n.globl helper\nlocal: helper: br $lr'
    program = assemble(caller, callee)
    assert program.address("aligned") - program.address("entry") == 16
    assert program.address("helper") - program.address("entry") == 32
    assert asm.Tile(program).launch("entry", workers=1).slots == [8]  # the padding runs
    assert assemble(caller, partial=True).undefined == ["helper"]


@pytest.mark.parametrize("change", [lambda t: "\ufeff" + t, lambda t: t.replace("\n", "\r\n")])
def test_a_file_from_windows_assembles_alike(assemble, change):
    text = asm.EXAMPLE.read_text("utf-8") + "#define A \\\n 1\nsetzi $m0, A"
    assert assemble(change(text)).code.tobytes() == assemble(text).code.tobytes()


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("nop\nad $m0, $m0, 1", "0.S:2: ad is no instruction and no macro. Did you mean"),
        ("add $m0, $m0, 70000", "its immediates are 70000"),
        ("ld64 $a1:2, $m0, 0", "pairs and quads are aligned"),
        ("bri nowhere", "nowhere is not defined"),
        ("bri 1b", "no label 1 in that direction"),
        ("a: nop\na: nop", "0.S:2: a is defined twice"),
        ("{ fnop ; nop }", "in that order"),
        ("{ ld32 $a0, $m0, 0 ; f32add $a0, $a1, $a2 }", "both halves"),
        ("{ nop ; fnop", "never closed"),
        (".align 8\nrpt 2, 0\n{ nop ; fnop }", "multiple of 8 bytes"),
        (".align 8\nnop\nrpt 2, 0\nnop\nnop", "rpt needs 1 bundles"),
        (".if 1", "no .endif"),
        (".macro m\nnop", "no .endm"),
        ("#if\n#endif", "0.S:1: "),
        ("nop\n#error too old", "0.S:2: #error too old"),
        ('#include "absent.h"', "cannot find absent.h"),
        (".macro a\nbad\n.endm\n.macro b\na\n.endm\nb", "a, used at 0.S:5\n  in the macro b, used"),
        (".macro m\nm\n.endm\nm", "nested more than 50 deep"),
        (".rept 1000000000\n.endr", "more than 200,000 statements"),
        ('#include "0.S"', "1,000 includes, or 50 deep"),
        ("".join(f"#define A{k} A{k + 1} A{k + 1}\n" for k in range(40)) + "A0", "100,000 tokens"),
        (".equ a, b\n.equ b, a\n.int a", "circular"),
        (".space 1 << 40", "larger than any tile's memory"),
        (".macro m\n.section .d\\@\n.space 9999\n.endm\n.rept 999\nm\n.endr", "larger than any"),
        (".rept 9999\n.type " + "x" * 999 + "\n.endr", "bytes of source"),
        (".if 1\n.else\n.else\n.endif", "0.S:3: .else comes after .else"),
        (".endm", "outside any macro"),
        ("ldconst $m0, 0x112345678", "has none of the forms"),
        ("ld2x64pace $a0:1, $a0:1, $m0:1+=, $m2, 0", "twice into one register"),
        ("{ ld2x64pace $a0:1, $a2:3, $m0:1+=, $m2, 0 ; f32add $a3, $a0, $a0 }", "both halves"),
        ("addz $m0, $m0, -1", "has none of the forms"),
        ("adds $m0, $m0, 40000", "has none of the forms"),
        ("mov $m0, $nothing", "there is no register $nothing"),
        ("{ ldconst $m0, 1 ; fnop }", "cannot be in a bundle"),
        (".popsection", "has no .pushsection"),
        (".equiv a, 1\n.equiv a, 2", "a is defined twice"),
        ('.ascii "\\q"', "unknown escape \\q"),
        (".ascii word", "expected strings in double quotes"),
        (".comm big, 1 << 40", "larger than any"),
        ('.include "a.S"', "use #include"),
    ],
    ids=range(40),
)
def test_errors_say_where_and_why(assemble, source, message):
    with pytest.raises(asm.AssemblyError, match=re.escape(message)):
        assemble(source)


@pytest.mark.parametrize(
    "source", [".rept 1000000000\nnop\n.endr", ".rept 999\n.rept 999\nnop\n.endr\n.endr"]
)
def test_a_repeat_that_is_too_long_is_refused_before_its_first_turn(assemble, source):
    with pytest.raises(asm.AssemblyError, match="more than 200,000 statements"):
        assemble(source.replace("nop", '.error "it began"'))


def test_a_long_repeat_may_end_early(assemble):
    source = ".data\ntable:\n.rept 1000000000\n.int 5\n.exitm\n.endr\n.int 6"
    assert words(assemble(source), 2) == [5, 6]


@pytest.mark.parametrize(
    ("source", "message", "code"),
    [
        ("ldconst $a1, 0.25", "0.S:2: 0.25 has no h suffix", "ldconst $a1, 0x3E800000"),
        ("ldconst $a1, -2e0f", "-2e0f has no h suffix", "ldconst $a1, 0xC0000000"),
        ("f32mul $a0, $a1:B, $a2", "0.S:2: f32mul is scalar", None),
        ("f32cmplt $a0, $a1:B, $a2", "f32cmplt is scalar", None),
        ('.warning "slow path"', "0.S:2: slow path", None),
    ],
)
def test_what_is_doubtful_is_warned_of_once(assemble, source, message, code):
    with pytest.warns(TileflowWarning, match=message) as caught:
        program = assemble(f".rept 3\n{source}\n.endr")
    assert len(caught) == 1
    if code:
        assert program.code.tobytes() == assemble(f".rept 3\n{code}\n.endr").code.tobytes()


@pytest.mark.parametrize(
    ("alias", "plain"),
    [
        ("addz $m1, $m2, 65535", "add $m1, $m2, 65535"), ("adds $m1, $m2, -9", "add $m1, $m2, -9"),
        ("subz $m1, 40000, $m2", "sub $m1, 40000, $m2"), ("subs $m1, -9, $m2", "sub $m1, -9, $m2"),
        ("minz $m1, $m2, 9", "min $m1, $m2, 9"), ("mins $m1, $m2, -9", "min $m1, $m2, -9"),
        ("maxz $m1, $m2, 9", "max $m1, $m2, 9"), ("maxs $m1, $m2, -9", "max $m1, $m2, -9"),
        ("cmpeqz $m1, $m2, 9", "cmpeq $m1, $m2, 9"), ("cmpeqs $m1, $m2, -9", "cmpeq $m1, $m2, -9"),
        ("f32v2add $ap3, $ap1, $ap15", "f32v2add $a6:7, $a2:3, $azeros"),
        ("ld128 $aq1, $m0, 0", "ld128 $a4:7, $m0, 0"),
        ("ld64putcs $CWEI_2_3", "ld64putcs 11"), ("get $m0, $DBG_BRK_ID", "get $m0, 113"),
        ("bri $next\n$next: nop", "bri next\nnext: nop"),
    ],
)  # fmt: skip
def test_other_spellings_assemble_alike(assemble, alias, plain):
    assert assemble(alias).code.tobytes() == assemble(plain).code.tobytes()


def test_instructions_for_8_bit_floats_assemble_but_cannot_run(assemble):
    source = "{ nop ; f8v8hihov4amp $a0:1, $a2:3, $a4:5, 0 }"
    assert assemble(source, target="c600").unimplemented == ["f8v8hihov4amp"]


def test_the_mk1_lacks_the_second_set(assemble):
    with pytest.raises(asm.AssemblyError, match="the Mk1 has no f16v4hihov4amp"):
        assemble("f16v4hihov4amp $a0:1, $a2:3, $a4:5, 0", target="gc2")


_SOURCE = asm.EXAMPLE.read_text("utf-8") + (
    '#if defined(X) && X < 1\n#define F(a, b) a ## b\n#endif\n.macro M a, b=2\n.ifc \\a, "q"\n'
    '.rept \\b\nldconst $m0, F(1, 0) << 2\n.endr\n.else\n.int 1.5h\n.endif\n.endm\nM q\nM "q", 3\n'
)
_PIECES = re.findall(r"\w+|\s+|.", _SOURCE)
_STRANGE = ["\0", "\\", "/*", "\n#", "\n.", "(", '"', "-", "é", "٣", "9" * 30, "1e999", "<<", "\n"]


@pytest.mark.filterwarnings("ignore::tileflow.TileflowWarning")
@settings(max_examples=300)
@given(seed=st.integers(0, 2**32))
def test_a_damaged_source_assembles_or_is_refused(tmp_path_factory, seed):
    rng, pieces = np.random.default_rng(seed), [*_PIECES]
    for at in rng.integers(len(pieces) - 3, size=rng.integers(1, 6)):
        options = [_PIECES, _STRANGE, [""]][rng.integers(3)]
        pieces[at] = pieces[at] * rng.integers(2) + options[rng.integers(len(options))]
    kept = len(pieces) if rng.random() < 0.7 else rng.integers(len(pieces))
    path = tmp_path_factory.getbasetemp() / "damaged.S"
    path.write_text("".join(pieces[:kept]), "utf-8")
    try:
        assert isinstance(asm.assemble(path), asm.Program)
    except TileflowError as error:
        assert re.match(r".+:\d+: ", str(error))


def test_check_reports_each_file(assemble):
    assemble("#ifdef BAD\nwhat\n#endif\nbri far\nf32class $a0, $a1", "nop", partial=True)
    run = CliRunner().invoke(app, ["asm", "check", "0.S", "1.S", "-I", "."])
    assert run.exit_code == 0
    assert "0.S: ok, 8 bytes of code; cannot execute: f32class; undefined: far" in run.stdout
    run = CliRunner().invoke(app, ["asm", "check", "0.S", "1.S", "absent.S", "-DBAD"])
    assert (run.exit_code, run.stdout.splitlines()[-1]) == (2, "1 of 3 files assemble")
    assert "error: 0.S:2: what is no instruction" in run.stderr
