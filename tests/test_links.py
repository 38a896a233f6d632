from collections import Counter

import numpy as np
import pytest

import tileflow as tfl
from support import assert_run, graph
from tileflow.links import Links


def route(source, destination, ipus, torus):
    """Hop by hop: (from, to, use)."""
    cards, hops, at = -(-ipus // 2), [], source
    if source // 2 == destination // 2:
        return [(source, destination, "card")]
    if at % 2 != destination % 2 and at ^ 1 < ipus:
        hops.append((at, at := at ^ 1, "rung"))
    ahead = (destination // 2 - source // 2) % cards
    up = destination > source
    if torus:  # a tie goes up from odd cards
        up = 2 * ahead < cards or (2 * ahead == cards and source // 2 % 2)
    while at // 2 != destination // 2:
        hops.append((at, at := (at + (2 if up else -2)) % (2 * cards), "up" if up else "down"))
    return hops + [(at, destination, "rung")] * (at != destination)


@pytest.mark.parametrize("topology", ["ladder", "torus"])
@pytest.mark.parametrize("ipus", [2, 3, 4, 7, 8, 10])
def test_loads_are_those_of_walking_each_route(ipus, topology):
    links, expected = Links(ipus, topology), Counter()
    source, destination = np.nonzero(~np.eye(ipus, dtype=bool))
    nbytes = np.random.default_rng(ipus).integers(1, 1000, len(source))
    for a, b, amount in zip(source.tolist(), destination.tolist(), nbytes, strict=True):
        for hop in route(a, b, ipus, topology == "torus" and ipus in (8, 10)):
            expected[hop] += amount
    names = zip(links.source, links.destination, links.use, strict=True)
    assert (
        +Counter(dict(zip(names, links.loads(source, destination, nbytes), strict=True)))
        == expected
    )


def copies(pairs, **fields):
    """The profile of 40,000 bytes going between each pair of tiles, on 8 chips of 2."""
    g = graph(2, ipus=8, clock="1GHz", link_bandwidth="1GB/s", **fields)
    x, y = (
        g.input("x", np.ones((len(pairs), 10**4), "f4")),
        g.tensor("y", (len(pairs), 10**4), "f4"),
    )
    for k, (source, destination) in enumerate(pairs):
        g.map(x[k], source), g.map(y[k], destination)
    g.copy(x, y), g.output("y", y)
    assert_run(result := g.plan().run(), y=np.ones(x.shape, "f4"))
    return result["profile"].to_dataset().isel(step=0)


def test_bytes_on_a_chip_use_no_link():
    profile = copies([(0, 1)])
    assert (profile.bytes_sent.sum(), profile.interchip_bytes_sent.sum()) == (40000, 0)
    assert profile.total_cycles == 90 + 147 + 10500  # 10,000 words, and 5% of slack


def test_flows_contend_for_a_link_that_they_share():
    # Chip 0 to 4 and 2 to 6 both take the two links from 2 to 4; 1 to 5 is on the other rail.
    assert copies([(0, 8)]).link_cycles == copies([(0, 8), (2, 10)]).link_cycles == 1490 + 20000
    shared = copies([(0, 8), (4, 12)])
    assert shared.link_cycles == 1490 + 40000
    busiest = shared.link_bytes[shared.link_bytes.argmax("link")]
    assert (busiest.link_source, busiest.link_destination, busiest) == (2, 4, 80000)
    sync = 90 + 240 + 4 * 20  # the barrier spans seven chips
    assert shared.total_cycles == sync + 1490 + 40000 + 147 + 10500


def test_a_torus_takes_the_short_way_round():
    assert copies([(0, 12)]).link_bytes.sum() == 3 * 40000
    assert copies([(0, 12)], topology="torus").link_bytes.sum() == 40000


def test_a_multicast_crosses_once_for_each_chip():
    g = graph(4, ipus=2)
    g.map(x := g.input("x", np.arange(100, dtype="f4")), 0)
    g.map_blocked(y := g.tensor("y", (8, 100), "f4"), (8, 1))
    g.copy(x, y), g.output("y", y)
    assert_run(result := g.plan().run(), y=np.tile(np.arange(100, dtype="f4"), (8, 1)))
    profile = result["profile"].to_dataset().sum()
    assert (profile.bytes_sent, profile.interchip_bytes_sent, profile.link_bytes) == (800, 400, 400)
    assert (profile.bytes_received, profile.interchip_bytes_received) == (2800, 1600)


def test_a_layer_too_large_is_told_its_chips():
    with pytest.raises(tfl.OutOfTileMemory, match="at least 5 IPUs of 4"):
        tfl.run("gradw", rows=4096, cols=4096, batch=512, tiles=4, ipus=2)


@pytest.mark.parametrize("topology", ["ladder", "torus"])
@pytest.mark.parametrize("ipus", [2, 3, 4, 7, 8, 12])
def test_a_relay_reaches_every_listener_in_its_rounds(ipus, topology):
    rng = np.random.default_rng(ipus)
    origins = rng.integers(ipus, size=200)
    wants = (rng.random((200, ipus)) < rng.random((200, 1))) & (np.arange(ipus) != origins[:, None])
    payload, listener = np.nonzero(wants)
    relay = Links(ipus, topology).relay(payload, origins[payload], listener)
    has_it = np.arange(ipus) == origins[:, None]
    for _ in range(relay.rounds):
        has_it[payload, listener] |= has_it[payload, relay.source]
    assert has_it[payload, listener].all()


def test_relayed_payloads_cross_each_link_once():
    """Each of 8 chips sends a byte to all. The last card gets three over each rail."""
    links = Links(8, "ladder")
    origin, listener = np.indices((8, 8)).reshape(2, -1)
    loads, rounds = links.multicast_loads(origin, origin, listener, np.ones(64, int))
    assert loads[links.use == "up"].tolist() == [1, 1, 2, 2, 3, 3]
    assert loads[links.use == "down"].tolist() == [3, 3, 2, 2, 1, 1]
    assert loads[links.use == "card"].tolist() == [4] * 8
    assert not loads[links.use == "rung"].any()
    assert rounds == 4  # three along a rail, and one across a card
