"""Cycles from loads. The plan prices its steps here, and the chooser its estimates.

A superstep is a sync, an exchange and a compute phase. On each chip, the exchange and the compute
phase last as long as they do on that chip's slowest tile. The copies that pack messages belong to
the exchange, and all other copies to the compute phase.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tileflow.columns import ceil_div
from tileflow.graph.candidates import Estimate
from tileflow.graph.layouts import Site
from tileflow.plan.code import HOST_PACKET_BYTES
from tileflow.plan.compute import ComputeLoad, vertex_counts
from tileflow.plan.exchange import ExchangeLoad, exchange_load
from tileflow.plan.supersteps import Superstep, remembered
from tileflow.targets import LEAST_PAIRED_BYTES, WORD_BYTES, Target


def estimated_cycles(target: Target, step: Estimate) -> Any:
    """The length of one run of a step that is only estimated.

    Its messages are taken to be aligned and in one run each. Unlike `movement`, this knows nothing
    of the time that tiles take to send, or of the links.
    """
    may_pair = target.paired_receive & (step.received_bytes >= step.messages * LEAST_PAIRED_BYTES)
    exchange = _receiving(target, step.received_bytes, step.paired_bytes * may_pair, step.messages)
    copying = target.copy_time(step.copied_bytes, step.copied_runs)
    return target.sync_cycles + exchange + copying + step.compute_cycles


def _receiving(target: Target, nbytes: Any, paired_bytes: Any, fragments: Any) -> Any:
    """The time for a tile to receive `nbytes`, of which `paired_bytes` come at twice the rate."""
    return target.exchange_time(nbytes - paired_bytes / 2, fragments)


@dataclass(frozen=True)
class Movement:
    """The cycles that one run of a superstep spends before its vertices start.

    Arrays are by the chips of the superstep's own machine, and then by the tiles of each.
    """

    sync: np.ndarray  # [chip]; a chip with no part in the step has none
    exchange: np.ndarray  # [chip, tile]
    packing: np.ndarray  # [chip, tile]: the part of the exchange in which it copies what it sends
    copying: np.ndarray  # [chip, tile]
    is_linked: np.ndarray  # [chip]: it sends or receives over the links, so it waits for the others
    link_cycles: int
    host_cycles: int  # on the chip that takes longest with the host

    def length(self, compute: ComputeLoad) -> np.ndarray:
        """How long each chip takes over the whole superstep."""
        computing = self.copying + compute.cycles.reshape(self.copying.shape)
        return self.sync + self.exchange.max(axis=1) + computing.max(axis=1)


def movement(
    step: Superstep, site: Site, machine: Target, link_sharers: Site | None = None
) -> Movement:
    """The sync, the exchange and the local copies of a superstep that runs on a site.

    A tile sends and receives at once, so it is busy for the longer of the two. It first waits for
    its chip's slowest tile to pack, and for the links if it has to do with another chip. The
    replicas of `link_sharers` are taken to load the links with the same step at the same time.
    """
    load, by_chip = exchange_load(step), (site.ipus, site.tiles)
    link_bytes = link_loads(step, link_sharers or site, machine)
    link_cycles = machine.link_time(link_bytes, load.relay_rounds)
    packing = _with_fixed_cost(load.packing_cycles, machine).reshape(by_chip)

    on_chip = _time_on_chip(load, machine).reshape(by_chip)
    waiting = link_cycles * load.uses_links.reshape(by_chip) + packing.max(axis=1, keepdims=True)
    exchange = (on_chip + waiting) * (on_chip > 0)
    is_linked = np.asarray(load.uses_links.reshape(by_chip).any(axis=1))
    host_cycles = 0
    if step.from_host:
        nbytes = step.host_bytes().reshape(by_chip)
        exchange, host_cycles = _streaming(nbytes, step.host_seconds, machine)
        if step.to_host and np.count_nonzero(nbytes.any(axis=1)) > 1:  # the host waits for all
            is_linked = np.asarray(nbytes.any(axis=1))

    return Movement(
        sync=_sync(is_linked, site, machine) * takes_part(step).reshape(by_chip).any(axis=1),
        exchange=exchange.astype(np.int64),
        packing=packing,
        copying=_with_fixed_cost(load.copying_cycles, machine).reshape(by_chip),
        is_linked=is_linked,
        link_cycles=link_cycles,
        host_cycles=host_cycles,
    )


def _with_fixed_cost(copy_work: np.ndarray, machine: Target) -> np.ndarray:
    return np.asarray(copy_work + machine.copy_cycles * (copy_work > 0))


def _time_on_chip(load: ExchangeLoad, machine: Target) -> np.ndarray:
    sending = machine.exchange_time(load.words_sent * WORD_BYTES, load.fragments_sent)
    received, paired = load.words_received * WORD_BYTES, load.paired_words * WORD_BYTES
    receiving = _receiving(machine, received, paired, load.fragments_received)
    return np.asarray(np.maximum(sending, receiving))


def _streaming(nbytes: np.ndarray, seconds: float, machine: Target) -> tuple[np.ndarray, int]:
    """The exchange [chip, tile] of these bytes with the host, and the host's part of it.

    Each chip has its own connection, and its bytes also take one pass over its exchange. The host
    works for so many `seconds` besides.
    """
    transfer_seconds = nbytes.sum(axis=1, keepdims=True) / machine.host_bandwidth
    from_host = np.ceil((transfer_seconds + seconds) * machine.clock)
    on_chip = machine.exchange_time(nbytes, ceil_div(nbytes, HOST_PACKET_BYTES))
    return (from_host + on_chip) * (nbytes > 0), int(from_host.max())


def _sync(is_linked: np.ndarray, site: Site, machine: Target) -> np.ndarray:
    """Each chip's barrier. That of the linked chips spans the ladder from the first to the last."""
    linked = np.array(site.chips)[: site.ipus][is_linked]
    span = int(np.ptp(linked)) + 1 if len(linked) else 1
    return np.where(is_linked, machine.sync_time(True, span), machine.sync_time(False))


def link_loads(step: Superstep, site: Site, machine: Target) -> np.ndarray:
    """The bytes on each bundle of the machine's links, in one run of a superstep."""
    between_chips = exchange_load(step).between_chips
    source, destination = np.nonzero(between_chips)
    if not len(source):
        return np.zeros(len(machine.links.width), np.int64)
    chips, nbytes = site.chip_table, np.tile(between_chips[source, destination], site.replicas)
    return machine.links.loads(chips[:, source].ravel(), chips[:, destination].ravel(), nbytes)


@remembered
def takes_part(step: Superstep) -> np.ndarray:
    """Which tiles have anything to do. In a step that is quite empty, all still sync."""
    load = exchange_load(step)
    moves_bytes = load.bytes_sent + load.bytes_received + load.copying_cycles > 0
    is_active = moves_bytes | (vertex_counts(step) > 0)
    if step.from_host:
        is_active |= step.host_bytes() > 0
    return np.asarray(is_active if is_active.any() else ~is_active)
