"""The tasks that put inputs on the tiles and take outputs off them.

An array in this process is cut up here. Generated inputs and Dask arrays reach their tiles without
passing through it, and so do lazy outputs on their way out.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import dask.config
import numpy as np
from dask.base import is_dask_collection
from dask.system import CPU_COUNT
from dask.task_spec import List, Task, TaskRef
from dask.utils import parse_bytes

from tileflow.columns import starts
from tileflow.folded import Folded
from tileflow.graph.boxes import Boxes
from tileflow.graph.mappings import Generated, Variable
from tileflow.graph.tensors import Tensor, one_region, tensor_of
from tileflow.numerics import WORKERS
from tileflow.numerics.workers import starting_workers
from tileflow.plan.supersteps import Buffer, Measured
from tileflow.runtime import tiles
from tileflow.runtime.moves import assemble, copy, moves, pack
from tileflow.runtime.shares import Grouping, runs_of
from tileflow.runtime.tasks import TaskBuilder, Tasks, slot_of


def is_lazy(values: Any) -> bool:
    return isinstance(values, Generated) or is_dask_collection(values)


def loads(builder: TaskBuilder) -> list[Task]:
    """The first memories: the workers seeded, and the inputs that this process holds."""
    schedule, grouping, values = builder.schedule, builder.grouping, {}
    cuts: list[dict[tiles.Slot, tiles.Cut]] = [{} for _ in range(grouping.tasks)]
    for each in schedule.inputs:
        if not is_lazy(each.values):
            slot = slot_of(each.allocation)
            values[slot] = np.asarray(each.values, each.allocation.dtype).ravel()
            for k, cut in grouping.loads(each.on_machine(schedule.target)):
                cuts[k][slot] = cut
    workers = starting_workers(schedule.target.total_tiles, schedule.settings)
    shares = np.split(workers.ravel(), grouping.edges[1:-1] * WORKERS)
    return [
        Task(builder.key("load", 0, k), tiles.load, cuts[k], values, shares[k])
        for k in range(grouping.tasks)
    ]


def fills(builder: TaskBuilder) -> Tasks:
    """The tasks that add the lazy inputs to the first memories."""
    tasks: Tasks = {}
    parts: dict[int, dict[tiles.Slot, Task]] = defaultdict(dict)  # by task
    for each in builder.schedule.inputs:
        if not is_lazy(values := each.values):
            continue
        buffer, slot = each.on_machine(builder.schedule.target), slot_of(each.allocation)
        if isinstance(values, Generated):
            for k, cut in builder.grouping.loads(buffer):
                parts[k][slot] = Task(None, tiles.generate, cut, values.function)
        elif is_dask_collection(values) and values.size:
            chunks = values.to_delayed().ravel()
            tasks |= chunks[0].dask
            tensor = tensor_of(Variable(each.name, each.shape, buffer.dtype))
            chunk, task, in_chunk, in_task = _pieces(
                builder.grouping, buffer, tensor, values.chunks
            )
            sources = [TaskRef(each.key) for each in chunks]
            name = builder.name(f"cut {buffer.name} {buffer.key}")
            made = _shuffle(
                tasks, name, sources, np.asarray, buffer, chunk, in_chunk, task, in_task
            )
            for k, part in made.items():
                parts[k][slot] = part
    for k, arrays in parts.items():
        key = builder.key("fill", 0, k)
        tasks[key] = Task(key, tiles.fill, builder.memories[k], tuple(arrays), *arrays.values())
        builder.memories[k] = TaskRef(key)
    return tasks


def collect(builder: TaskBuilder, *memories: tiles.Memory) -> dict[str, np.ndarray]:
    """Read the outputs from the final memories."""
    outputs = {}
    for name, output in builder.schedule.outputs.items():
        tensor, slot = output.tensor, slot_of(output.allocation)
        buffer = output.allocation.on_machine(builder.schedule.target)
        whole = [(size,) for size in tensor.shape]
        _, task, in_output, in_task = _pieces(builder.grouping, buffer, tensor, whole)
        table, flat = moves(in_task, in_output), np.empty(tensor.size, tensor.dtype)
        with ThreadPoolExecutor(CPU_COUNT) as pool:  # the parts are disjoint
            copies = [
                pool.submit(copy, memories[k].arrays[slot], flat, table[rows])
                for k, rows in runs_of(task)
            ]
        for finished in copies:
            finished.result()
        outputs[name] = flat.reshape(tensor.shape)
    return outputs


def lazy_outputs(builder: TaskBuilder) -> dict[str, Any]:
    """The outputs as Dask arrays, which read the final memories where those are."""
    import dask.array as da  # slow, and few runs need it

    outputs: dict[str, Any] = {}
    for output, kept in builder.schedule.outputs.items():
        tensor, buffer = kept.tensor, kept.allocation.on_machine(builder.schedule.target)
        if not tensor.size:
            outputs[output] = np.empty(tensor.shape, tensor.dtype)
            continue
        # Cut along the leading axes first, as mappings mostly are.
        room = parse_bytes(dask.config.get("array.chunk-size")) // tensor.dtype.itemsize
        sizes: list[int] = []
        for size in reversed(tensor.shape):
            sizes.insert(0, max(1, min(size, room)))
            room //= size
        chunks = da.core.normalize_chunks(tuple(sizes), tensor.shape)
        chunk, task, in_chunk, in_task = _pieces(builder.grouping, buffer, tensor, chunks)
        tasks: Tasks = {}
        name, cut = (builder.name(f"{x} {output} {len(outputs)}") for x in ("output", "cut output"))
        take = partial(tiles.part_of, slot_of(kept.allocation))
        made = _shuffle(tasks, cut, builder.memories, take, buffer, task, in_task, chunk, in_chunk)
        for k, place in enumerate(np.ndindex(*map(len, chunks))):
            shape = tuple(sizes[n] for sizes, n in zip(chunks, place, strict=True))
            tasks[name, *place] = Task((name, *place), np.reshape, made[k], shape)
        outputs[output] = da.Array(tasks, name, chunks, tensor.dtype)
    return outputs


def findings(
    builder: TaskBuilder, reports: Sequence[Any]
) -> tuple[Folded, dict[int, list[Measured]]]:
    """The exception flags [step, tile] and each step's measured costs, from those of each task."""
    target, costs = builder.schedule.target, defaultdict[int, list[Measured]](list)
    raised = defaultdict[int, np.ndarray](lambda: np.zeros(target.total_tiles, np.uint8))
    for first, (flags, measured) in zip(builder.first_tile, reports, strict=True):
        for step, mine in flags.items():
            raised[step][first : first + len(mine)] = mine
        for (step, _), history in measured.items():
            costs[step] += history
    # Row 0 has no flag, and stands for every step in which none was raised.
    index = np.zeros((len(builder.schedule.steps), target.ipus), np.int64)
    index[sorted(raised)] = 1 + np.arange(len(raised) * target.ipus).reshape(-1, target.ipus)
    columns = [np.zeros(target.tiles, np.uint8), *(raised[step] for step in sorted(raised))]
    return Folded(np.concatenate(columns).reshape(-1, target.tiles), index), costs


def whole_run(builder: TaskBuilder) -> tuple[Tasks, str]:
    """The entire run as one graph, and the key of its outputs."""
    tasks: Tasks = {load.key: load for load in loads(builder)}
    builder.memories = [TaskRef(key) for key in tasks]
    tasks |= fills(builder)
    for window in builder.windows():
        tasks |= window.tasks
    key = builder.name("outputs")
    return tasks | {key: Task(key, partial(collect, builder), *builder.memories)}, key


def _pieces(
    grouping: Grouping, buffer: Buffer, tensor: Tensor, chunks: Sequence[Sequence[int]]
) -> tuple[np.ndarray, np.ndarray, Boxes, Boxes]:
    """Where chunks of a tensor meet tasks: each piece's chunk, its task, and its place in both."""
    regions = one_region(tensor)
    if any(len(sizes) > 1 for sizes in chunks):
        start, shape = (
            np.stack(np.meshgrid(*columns, indexing="ij"), -1).reshape(-1, tensor.ndim)
            for columns in ([starts(np.array(sizes))[:-1] for sizes in chunks], chunks)
        )
        regions = tensor.boxes(start, shape)
    homes = buffer.layout
    assert homes is not None
    pieces = homes.find(regions.index)
    order = np.argsort(pieces.b, kind="stable")
    tile = homes.tile[pieces.b[order]]
    in_task = grouping.local(buffer, tile, pieces.at_b[order])
    return pieces.a[order], grouping.task[tile], pieces.at_a[order], in_task


def _shuffle(
    tasks: Tasks, name: str, sources: Sequence[Any], take: Callable[[Any], Any], buffer: Buffer,
    source: np.ndarray, read: Boxes, destination: np.ndarray, write: Boxes,
) -> dict[int, Task]:  # fmt: skip
    """Add a task to pack what each source has for each destination. Returns what builds those."""
    order = np.lexsort((source, destination))
    read, write, bounds = read[order], write[order], starts(read.size[order])
    packed = Boxes.packed(bounds[:-1], read.shape)
    packing, unpacking = moves(read, packed), moves(packed, write)
    parcels: dict[int, list[tuple[np.ndarray, TaskRef]]] = defaultdict(list)
    for pair, rows in runs_of(destination[order] * len(sources) + source[order]):
        k, origin = divmod(pair, len(sources))
        begin, size = bounds[rows.start], int(bounds[rows.stop] - bounds[rows.start])
        packing[rows, 1] -= begin
        unpacking[rows, 0] -= begin
        key, array = (name, origin, k), Task(None, take, sources[origin])
        tasks[key] = Task(key, pack, array, packing[rows], size, buffer.dtype)
        parcels[k] += [(unpacking[rows], TaskRef(key))]
    return {
        k: Task(None, assemble, [table for table, _ in mine], List(*(ref for _, ref in mine)))
        for k, mine in parcels.items()
    }
