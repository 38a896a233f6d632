"""PopLibs' four reference codelets: cases, and a run of one through our kernel or the assembly.

A case and a result are each one NumPy record, so that they can be saved as they are.
"""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

import tileflow as tfl
from support import assert_bits, special_values
from tileflow import asm
from tileflow.asm.machine import MEMORY
from tileflow.columns import starts
from tileflow.kernels.depthwise.arithmetic import VMAC
from tileflow.kernels.depthwise.axes import Axis
from tileflow.kernels.depthwise.worklists import worklists
from tileflow.kernels.gradw import metainfo
from tileflow.kernels.gradw.arithmetic import codelet as gradw_codelet
from tileflow.kernels.random.arithmetic import ALWAYS, DROPOUT
from tileflow.kernels.scaled import costs as scaled_costs
from tileflow.kernels.scaled.arithmetic import SCALED_ADD
from tileflow.kernels.scaled.rows import cut_rows
from tileflow.numerics import WORKERS, draw, seed_workers
from tileflow.numerics.workers import STATE

TARGETS = {1: "gc2", 2: "gc200"}
MODES = 8  # two generations, roundings and kinds of overflow
GUARD = np.full(48, 0x7D, np.uint8)  # signalling NaNs, as far as a codelet may read past an end


class Reference(NamedTuple):
    file: str
    library: str  # of PopLibs
    variants: int
    generate: Callable  # (rng, variant, workers) -> the fields of a case
    kernel: Callable  # (case, run) -> the output and the slots [launches, 6]
    assembly: Callable  # (case, tile) -> the same
    has_stand_ins: bool = False  # its headers give it no instructions
    supervisor: str = ""  # if that is in another file

    def case(self, seed):
        """Successive seeds go through every mode of every variant."""
        rng = np.random.default_rng(seed)
        workers = seed_workers([rng.integers(1472)], rng.integers(2**63))[0]
        workers["stochastic"], workers["nan_on_overflow"] = seed & 2, seed & 4
        fields = self.generate(rng, seed // MODES % self.variants, workers.copy())
        return record(seed=seed, generation=1 + seed % 2, workers=workers, **fields)

    def assemble(self, folder, generation, poplibs=None):
        files, include = [folder / self.file], [Path(__file__).with_name("headers")]
        if poplibs:
            include = [poplibs / "lib" / self.library / "codelets/asm", poplibs / "include"]
            files += [include[0] / self.supervisor] if self.supervisor else []
        # GradW's supervisor also names the workers for other sizes of block.
        return asm.assemble(files, include, TARGETS[generation], partial=len(files) > 1)

    def run_kernel(self, case):
        workers, target = case["workers"].astype(STATE), tfl.target(TARGETS[case["generation"]])

        def run(codelet, **fields):
            fields = {k: v if type(v) is tfl.Field else np.array([v]) for k, v in fields.items()}
            vertices = tfl.Vertices(target, np.zeros(1, int), fields)
            codelet.compute(replace(vertices, workers=workers, worker=np.zeros(1, int)))
            return codelet.cost(vertices).slots[0]

        return result(*self.kernel(case, run), workers)

    def run_assembly(self, case, program):
        tile = asm.Tile(program)
        tile.workers[:] = case["workers"]
        return result(*self.assembly(case, tile), tile.workers)


def record(**fields):
    arrays = {name: np.asarray(value) for name, value in fields.items()}
    return np.array((*arrays.values(),), [(k, a.dtype, a.shape) for k, a in arrays.items()])[()]


def result(out, slots, workers):
    return record(out=out, slots=slots, **{name: workers[name] for name in ("s0", "s1", "flags")})


def count(rng, most):
    """From 1 to `most`, with each order of magnitude as likely as another."""
    return int((most + 1) ** rng.random())


def values(rng, *shape, dtype="float16"):
    match rng.integers(8):
        case 0:  # any bits, and so NaNs with payloads
            return rng.integers(256, size=(*shape, np.dtype(dtype).itemsize), dtype="u1").view(
                dtype
            )[..., 0]
        case 1:  # sums that tie, cancel, or are a zero of either sign
            return rng.choice([0.0, -0.0, -0.0, 1, -1, 2048], shape).astype(dtype)
        case 2 | 3 | 4:  # results that are subnormal, or overflow
            return (rng.uniform(-1, 1, shape) * 2.0 ** rng.choice([-14, -7, 0, 9, 15])).astype(
                dtype
            )
    return special_values(rng, shape, dtype)


def scale(rng, dtype="float16"):
    edges = [0.0, -0.0, 1, -1, 2**-12, 6e-8, 65504]
    return np.dtype(dtype).type(rng.choice(edges) if rng.random() < 0.3 else rng.normal())


def field(*regions):
    """What one vertex sees of a copy of these."""
    offset, shape = starts(np.array([r.size for r in regions]))[:-1], [r.shape for r in regions]
    data = np.concatenate(regions, axis=None)
    return tfl.Field(data, offset, np.array(shape), np.array([0, len(regions)]))


def panels(array, width):
    """The last axis in pieces, of which the last may be narrower."""
    return np.split(array, range(width, array.shape[-1], width), axis=-1)


def padded(array, width):
    return np.pad(array, [(0, 0)] * (array.ndim - 1) + [(0, -array.shape[-1] % width)])


def put(tile, array, **where):
    return tile.put(array.tobytes() + GUARD.tobytes(), **where)


def get(tile, address, like):
    assert_bits(tile.get(address + like.nbytes, np.uint8, len(GUARD)), GUARD)
    return tile.get(address, like.dtype, like.shape)


def pointers(case, *addresses):
    """The Mk1 has short pointers to vectors."""
    return np.uint16(np.array(addresses) // 8) if case["generation"] == 1 else np.uint32(addresses)


def type_name(dtype):
    return "half" if np.dtype(dtype) == np.float16 else "float"


def slots_of(launch):
    """[launches, 6], by worker."""
    order = np.reshape(launch.workers, (-1, WORKERS)).argsort()
    return np.take_along_axis(np.reshape(launch.slots, order.shape), order, axis=1)


def gradw_case(rng, zero, _):
    z, (x, y) = count(rng, 40), rng.integers(1, 16 * 7, 2)
    places = np.argwhere(np.ones((-(-x // 16), -(-y // 16))))
    blocks = rng.integers(1, len(places) + 1)
    x0, y0 = 16 * places[np.sort(rng.permutation(len(places))[:blocks])].T
    meta = metainfo.encode(np.array([blocks]), x0, y0, 16).data
    q, s, r = values(rng, z, x), values(rng, z, y), values(rng, 256 * blocks)
    return {"q": q, "s": s, "r": r, "meta": meta, "zero": bool(zero)}


def gradw_kernel(case, run):
    q, s, r = field(*panels(case["q"], 16)), field(*panels(case["s"], 16)), field(case["r"])
    codelet = gradw_codelet(is_amp=False, is_first_slice=case["zero"])
    rest = {"meta": field(case["meta"]), "zero": case["zero"], "rows": len(case["q"]), "block": 16}
    return r.data, run(codelet, q=q, s=s, r=r, **rest)


def gradw_assembly(case, tile):
    entry = "__runCodelet_popsparse__SparseDenseMatMulBlockGradW___half_half_16_16"
    q, s, old = padded(case["q"], 16), padded(case["s"], 16), case["r"]
    sizes = len(q), q.shape[1] // 4, s.shape[1] // 4
    q, s, meta = (put(tile, array) for array in (q, s, case["meta"]))
    if entry in tile.program.symbols:
        r, cleared = put(tile, old), old.size // 4 * case["zero"]
        launch = tile.launch(entry, [q, r, meta, s, np.uint16([1]), *np.uint16([cleared, *sizes])])
    else:  # with no supervisor, there is no launch to clear R
        r = put(tile, np.zeros_like(old) if case["zero"] else old)
        launch = tile.launch("Block16x16SparseDenseMultiplyGradWHH", [s, q, r, meta + 12, *sizes])
    return get(tile, r, old), slots_of(launch)


def scaled_case(rng, path, _):
    most = rng.choice([12, 100, 30000], p=[0.45, 0.45, 0.1])  # long rows are cut
    lengths = rng.integers(1, most, 1 if most > 100 else count(rng, 12))
    x, y = (values(rng, lengths.sum()) for _ in "xy")
    return {"x": x, "y": y, "lengths": lengths, "a": scale(rng), "b": scale(rng), "path": path}


def regions(case, name):
    return field(*np.split(case[name], np.cumsum(case["lengths"])[:-1]))


def scaled_kernel(case, run, form=scaled_costs.X_MINUS_AX):
    x, y, a, b = regions(case, "x"), regions(case, "y"), float(case["a"]), float(case["b"])
    rest = {"form": form, "path": case["path"]}
    return x.data, run(SCALED_ADD, x=x, y=y, a=a, b=b, **rest)


def scaled_entry(form, dtype, path):
    name, types = {
        scaled_costs.X_MINUS_AX: ("XMinusaXPlusbY2D", 1),
        scaled_costs.X_ALONE: ("ScaledAdd2D", 3),
        scaled_costs.AX: ("aXPlusbY2D", 2),
    }[form]
    has_one_loop = form == scaled_costs.AX and dtype == np.float32
    skips_test = "true" if path == scaled_costs.FAST and not has_one_loop else "false"
    return f"__runCodelet_popops__{name}___" + f"{type_name(dtype)}_" * types + skips_test


def scaled_assembly(case, tile, form=scaled_costs.X_MINUS_AX):
    """Each worker's rows are a vertex of their own. The rows' distance chooses the path."""
    entry = scaled_entry(form, case["x"].dtype, case["path"])
    _, worker, _, _, lengths = cut_rows(regions(case, "x"))
    xs, ys = (np.split(case[name], np.cumsum(lengths)[:-1]) for name in "xy")
    is_far = bool(case["path"] != scaled_costs.SLOW)
    x, y = np.transpose(
        [(put(tile, x), put(tile, y, interleaved=is_far)) for x, y in zip(xs, ys, strict=True)]
    )
    slots = np.zeros((1, WORKERS), int)
    scales = [[case["b"]]] if form == scaled_costs.X_ALONE else [[case["a"]], [case["b"]]]
    for w in np.unique(worker):
        spans, others = np.uint32([x | lengths << 20, y])[:, worker == w]
        tile.workers[[0, w]] = tile.workers[[w, 0]]  # a lone vertex runs on the first
        (slots[0, w],) = tile.launch(entry, [spans, len(spans), others, *scales], workers=1).slots
        tile.workers[[0, w]] = tile.workers[[w, 0]]
    return np.concatenate([get(tile, *row) for row in zip(x, xs, strict=True)]), slots


def dropout_case(rng, variant, workers):
    dtype = ("float16", "float32")[variant]
    edge = int(draw(workers[0], 1)[0, 0]) % 2**16  # what the first element is judged by
    threshold = rng.choice([0, 2**16 - 1, edge, (edge + 1) % 2**16, *rng.integers(2**16, size=3)])
    x = values(rng, count(rng, rng.choice([100, 20000])), dtype=dtype)
    return {"x": x, "scale": scale(rng, dtype), "threshold": threshold}


def dropout_kernel(case, run):
    out, rest = (
        field(case["x"][::-1]),
        {"keep": case["threshold"] / ALWAYS, "scale": float(case["scale"])},
    )
    return out.data, run(DROPOUT, x=field(case["x"]), out=out, **rest)


def dropout_assembly(case, tile):
    x = case["x"]
    entry = "__runCodelet_poprand__Dropout___" + type_name(x.dtype)
    source, out = put(tile, x), put(tile, x[::-1])
    state = [*pointers(case, source, out), x.size, case["scale"], np.uint16(case["threshold"])]
    launch = tile.launch(entry, state)
    return get(tile, out, x), slots_of(launch)


def vmac_case(rng, flip, _):
    def axis(inputs):
        taps, pad = rng.integers(1, inputs + 2), rng.integers(3)
        stride, dilation, spread = (count(rng, 3) for _ in range(3))
        outputs = 1 + max(0, (inputs - 1) * spread + 2 * pad - (taps - 1) * dilation) // stride
        return Axis(inputs, taps, outputs, stride, dilation, pad, spread, bool(flip))

    batch, depth, channels = count(rng, 3), count(rng, 3), count(rng, 13)
    down, across = axis(rng.integers(1, 6)), axis(rng.integers(1, 20))
    return {
        "x": values(rng, depth, batch * down.inputs * across.inputs, channels),
        "w": values(rng, depth, down.taps * across.taps, channels),
        "outputs": batch * down.outputs * across.outputs,
        "lists": worklists(batch, down, across),
        "steps": across.steps,
    }


def vmac_kernel(case, run, dtype="float16"):
    depth, _, channels = case["x"].shape
    stale = np.ones((case["outputs"], channels), dtype)
    x, w, out = (field(*panels(array, 4)) for array in (case["x"], case["w"], stale))
    steps = dict(zip(("in_step", "tap_step"), case["steps"], strict=True))
    slots = run(VMAC, x=x, w=w, out=out, lists=field(case["lists"]), depth=depth, **steps)
    return np.hstack(out.arrays(0)), slots


def vmac_assembly(case, tile, dtype="float16"):
    entry = f"__runCodelet_poplin__ConvPartialVerticalMac___half_{type_name(dtype)}_true_4"
    (depth, _, channels), stale = case["x"].shape, np.ones((case["outputs"], 4), dtype)
    x, w = (np.concatenate(panels(padded(case[name], 4), 4)) for name in "xw")
    x, w = [put(tile, part) for part in x], [put(tile, part, interleaved=True) for part in w]
    partials, *out = (put(tile, np.tile(stale, n)) for n in [WORKERS] + [1] * (len(x) // depth))

    words, base = 4 * case["lists"][:WORKERS].astype(int), put(tile, case["lists"][WORKERS:])
    if case["generation"] == 1:
        table = tile.put(np.uint32(2 * starts(words)[:-1] | words << 18))
        lists = base | WORKERS << 20, np.uint16((table - MEMORY[1][0]) // 4)
    else:
        lists = base | WORKERS << 24, np.uint32(starts(words)[:-1] | words << 20)
    tables = (pointers(case, *addresses) for addresses in (x, w, out))
    sizes = stale.size, depth, len(out) - 1
    state = [*tables, *pointers(case, partials), *sizes, *lists, *np.int16(case["steps"])]

    # Each group has a launch to clear, `depth` to multiply and one to reduce. We sum each kind.
    slots = slots_of(tile.launch(entry, state)).reshape(len(out), depth + 2, WORKERS).sum(axis=0)
    out = np.hstack([get(tile, address, stale) for address in out])[:, :channels]
    return out, np.add.reduceat(slots, [0, 1, depth + 1])


REFERENCES = {
    "gradw": Reference(
        "Block16x16SparseDenseMatMulGradW_half_half.S", "popsparse", 2,
        gradw_case, gradw_kernel, gradw_assembly, True, "BlockMatMulGradWCommon.S",
    ),
    "scaled": Reference(
        "ScaledAdd2DXminusaXPlusbY_half.S", "popops", 3,
        scaled_case, scaled_kernel, scaled_assembly, True,
    ),
    "dropout": Reference("Dropout.S", "poprand", 2, dropout_case, dropout_kernel, dropout_assembly),
    "vmac": Reference("conv_vmac_half_half.S", "poplin", 2, vmac_case, vmac_kernel, vmac_assembly),
}  # fmt: skip
