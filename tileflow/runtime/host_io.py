"""The tasks that put inputs on the tiles and take outputs off them.

An array in this process is cut up here. Generated inputs and Dask arrays, which we call *lazy*,
reach their tiles without passing through this process, and so do lazy outputs on their way out.
"""

from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import dask.config
import numpy as np
from dask.base import is_dask_collection
from dask.system import CPU_COUNT
from dask.task_spec import Task, TaskRef
from dask.utils import parse_bytes

from tileflow.graph.mappings import Generated, Variable, Zeros
from tileflow.graph.tensors import Tensor, tensor_of
from tileflow.numerics import WORKERS
from tileflow.numerics.workers import starting_workers
from tileflow.plan.schedules import Input, Output
from tileflow.runtime import strided_copy, tiles
from tileflow.runtime.grouping import spans_of
from tileflow.runtime.rechunking import find_pieces, shuffle
from tileflow.runtime.task_data import MemoryKey, Packing, TaskMemory
from tileflow.runtime.tasks import TaskBuilder, Tasks


def is_lazy(values: Any) -> bool:
    return isinstance(values, Generated) or is_dask_collection(values)


def load_tasks(builder: TaskBuilder) -> list[Task]:
    """The tasks that make the first memories: seeded workers, and the inputs that are not lazy."""
    schedule, grouping = builder.schedule, builder.grouping
    flat_inputs = {}
    packings: list[dict[MemoryKey, Packing]] = [{} for _ in range(grouping.tasks)]
    for each in schedule.inputs:
        if is_lazy(each.values):
            continue
        key = builder.memory_key(each.allocation)
        flat_inputs[key] = np.asarray(each.values, each.allocation.dtype).ravel()
        for task, packing in builder.division.packings(each).items():
            packings[task][key] = packing

    all_workers = starting_workers(schedule.target.total_tiles, schedule.settings).ravel()
    workers = np.split(all_workers, grouping.edges[1:-1] * WORKERS)
    return [
        Task(builder.key("load", 0, task), tiles.load, packings[task], flat_inputs, workers[task])
        for task in range(grouping.tasks)
    ]


def fill_tasks(builder: TaskBuilder) -> Tasks:
    """The tasks that add the lazy inputs to the first memories, which they then replace."""
    tasks: Tasks = {}
    makers: dict[int, dict[MemoryKey, Task]] = defaultdict(dict)  # of each task's parts
    for each in builder.schedule.inputs:
        if isinstance(each.values, Generated):
            by_task = _generating_tasks(builder, each)
        elif is_dask_collection(each.values) and each.values.size:
            needed, by_task = _cutting_tasks(builder, each)
            tasks |= needed
        else:
            continue
        for task, maker in by_task.items():
            makers[task][builder.memory_key(each.allocation)] = maker

    for task, parts in makers.items():
        key = builder.key("fill", 0, task)
        tasks[key] = Task(key, tiles.fill, builder.memories[task], tuple(parts), *parts.values())
        builder.memories[task] = TaskRef(key)
    return tasks


def _generating_tasks(builder: TaskBuilder, generated: Input) -> dict[int, Task]:
    """What makes each task's part of a generated input."""
    packings = builder.division.packings(generated).items()
    if isinstance(generated.values, Zeros):
        return {task: Task(None, np.zeros, each.size, each.dtype) for task, each in packings}
    function = generated.values.function
    return {task: Task(None, tiles.generate, packing, function) for task, packing in packings}


def _cutting_tasks(builder: TaskBuilder, chunked: Input) -> tuple[Tasks, dict[int, Task]]:
    """The tasks that make and cut a Dask array's chunks, and what makes each task's part of it."""
    buffer, array = chunked.on_machine(builder.schedule.target), chunked.values
    tensor = tensor_of(Variable(chunked.name, chunked.shape, buffer.dtype))
    in_chunks, in_parts = find_pieces(builder.grouping, buffer, tensor, array.chunks)

    chunks = array.to_delayed().ravel()
    sources = [Task(None, np.asarray, TaskRef(chunk.key)) for chunk in chunks]
    name = builder.name(f"cut {buffer.name} {buffer.key}")
    packers, assemblers = shuffle(name, sources, buffer.dtype, read=in_chunks, write=in_parts)
    return {**chunks[0].dask, **packers}, assemblers  # any chunk has the graph of them all


def read_outputs(builder: TaskBuilder, *memories: TaskMemory) -> dict[str, np.ndarray]:
    """The outputs, from the final memories."""
    outputs = builder.schedule.outputs
    arrays = {}
    for name, output in outputs.items():
        reader = OutputReader(builder, output)
        arrays[name] = reader.joined([memories[task].parts[reader.key] for task in reader.tables])
    return arrays


class OutputReader:
    """Puts a tensor together from the tasks' parts of it."""

    def __init__(self, builder: TaskBuilder, output: Output) -> None:
        self._tensor, self.key = output.tensor, builder.memory_key(output.allocation)
        buffer = output.allocation.on_machine(builder.schedule.target)
        one_chunk = [(size,) for size in self._tensor.shape]
        in_output, in_parts = find_pieces(builder.grouping, buffer, self._tensor, one_chunk)
        table = strided_copy.copy_table(in_parts.boxes, in_output.boxes)
        self.tables = {task: table[rows] for task, rows in spans_of(in_parts.array)}

    def joined(self, parts: Sequence[np.ndarray]) -> np.ndarray:
        """`parts` has that of each task in `tables`."""
        flat = np.empty(self._tensor.size, self._tensor.dtype)
        with ThreadPoolExecutor(CPU_COUNT) as pool:  # no two tasks hold the same element
            copies = [
                pool.submit(strided_copy.copy, part, flat, table)
                for part, table in zip(parts, self.tables.values(), strict=True)
            ]
        for finished in copies:
            finished.result()  # which raises its error, if it had one
        return flat.reshape(self._tensor.shape)


def lazy_outputs(builder: TaskBuilder) -> dict[str, Any]:
    """The outputs as Dask arrays, which read the final memories where those are."""
    return {
        name: _lazy_output(builder, output, f"{name} {number}")
        for number, (name, output) in enumerate(builder.schedule.outputs.items())
    }


def _lazy_output(builder: TaskBuilder, output: Output, label: str) -> Any:
    import dask.array as da  # slow, and few runs need it

    tensor, key = output.tensor, builder.memory_key(output.allocation)
    if not tensor.size:
        return np.empty(tensor.shape, tensor.dtype)
    buffer = output.allocation.on_machine(builder.schedule.target)
    chunks = da.core.normalize_chunks(_chunk_shape(tensor), tensor.shape)
    in_chunks, in_parts = find_pieces(builder.grouping, buffer, tensor, chunks)

    parts = [Task(None, tiles.part_of, key, memory) for memory in builder.memories]
    cut_name, name = builder.name(f"cut output {label}"), builder.name(f"output {label}")
    tasks, assemblers = shuffle(cut_name, parts, buffer.dtype, read=in_parts, write=in_chunks)
    for number, place in enumerate(np.ndindex(*map(len, chunks))):
        shape = tuple(sizes[nth] for sizes, nth in zip(chunks, place, strict=True))
        tasks[name, *place] = Task((name, *place), np.reshape, assemblers[number], shape)
    return da.Array(tasks, name, chunks, tensor.dtype)


def _chunk_shape(tensor: Tensor) -> tuple[int, ...]:
    """A chunk of Dask's usual size, cut along the leading axes first, as mappings mostly are."""
    room = parse_bytes(dask.config.get("array.chunk-size")) // tensor.dtype.itemsize
    shape: list[int] = []
    for size in reversed(tensor.shape):
        shape.insert(0, max(1, min(size, room)))
        room //= size
    return tuple(shape)
