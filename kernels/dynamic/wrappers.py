"""What a dynamic layer's vertices do beside their arithmetic: they keep buckets, and count blocks.

On the chip, a travelling bucket arrives in one of two buffers, and leaves from the same one in the
next step. Here it arrives in a landing buffer, and the vertex *keeps* it in a tensor. The memory is
the same, and that copy is given no cycles.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from tileflow import Codelet, Cost, Field, Vertices
from tileflow.kernels.dynamic.partitions import Partition

Function = Callable[[Vertices], Cost | None]  # a codelet's arithmetic or its cost


def wrapped(codelet: Codelet, wrapper: Callable[[Function, Vertices], Cost | None]) -> Codelet:
    """The codelet, with each of its functions called through `wrapper(function, vertices)`."""
    functions = {name: getattr(codelet, name) for name in ("compute", "reference", "cost")}
    return replace(codelet, **{name: partial(wrapper, each) for name, each in functions.items()})  # type: ignore[arg-type]


def keeping(codelet: Codelet, kept: Mapping[str, str], is_first: bool = False) -> Codelet:
    """The codelet, after each field that is a key of `kept` is copied to the field that it names.

    If the fields have several buckets, the plain field `own` says which to keep. With `is_first`,
    the codelet overwrites what it would otherwise update.
    """
    written = *codelet.writes, *kept.values(), *(codelet.updates if is_first else ())
    return replace(
        wrapped(codelet, partial(_keep, dict(kept))),
        cost=codelet.cost,
        writes=tuple(dict.fromkeys(written)),
        updates=tuple(name for name in codelet.updates if name not in written),
    )


def _keep(kept: Mapping[str, str], function: Function, vertices: Vertices) -> Cost | None:
    for source, destination in kept.items():
        _copy(vertices[source], vertices[destination], vertices.fields.get("own", 0))
    return function(vertices)


def _copy(source: Field, destination: Field, nth: np.ndarray | int) -> None:
    sizes = destination.sizes()
    places = (source.offset + nth * sizes).tolist(), destination.offset.tolist(), sizes.tolist()
    for read, written, size in zip(*places, strict=True):
        destination.data[written : written + size] = source.data[read : read + size]


def passing_on(kept: Mapping[str, str]) -> Codelet:
    """A codelet that only keeps."""
    return keeping(Codelet("PassOn", _nothing, _no_cost, reference=_nothing), kept)


def _nothing(vertices: Vertices) -> None:
    """The exchange has done all the work."""


def _no_cost(vertices: Vertices) -> Cost:
    return Cost(slots=np.zeros(len(vertices)), busy_workers=0, state_bytes=0)


def with_census(codelet: Codelet, partition: Partition) -> Codelet:
    """The codelet of a pass's first step, which also counts what each tile's own bucket holds."""
    return wrapped(codelet, partial(_count, partition))


def _count(partition: Partition, function: Function, vertices: Vertices) -> Cost | None:
    cost, meta, ids = function(vertices), vertices["meta"], vertices["id"]
    if cost is None or not meta.data.size:
        return cost
    words = int(partition.words)
    first_word = meta.offset + vertices.fields.get("own", 0) * words
    buckets = np.lib.stride_tricks.sliding_window_view(meta.data, words)[first_word]
    ids = ids.data[ids.offset] if isinstance(ids, Field) else ids
    held, own = partition.sizes.kit.census(buckets, ids)
    counters = {"spilled_blocks": held - own, "padding_blocks": partition.capacity - held}
    return replace(cost, counters=counters)
