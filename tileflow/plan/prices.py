"""Cycles from loads. The plan prices its steps here, and the chooser its estimates.

A superstep is a sync, an exchange and a compute phase. On each chip, the exchange and the compute
phase last as long as they do on that chip's slowest tile.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tileflow.graph.candidates import Estimate
from tileflow.graph.layouts import Site
from tileflow.plan.compute import ComputeLoad, compute_load
from tileflow.plan.exchange import exchange_load
from tileflow.plan.supersteps import Superstep
from tileflow.targets import Target


def receiving_cycles(target: Target, nbytes: Any, paired_bytes: Any, messages: Any) -> Any:
    """The time for a tile to receive `nbytes`, of which its neighbour receives `paired_bytes` too.

    On a machine with paired receives, those come at twice the rate.
    """
    saved_bytes = paired_bytes // 2 if target.paired_receive else 0
    return target.exchange_time(nbytes - saved_bytes, messages)


def estimated_cycles(target: Target, step: Estimate) -> Any:
    """The length of one run of a step that is only estimated.

    Unlike `movement`, this knows nothing of the time that tiles take to send, or of the links.
    """
    exchange = receiving_cycles(target, step.received_bytes, step.paired_bytes, step.messages)
    return target.sync_cycles + exchange + target.copy_time(step.copied_bytes) + step.compute_cycles


@dataclass(frozen=True)
class Movement:
    """The cycles that one run of a superstep spends before its vertices start.

    Arrays are by the chips of the superstep's own machine, and then by the tiles of each.
    """

    sync: np.ndarray  # [chip]; a chip with no part in the step has none
    exchange: np.ndarray  # [chip, tile]
    copying: np.ndarray  # [chip, tile]
    is_linked: np.ndarray  # [chip]: it sends or receives over the links, so it waits for the others
    link_bytes: np.ndarray  # by bundle of the machine's links
    link_cycles: int

    def length(self, compute: ComputeLoad) -> np.ndarray:
        """How long each chip takes over the whole superstep."""
        computing = self.copying + compute.cycles.reshape(self.copying.shape)
        return self.sync + self.exchange.max(axis=1) + computing.max(axis=1)


def movement(step: Superstep, site: Site, machine: Target) -> Movement:
    """The sync, the exchange and the local copies of a superstep that runs on a site.

    A tile sends and receives at once, so it is busy for the longer of the two. If any of that is
    with another chip, it first waits for the links.
    """
    load, by_chip = exchange_load(step), (site.ipus, site.tiles)
    link_bytes = _link_bytes(load.between_chips, site, machine)
    link_cycles = machine.link_time(link_bytes)

    sending = machine.exchange_time(load.bytes_sent, load.messages_sent)
    receiving = receiving_cycles(
        machine, load.bytes_received, load.paired_bytes, load.messages_received
    )
    exchange = link_cycles * load.uses_links + np.maximum(sending, receiving)
    is_linked = np.asarray(load.uses_links.reshape(by_chip).any(axis=1))
    sync = np.where(is_linked, machine.sync_time(True), machine.sync_time(False))
    return Movement(
        sync=sync * _takes_part(step).reshape(by_chip).any(axis=1),
        exchange=exchange.astype(np.int64).reshape(by_chip),
        copying=machine.copy_time(load.bytes_copied).astype(np.int64).reshape(by_chip),
        is_linked=is_linked,
        link_bytes=link_bytes,
        link_cycles=link_cycles,
    )


def _link_bytes(between_chips: np.ndarray, site: Site, machine: Target) -> np.ndarray:
    """The load on each bundle of links, from the bytes [sender, receiver] of a site's chips."""
    source, destination = np.nonzero(between_chips)
    if not len(source):
        return np.zeros(len(machine.links.width), np.int64)
    chips, nbytes = np.array(site.chips), between_chips[source, destination]
    return machine.links.loads(chips[source], chips[destination], nbytes)


def _takes_part(step: Superstep) -> np.ndarray:
    """Which tiles have anything to do. In a step that is quite empty, all still sync."""
    load = exchange_load(step)
    moves_bytes = load.bytes_sent + load.bytes_received + load.bytes_copied > 0
    is_active = moves_bytes | compute_load(step).has_vertices
    if step.streamed:
        is_active |= step.streamed.nbytes > 0
    return is_active if is_active.any() else ~is_active
