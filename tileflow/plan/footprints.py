"""The memory that supersteps take beside their buffers: for a while, and for the whole program."""

from collections import Counter, defaultdict
from collections.abc import Iterable

import numpy as np

from tileflow.columns import ceil_div, distinct, total
from tileflow.graph.codelets import Field
from tileflow.plan import code
from tileflow.plan.compute import vertex_counts
from tileflow.plan.exchange import exchange_load
from tileflow.plan.prices import takes_part
from tileflow.plan.supersteps import Superstep, remembered


def always_live(uses: Counter[Superstep]) -> dict[str, np.ndarray]:
    """The bytes on each tile, by category, of one site's steps with so many uses each.

    The uses of a step share its code and its vertices, as the calls of an outlined function do. So
    do the slices of one step, as the turns of a loop do, and the largest of them counts.
    """
    slices = defaultdict(list)
    for step in uses:
        slices[step.first_slice or step].append(step)
    tiles = next(iter(uses)).target.total_tiles
    exchange_code, control_code, state = np.zeros((3, tiles), np.int64)
    for first, steps in slices.items():
        exchange_code += np.max([_exchange_code(step) for step in steps], axis=0)
        control_code += np.max([_control_code(step) for step in steps], axis=0)
        control_code += code.CALL_BYTES * uses[first] * takes_part(first)
        state += np.max([_state_bytes(step) for step in steps], axis=0)
    return {
        "meta-info": _table_bytes(uses),
        "vertex state": state,
        "exchange code": exchange_code,
        "control code": control_code,
    }


@remembered
def _exchange_code(step: Superstep) -> np.ndarray:
    nbytes = exchange_load(step).instruction_bytes
    if step.from_host:
        packets = ceil_div(step.host_bytes(), code.HOST_PACKET_BYTES)
        nbytes = packets * (code.HOST_HEADER_BYTES + code.RECEIVE_BYTES)
    return np.asarray(nbytes + code.EXCHANGE_BYTES * (nbytes > 0))


@remembered
def _control_code(step: Superstep) -> np.ndarray:
    launches = vertex_counts(step) + exchange_load(step).copy_vertices
    return np.asarray(code.STEP_BYTES * takes_part(step) + code.LAUNCH_BYTES * launches)


@remembered
def scratch_bytes(step: Superstep) -> list[tuple[str, np.ndarray]]:
    """Each codelet that needs scratch memory, and the copies of messages, with bytes by tile."""
    staged = exchange_load(step).staged_bytes
    needs = [("packed messages", staged)] if staged.any() else []
    for call in step.calls:
        # A tile's six-worker vertices run in turn, so they can share their scratch.
        combine = np.maximum if np.ndim(call.cost.slots) == 3 else np.add
        nbytes = np.zeros(step.target.total_tiles, np.int64)
        combine.at(nbytes, call.tile, np.asarray(call.cost.scratch_bytes))
        if nbytes.any():
            needs.append((call.codelet.name, nbytes))
    return needs


@remembered
def _state_bytes(step: Superstep) -> np.ndarray:
    nbytes = code.COPY_STATE_BYTES * exchange_load(step).copy_vertices
    for call in step.calls:
        np.add.at(nbytes, call.tile, np.asarray(call.cost.state_bytes))
    return nbytes


def _table_bytes(steps: Iterable[Superstep]) -> np.ndarray:
    """The meta-info of some steps on one site. A tile stores a table once, however often used."""
    parts = defaultdict(list)  # by table: the tile, offset and bytes of each part that is used
    for step in steps:
        tiles = step.target.total_tiles
        for call in step.calls:
            for table in call.fields.values():
                if isinstance(table, Field):
                    nbytes = table.shape[:, 0] * table.data.itemsize
                    parts[id(table.data)].append(np.stack([call.tile, table.offset, nbytes]))
    held = np.zeros(tiles, np.int64)
    for used in map(np.hstack, parts.values()):
        stored, _ = distinct(*used)
        tile, _, nbytes = used[:, stored]
        held += total(tile, nbytes, tiles)
    return held
