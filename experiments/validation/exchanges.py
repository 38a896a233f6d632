"""The fixed costs of an exchange, and the rate of the host's link."""

from common import blank

import tileflow as tfl


def fixed_cycles() -> float:
    """What an exchange on a C600 costs beyond its transfers: the sync, the entry and the exit."""
    c600 = tfl.target("c600")
    return c600.sync_cycles + c600.exchange_cycles


def latency() -> float:
    """The nanoseconds of a step that sends one word half-way across a GC2."""
    graph = tfl.Graph("gc2")
    here, there = blank(graph, "here", (1,), "float32"), graph.tensor("there", 1, "float32")
    graph.map(here, 0)
    graph.map(there, graph.target.tiles // 2)
    graph.copy(here, there, method="plain")
    return float(graph.plan().profile.seconds) * 1e9


def host_rate() -> float:
    """The Gbit/s between the host and a GC200, which tileflow takes to be the same each way."""
    return tfl.target("gc200").host_bandwidth * 8 / 1e9
