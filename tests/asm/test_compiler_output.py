"""Sources in the manner of Graphcore's compiler: its directives, stack and linker symbols."""

import numpy as np
import pytest

import tileflow as tfl
from tileflow import TileflowError, asm

# A vertex that multiplies floats by a constant, through a function that spills it to the stack.
LISTING = r"""
    .text
    .allow_optimizations
    .file   "triple.cpp"
    .file   1 "/src" "triple.cpp"
    .section    .text.__runCodelet_Triple,"ax",@progbits
    .globl  __runCodelet_Triple     # -- Begin function
    .p2align    2
    .type   __runCodelet_Triple,@function
__runCodelet_Triple:                # @__runCodelet_Triple
    .worker
.Lbegin:
    .cfi_sections .debug_frame
    .cfi_startproc
# %bb.0:
    .loc    1 7 0 prologue_end
    mov $m11, $m12
    call $m10, _ZN6Triple7computeEv
    exitnz $m0
    .cfi_endproc
    .section    .stack_sizes,"o",@progbits,.text.__runCodelet_Triple
    .long   .Lbegin
    .uleb128    0
    .section    .text._ZN6Triple7computeEv,"axG",@progbits,_ZN6Triple7computeEv,comdat
    .weak   _ZN6Triple7computeEv
    .p2align    2
_ZN6Triple7computeEv:
    add $m11, $m11, -FRAME
    .cfi_def_cfa_offset FRAME
    sub $m6, $m12, $m11
    cmpult $m6, $m6, __worker_stack_max_growth_plus_one
    brz $m6, _stackoverflow
    setzi $m2, .LCPI0_0
    ld32 $a1, $m2, $m15, 0
    st32 $a1, $m11, $m15, 0         # 4-byte Folded Spill
    ld32 $m0, $m13, $m15, 0
    ld32 $m1, $m13, $m15, 1
    {
        rpt $m1, (.Lend-.Lbody)/8-1
        fnop
    }
.Lbody:
    { ld32 $a1, $m11, $m15, 0 ; fnop }
    { ld32 $a0, $m0, $m15, 0 ; fnop }
    { nop ; f32mul $a0, $a0, $a1 }
    { st32step $a0, $m15, $m0+=, 1 ; fnop }
.Lend:
    add $m11, $m11, FRAME
    br $m10
    .section    .rodata.cst4,"aM",@progbits,4
.LCPI0_0:
    .long   0x40400000              # float 3
    .section    .debug_info,"",@progbits
.Lunit:
    .long   .debug_abbrev
    .sleb128    -4
    .ident  "clang (https://example.org/llvm.git)"
    .section    ".note.GNU-stack","",@progbits
    .addrsig
    .addrsig_sym __runCodelet_Triple
"""


def tripled(program):
    tile, x = asm.Tile(program), np.arange(7, dtype=np.float32)
    at = tile.put(x)
    tile.launch("__runCodelet_Triple", [at, len(x)], workers=1)
    return np.array_equal(tile.get(at, "float32", len(x)), 3 * x)


def table(program, count, dtype="u1"):
    return asm.Tile(program).get(program.address("table"), dtype, count).tolist()


def test_a_listing_runs_and_its_notes_take_no_memory(assemble):
    program = assemble(LISTING, defines={"FRAME": 512})
    assert tripled(program)
    assert 0x4C000 + len(program.image) == program.address(".LCPI0_0") + 4
    assert ".Lunit" not in program.symbols


def test_a_listing_runs_as_a_codelet(assemble):
    program = assemble(LISTING, defines={"FRAME": 16})
    triple = asm.codelet(
        program, "__runCodelet_Triple", lambda x: [x, x.size], updates="x", workers=1
    )
    graph, values = tfl.Graph(tfl.target("gc200", tiles=2)), np.arange(64, dtype=np.float32)
    x = graph.input("x", values)
    with graph.compute_set("triple") as step:
        for tile, part in x.regions():
            step.add(triple, tile, x=x[part])
    graph.output("x", x)
    np.testing.assert_array_equal(graph.plan().run()["outputs/x"], 3 * values)


def test_a_frame_too_deep_is_a_fault_until_the_stack_is_larger(assemble):
    deep = {"FRAME": 520}
    with pytest.raises(asm.Fault, match="worker 0: stack overflow: 512 bytes are too few"):
        tripled(assemble(LISTING, defines=deep))
    assert tripled(assemble(LISTING, defines=deep, stack=520))


def test_a_file_may_define_the_linkers_symbols(assemble):
    limit = "__worker_stack_max_growth_plus_one"
    assert tripled(assemble(LISTING, f".globl {limit}; {limit} = 20001", defines={"FRAME": 20000}))
    handler = ".globl _stackoverflow\n_stackoverflow: exitz $mzero"
    assert not tripled(assemble(LISTING, handler, defines={"FRAME": 520}))
    with pytest.raises(asm.AssemblyError, match="a stack has at most 32,768 bytes"):
        assemble(f".globl {limit}; {limit} = 1 << 20")


@pytest.mark.parametrize("stack", [512, 2000])
def test_each_worker_has_room_on_both_sides_of_its_base(assemble, stack):
    source = """
        go: get $m0, $WSR; and $m0, $m0, 7; add $m0, $m0, 100
        sub $m1, $mworker_base, STACK
        setzi $m2, (STACK + 512) / 4 - 1
        1: st32step $m0, $mzero, $m1+=, 1
        brnzdec $m2, 1b
        ld32 $m3, $mvertex_base, 0; sub $m0, $m0, 100
        stm32 $mworker_base, $m3, $m0
        exitz $mzero
        .data
        table: .fill 4, 4, 77
    """
    program = assemble(source, defines={"STACK": stack}, stack=stack)
    tile = asm.Tile(program)
    bases = tile.put(np.zeros(6, np.int32))
    tile.launch("go", [bases])
    for worker, base in enumerate(tile.get(bases, "i4", 6).tolist()):
        assert set(tile.get(base - stack, "i4", (stack + 512) // 4)) == {100 + worker}
    assert tile.get(program.address("table"), "i4", 4).tolist() == [77] * 4


def test_a_strong_definition_takes_the_place_of_weak_ones(assemble):
    def weak(value):
        return f".data\n.weak shared\nshared: .int {value}\n"

    user = weak(1) + ".weak absent\ntable: .int shared, absent"
    for others, value in ([weak(2)], 1), ([weak(2), ".data\n.globl shared\nshared: .int 3"], 3):
        program = assemble(user, *others)
        shared = program.address("shared")
        assert table(program, 2, "i4") == [shared, 0]
        assert asm.Tile(program).get(shared, "i4", 1) == value


@pytest.mark.parametrize("sizes", [(4, 64), (64, 4)])
def test_a_common_variable_is_as_large_as_any_file_asks(assemble, sizes):
    first, second = (f".comm shared, {size}\n.lcomm after{size}, 4" for size in sizes)
    program = assemble(first, second)
    assert program.address("after64") - program.address("shared") == 64


def test_a_character_may_be_one_that_parts_statements_or_operands(assemble):
    program = assemble(".data\ntable: .byte ';', ',', '#', '{', 'a','b' # that's all")
    assert bytes(table(program, 6)) == b";,#{ab"


def test_common_variables_are_shared_unless_local(assemble):
    variables = ".comm both, 12, 16\n.local own\n.comm own, 4, 4\n.data\n"
    first = variables + "table: .int both, own, more"
    program = assemble(first, variables + ".globl more\nmore: .int both, own")
    both, own, more = table(program, 3, "i4")
    other_both, other_own = asm.Tile(program).get(more, "i4", 2)
    assert (both % 16, other_both) == (0, both)
    assert own >= both + 12 and other_own != own
    assert assemble(first, partial=True).undefined == ["more"]


@pytest.mark.parametrize(
    ("source", "content"),
    [
        (r'.asciz "a;b#c", "//{}"', b"a;b#c\0//{}\0"),
        (r'.ascii "\t\"\\\101\x42\0"; .string "é"', b'\t"\\AB\0\xc3\xa9\0'),
        ('.ascii "' + r"\001" * 2000 + '"', b"\1" * 2000),
        (".zero 2, 255; .space 1; .fill 2, 2, 0x102", b"\xff\xff\0\2\1\2\1"),
        (".2byte 1; .4byte 2; .float 1.5, -2", b"\1\0\2\0\0\0\0\0\xc0\x3f\0\0\0\xc0"),
        (".byte 1; .p2align 2, 9; .byte 2; .balign 8,, 2; .byte 3", b"\1\t\t\t\2\3"),
        (".byte 1; .pushsection .rodata; .byte 9; .popsection; .byte 2", b"\1\2"),
        (".byte 1; .section .rodata; .byte 9; .previous; .byte 2", b"\1\2"),
    ],
    ids=range(8),
)
def test_data_directives(assemble, source, content):
    program = assemble(f".data\ntable: {source}\nend:")
    assert bytes(table(program, program.address("end") - program.address("table"))) == content


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("{ fnop ; nop }", "{ nop ; fnop }"),
        ("{ uput $TAS, $a1 ; mov $m0, $a2 }", "{ mov $m0, $a2 ; uput $TAS, $a1 }"),
        ("nop; { rpt 2, 0 ; fnop }; { nop ; fnop }", "nop; rpt 2, 0; { nop ; fnop }"),
        ("nop; { fnop ; rpt 2, 0 }; { nop ; fnop }", "nop; rpt 2, 0; { nop ; fnop }"),
        (
            "nop; .section .text.b; { rpt 2, 0 ; fnop }; { nop ; fnop }",
            "nop; .section .text.b; .align 8; { rpt 2, 0 ; fnop }; { nop ; fnop }",
        ),
    ],
)
def test_optimizations_apply_only_when_they_are_allowed(assemble, written, meant):
    optimized = assemble(f".allow_optimizations\n{written}")
    assert optimized.code.tobytes() == assemble(meant).code.tobytes()
    with pytest.raises(asm.AssemblyError):
        assemble(written)


def test_a_repeat_keeps_an_auxiliary_half_that_does_work(assemble):
    with pytest.raises(asm.AssemblyError, match="multiple of 8 bytes"):
        assemble(".allow_optimizations; nop; { rpt 2, 0 ; zero $a0 }; { nop ; fnop }")


def results(assemble, source, count=1, **options):
    """The words that `go` stores through the pointer in its vertex state."""
    tile = asm.Tile(assemble(source, **options))
    out = tile.put(np.zeros(count, np.uint32))
    tile.launch("go", [out], workers=1)
    return tile.get(out, "u4", count).tolist()


@pytest.mark.parametrize(
    ("instruction", "result"),
    [
        ("sort4x16hi $a2, $a0:BL, $a1", 0x0003_0002),
        ("sort4x16hi $a2, $a0, $a1", 0x0003_0001),
        ("sort4x16lo $a2, $a0:BU, $a1", 0x0004_0001),
        ("sort4x16lo $a2, $a0, $a1", 0x0004_0002),
        ("mov $m1, $a1; put $DBG_DATA, $m1; get $m2, $DBG_DATA; st32 $m2, $mworker_base, 0\n"
         "ld32 $a2, $mworker_base, 0", 0x0003_0004),
    ],
)  # fmt: skip
def test_broadcast_sorts_and_the_debug_register(assemble, instruction, result):
    source = f"""
        go: setzi $a0, 0x10002; setzi $a1, 0x30004
        {instruction}
        ld32 $m0, $mvertex_base, 0; st32 $a2, $m0, 0; exitz $mzero
    """
    assert results(assemble, source) == [result]


def test_workers_start_with_the_supervisors_8_bit_formats(assemble):
    source = """
        #include "arch/gc_tile_defines.h"
        .supervisor
        go: setzi $m1, 3; put CSR_S_FP_INFMT__INDEX, $m1
        setzi $m1, 5; put $FP_ISCL, $m1
        setzi $m1, work; runall $m1, $m0, 0; sync TEXCH_SYNCZONE_LOCAL
        br $lr
        .worker
        work: uget $a0, $FP_NFMT; uget $a1, $FP_SCL
        ld32 $m0, $mvertex_base, 0; st64 $a0:1, $m0, 0; exitz $mzero
    """
    assert results(assemble, source, 2, target="c600") == [3, 5]
    with pytest.raises(TileflowError, match="no such control register"):
        results(assemble, source, 2, target="gc2")


def test_a_worker_cannot_put_the_supervisors_registers(assemble):
    with pytest.raises(asm.Fault, match="this context cannot execute"):
        results(assemble, "go: put $FP_ICTL, $m0")
