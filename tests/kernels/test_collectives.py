import numpy as np
import pytest

import tileflow as tfl
from support import assert_forms_agree, assert_run, choices, graph, special_halves
from tileflow import kernels
from tileflow.kernels.reduction import ring, rounds
from tileflow.kernels.reduction.partials import sum_partials, summing_link_cycles

METHODS = ["auto", "rounds", "direct", "pipelined", "ring"]
# A chip of 16 tiles with these links is bound by them as one of 1,472 tiles is by the real ones.
SLOW_LINKS = {"link_bandwidth": "160MB/s"}


def small(*shape):
    """Integers whose sums are exact in half."""
    return np.random.default_rng(0).integers(-2, 3, shape).astype(np.float16)


def unseen(g, *shape):
    """An input of halves for a graph that is only planned."""
    return g.input("x", np.broadcast_to(np.float16(0), shape))


def planned(kernel, ipus, size, tiles=16, method="auto", **fields):
    """The profile of a collective on a vector of halves, on tiles with room for any size."""
    g = graph(tiles, ipus=ipus, tile_memory="1GiB", **fields)
    x = unseen(g, size) if kernel == "all_gather" else unseen(g, ipus, size)
    g.output("y", getattr(kernels, kernel)(g, x, method=method))
    return g.plan().profile


def bytes_through_a_link(profile, target):
    """The bytes on the busiest single link in each step, summed over the steps."""
    return (profile.link_bytes.transpose("step", "link").values / target.links.width).max(1).sum()


def linked_steps(profile):
    return int((profile.link_bytes.sum("link") > 0).sum())


@pytest.fixture
def two_rings(monkeypatch):
    """Small tensors take the pattern that large ones do."""
    monkeypatch.setattr(ring, "TWO_RINGS_FROM", {16: 0})


def assert_collectives_are_right(ipus, size, method):
    g, x = graph(3, ipus=ipus), small(ipus, size)
    scattered = kernels.reduce_scatter(g, g.input("x", x), method=method)
    everywhere = kernels.all_reduce(g, g.input("y", x), "float32", method=method)
    g.output("scattered", scattered)
    g.output("everywhere", everywhere)
    g.output("gathered", kernels.all_gather(g, scattered, method=method))
    sums = np.tile(x.sum(axis=0), (ipus, 1)) + np.float16(0)
    assert_run(g.plan().run(), scattered=sums[0], everywhere=sums.astype("f4"), gathered=sums)
    for chip in range(ipus if size else 0):
        assert {tile // 3 for tile, _ in everywhere[chip].regions()} == {chip}


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    ("ipus", "size"),
    [(1, 7), (2, 1), (2, 500), (3, 7), (4, 0), (4, 500), (5, 999), (6, 1), (6, 500)],
)
def test_collectives(ipus, size, method):
    assert_collectives_are_right(ipus, size, method)


@pytest.mark.parametrize(("ipus", "size"), [(3, 1), (4, 501), (7, 300)])
def test_two_opposite_rings(two_rings, ipus, size):
    assert_collectives_are_right(ipus, size, "ring")


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("chips", [[2], [1, 3], [0, 2, 3]])
def test_collectives_work_among_the_chips_in_use(chips, method):
    g, x = graph(3, ipus=4), small(len(chips), 200)
    with g.on(chips):
        g.output("sums", sums := kernels.all_reduce(g, g.input("x", x), method=method))
    expected = np.tile(x.sum(axis=0), (len(chips), 1)) + np.float16(0)
    assert_run(g.plan().run(), sums=expected)
    np.testing.assert_array_equal(g.reference()["sums"], expected)
    for place, chip in enumerate(chips):
        assert {tile // 3 for tile, _ in sums[place].regions()} == {chip}


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("dtype", ["bool", "int8", "uint32"])
def test_any_type_and_view_can_be_gathered(method, dtype):
    g, x = graph(3, ipus=4), np.random.default_rng(0).integers(0, 2, (30, 21)).astype(dtype)
    g.output("y", kernels.all_gather(g, g.input("x", x).T[1:], method=method))
    assert_run(g.plan().run(), y=np.stack([x.T[1:]] * 4))


def test_a_long_gather_is_first_collected_on_each_chip(monkeypatch):
    monkeypatch.setattr(rounds, "MOST_MESSAGES", 0)
    g, x = graph(7, ipus=5), small(3001)
    g.output("y", kernels.all_gather(g, g.input("x", x), method="direct"))
    run = g.plan().run()
    assert_run(run, y=np.stack([x] * 5))
    assert (run["profile/link_cycles"] > 0).values.tolist() == [False, True]


def test_mistakes():
    g = graph(3, ipus=4)
    x = g.input("x", small(4, 8))
    with g.on([0, 1]), pytest.raises(tfl.TileflowError, match="must be the 2 chips"):
        kernels.reduce_scatter(g, x)
    with pytest.raises(tfl.TileflowError, match=r"method.*ring"):
        kernels.all_gather(g, x, method="tree")


@pytest.mark.parametrize("method", ["rounds", "ring"])
def test_an_all_reduce_sends_the_least_that_it_can(method):
    profile = planned("all_reduce", 8, 4096, tiles=4, method=method)
    sent = profile.interchip_bytes_sent.sum("step").groupby("ipu").sum()
    assert (sent == 2 * 7 / 8 * 4096 * 2).all()


def scattered(x, method):
    """The values of a reduce-scatter, and the chip that each of them is on."""
    g = graph(2, ipus=len(x))
    g.output("y", y := kernels.reduce_scatter(g, g.input("x", x), method=method))
    owner = np.empty(x.shape[1], int)
    for tile, region in y.regions():
        owner[region] = tile // 2
    return g.plan().run()["outputs/y"].values, owner


def chain(terms):
    """The sum in half, one term after another."""
    return np.add.accumulate(np.array(terms, np.float16))[-1]


@pytest.mark.parametrize("order", [[0, 1], [0, 2, 4, 3, 1], [0, 2, 4, 6, 7, 5, 3, 1]])
def test_a_ring_rounds_at_each_chip_and_meets_in_the_middle(order):
    chips = len(order)
    x = np.random.default_rng(1).normal(size=(chips, 160)).astype("f2")
    values, owners = scattered(x, "ring")
    for element, owner in enumerate(owners):
        from_owner = x[np.roll(order, -order.index(owner)), element]
        clockwise = chain([*from_owner[chips - chips // 2 :], from_owner[0]])
        anticlockwise = chain([0, *from_owner[1 : chips - chips // 2][::-1]])
        assert values[element] == clockwise + anticlockwise


def test_two_rings_each_sum_half_of_a_fragment(two_rings):
    order, x = [0, 2, 3, 1], np.random.default_rng(1).normal(size=(4, 160)).astype("f2")
    values, owners = scattered(x, "ring")
    for element, owner in enumerate(owners):
        others = np.roll(order, -order.index(owner))[1:]
        path = others if element % 40 < 20 else others[::-1]
        assert values[element] == chain(x[[*path, owner], element])


def test_rounds_sum_in_pairs_and_the_direct_method_rounds_once():
    x = np.random.default_rng(1).normal(size=(4, 160)).astype("f2")
    for method in "rounds", "pipelined":
        np.testing.assert_array_equal(scattered(x, method)[0], (x[0] + x[1]) + (x[2] + x[3]))
    np.testing.assert_array_equal(scattered(x, "direct")[0], x.sum(0, "f4").astype("f2"))


@pytest.mark.parametrize("method", METHODS)
def test_a_float32_sum_of_halves_does_not_saturate_on_its_way(method):
    g = graph(2, ipus=4)
    x = g.input("x", np.full(4, 40_000, "f2"))
    g.output("y", kernels.reduce_scatter(g, x, "float32", method=method))
    assert_run(g.plan().run(), y=np.float32(160_000))


def test_both_forms_of_a_ring_round_alike():
    g = graph(2, ipus=4, rounding="stochastic")
    x = g.input("x", special_halves(np.random.default_rng(0), (4, 333)))
    g.output("y", kernels.all_reduce(g, x, method="ring"))
    assert_forms_agree(g)


@pytest.mark.parametrize(
    ("kernel", "ipus", "nbytes", "steps"),
    [
        ("reduce_scatter", 2, 2**26, 1),
        ("reduce_scatter", 4, 1_245_182, 2),
        ("reduce_scatter", 4, 1_245_184, 3),
        ("reduce_scatter", 8, 4_980_734, 4),
        ("reduce_scatter", 8, 4_980_736, 7),
        ("reduce_scatter", 16, 39_845_888, 15),
        ("reduce_scatter", 17, 2**26, 8),
        ("all_gather", 4, 4 * 622_590, 2),
        ("all_gather", 4, 4 * 622_592, 3),
    ],
)
def test_the_sizes_at_which_a_ring_changes_its_pattern(kernel, ipus, nbytes, steps):
    assert linked_steps(planned(kernel, ipus, nbytes // 2, method="ring")) == steps


def test_a_ring_keeps_to_the_edge_of_the_ladder():
    profile, links = planned("all_reduce", 8, 4096, method="ring"), tfl.target(ipus=8).links
    is_on_edge = np.isin(links.use, ["up", "down"])
    is_on_edge |= (links.use == "card") & np.isin(links.source, [0, 1, 6, 7])
    np.testing.assert_array_equal(profile.link_bytes.sum("step") > 0, is_on_edge)


@pytest.mark.parametrize("kernel", ["reduce_scatter", "all_gather"])
@pytest.mark.parametrize("ipus", [2, 4, 6, 16])
@pytest.mark.parametrize("size", [256, 2**16, 2**22])
def test_the_default_is_the_fastest_method(kernel, ipus, size):
    methods = [each for each in METHODS if each != "pipelined" or ipus <= 6]
    auto, *others = (planned(kernel, ipus, size, 64, each).total_cycles.item() for each in methods)
    assert auto == min(others)


def test_the_default_falls_back_to_rounds_if_the_fastest_does_not_fit(monkeypatch):
    """A tile holds 256 KiB of the result. Rounds add half as much, and a collected copy 256 KiB."""
    monkeypatch.setattr(rounds, "MOST_MESSAGES", 0)
    for tile_memory, method in ("624KiB", "direct"), ("480KiB", "rounds"):
        g = graph(32, ipus=16, tile_memory=tile_memory)
        g.output("y", kernels.all_gather(g, unseen(g, 2**22)))
        assert choices(g.plan().run(values=False), "all-gather") == {"method": method}


def test_the_summary_names_the_method():
    g = graph(16, ipus=16, tile_memory="1GiB", **SLOW_LINKS)
    g.output("y", kernels.all_reduce(g, unseen(g, 16, 2**22)))
    run = g.plan().run(values=False)
    assert choices(run, "reduce-scatter") == {"method": "ring"}
    assert choices(run, "all-gather") == {"method": "direct"}


def least_bytes_through_a_link(ipus, nbytes):
    """A lower bound for an all-gather, and with the directions reversed for a reduce-scatter.

    Each of n chips starts with 1/n of the bytes. The card at the end of the ladder starts with 2/n,
    and must receive the other (n - 2)/n through its four links, two on each rail. Of two chips,
    each must receive 1/2 through the card's four. With an odd n, the last chip is alone on its card
    and must receive (n - 1)/n through the two links of its rail.
    """
    if ipus == 2:
        return nbytes / 2 / 4
    if ipus % 2:
        return nbytes * (ipus - 1) / ipus / 2
    return nbytes * (ipus - 2) / ipus / 4


@pytest.mark.parametrize("kernel", ["reduce_scatter", "all_gather"])
@pytest.mark.parametrize("ipus", [2, 3, 4, 6, 8, 12, 16, 32, 64])
def test_the_links_are_near_their_lower_bound(kernel, ipus):
    """See `least_bytes_through_a_link` for the bound."""
    size = 3 * 2**22
    carried = bytes_through_a_link(planned(kernel, ipus, size, **SLOW_LINKS), tfl.target(ipus=ipus))
    assert 1 <= carried / least_bytes_through_a_link(ipus, 2 * size) <= 1.3


def partials_on(g, holders, values):
    """Partials [count, member, rows, columns], of which each group holds some columns."""
    partials = g.input("partials", values)
    count, _, _, columns = values.shape
    for (group, member), chip in np.ndenumerate(holders):
        left, right = (k * columns // len(holders) for k in (group, group + 1))
        for nth in range(count):
            g.map(
                partials[nth, member, :, left:right], chip * g.target.tiles + nth % g.target.tiles
            )
    return partials


HOLDERS = [
    [[0, 1, 2, 3, 4, 5, 6, 7]],
    [[0, 1], [2, 3], [4, 5], [6, 7]],
    [[0, 2, 4, 6], [1, 3, 5, 7]],
    [[0, 1, 2, 3], [4, 5, 6, 7]],
    [[1, 4, 6]],
    [[0, 1], [2, 3], [0, 1]],  # a chip holds two boxes
]


@pytest.mark.parametrize("holders", HOLDERS)
@pytest.mark.parametrize("count", [1, 3, 17])
@pytest.mark.parametrize("link_bandwidth", ["14.6GB/s", "1MB/s"])  # slow links favour the ring
def test_partials_end_evenly_spread_over_the_chips_that_held_them(holders, count, link_bandwidth):
    g, holders = graph(4, ipus=8, link_bandwidth=link_bandwidth), np.array(holders)
    values = small(count, holders.shape[1], 24, 48).astype("f4")
    g.output("sum", total := sum_partials(g, partials_on(g, holders, values), "float16"))
    assert_run(g.plan().run(), sum=(values.sum((0, 1)) + 0).astype("f2"))
    tile, _, shape = total.homes()
    held = np.bincount(tile // 4, shape.prod(axis=1), minlength=8)
    np.testing.assert_array_equal(
        held, np.bincount(holders.ravel(), minlength=8) * 24 * 48 / holders.size
    )


@pytest.mark.parametrize(
    ("holders", "least"),
    [
        # Each chip sends its partner half of a block, over the four links of their card.
        (np.arange(16).reshape(8, 2), 1 / 2 / 4),
        # The chip at the end of a rail sends 7/8 of a block, over the two links of that rail.
        (np.arange(16).reshape(8, 2).T, 7 / 8 / 2),
        # The card at the end sends 14/16 of the block, over its four links.
        (np.arange(16).reshape(1, 16), 14 / 16 / 4),
    ],
)
def test_partials_cross_each_link_about_once(holders, least):
    g, size = graph(16, ipus=16, tile_memory="1GiB", **SLOW_LINKS), 2048 * 2048
    shape = 1, holders.shape[1], 2048, 2048 * len(holders)
    partials = g.input("partials", np.broadcast_to(np.float16(0), shape))
    for (group, member), chip in np.ndenumerate(holders):
        start = np.array([0, member, 0, 2048 * group]) + np.outer(range(16), [0, 0, 128, 0])
        g.map(partials.boxes(start, [1, 1, 128, 2048]), chip * 16 + np.arange(16))
    g.output("sum", sum_partials(g, partials, "float16"))
    profile = g.plan().profile
    assert 1 <= bytes_through_a_link(profile, g.target) / (2 * size * least) <= 1.3
    estimate = summing_link_cycles(g, holders, size, "float16")
    assert estimate == pytest.approx(profile.link_cycles.sum().item(), rel=0.1)
