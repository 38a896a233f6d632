"""What runs, alignment and code cost, against counts made by hand from the GC200's constants."""

import math

import numpy as np
import pytest

import tileflow as tfl
from support import assert_run, graph, simple
from tileflow import kernels

LOOK = simple("look", lambda x: None)
SUBWORD = 1 / 0.194  # cycles a byte


def on_tile(g, shape, tile, dtype="f2"):
    values = np.arange(np.prod(shape)).reshape(shape).astype(dtype)
    g.map(tensor := g.input("x", values), tile)
    return tensor


def copied(source_view, destination_view, shape, tile, dtype="f2"):
    """The profile of a plain copy from tile 0, between views of two tensors of one shape."""
    g = graph(2)
    x, y = on_tile(g, shape, 0, dtype), on_tile(g, shape, tile, dtype)
    g.copy(source_view(x), destination_view(y), method="plain")
    return g.plan().profile.isel(step=0)


def whole(x):
    return x


def exchange(profile):
    return profile.cycles.sel(phase="exchange").values.tolist()


def memory(profile, category):
    return profile.memory_bytes.sel(category=category).values.tolist()


@pytest.mark.parametrize(
    ("source", "destination", "work"),
    [
        (whole, whole, 8 + 2048 / 8),
        (lambda x: x[:, :8], lambda y: y[:, 8:16], 32 * 8 + 512 / 8),
        (lambda x: x[:, :8], lambda y: y[:, 2:10], 32 * 8 + 512 / 0.32),  # shifted by a word
        (lambda x: x[:, :8], lambda y: y[:, 1:9], 32 * 8 + 512 * SUBWORD),  # by a half
        (lambda x: x[0, :31], lambda y: y[0, :31], 8 + 56 / 8 + 4 / 0.32 + 2 * SUBWORD),
        (lambda x: x[:16, :16].T, lambda y: y[:16, :16], 256 * 8 + 512 * SUBWORD),
    ],
)
def test_a_local_copy_costs_by_its_runs_and_their_alignment(source, destination, work):
    profile = copied(source, destination, (32, 32), tile=0)
    assert profile.copy_cycles.values.tolist() == [288 + math.ceil(work), 0]


def test_rows_of_words_go_straight_to_their_places():
    profile = copied(lambda x: x[:, :8], lambda y: y[:, 2:10], (32, 32), tile=1)
    assert exchange(profile) == [147 + 160] * 2  # 128 words, and a quarter more
    assert profile.copy_cycles.sum() + profile.pack_cycles.sum() == 0
    assert memory(profile, "exchange code") == [8 + 32 * 8, 8 + 32 * 12]


def test_the_sender_packs_short_runs():
    profile = copied(lambda x: x[:, 0], lambda y: y[0], (32, 32), tile=1)
    packing = 288 + math.ceil(32 * 8 + 64 * SUBWORD)
    assert profile.pack_cycles.values.tolist() == [packing, 0]
    assert exchange(profile) == [packing + 147 + 20] * 2
    assert profile.copy_cycles.sum() == 0
    assert memory(profile, "scratch") == [64, 0]
    assert memory(profile, "exchange code") == [8 + 8, 8 + 12]


def test_the_receiver_unpacks_short_runs():
    profile = copied(lambda x: x[0], lambda y: y[:, 0], (32, 32), tile=1)
    assert profile.copy_cycles.values.tolist() == [0, 288 + math.ceil(32 * 8 + 64 * SUBWORD)]
    assert exchange(profile) == [147 + 20] * 2
    assert memory(profile, "scratch") == [0, 64]


def test_a_ragged_end_travels_as_a_word_and_is_patched_in():
    profile = copied(lambda x: x[1:200], lambda y: y[1:200], 256, tile=1)
    assert exchange(profile) == [147 + 105] * 2  # 100 words cover the 199 halves
    assert profile.pack_cycles.sum() == 0
    assert profile.copy_cycles[1] == 288 + math.ceil(8 + 2 * SUBWORD)


@pytest.mark.parametrize(
    ("view", "tiles", "is_paired"),
    [
        (np.s_[:256], [2, 3], True),
        (np.s_[:252], [2, 3], False),  # too short
        (np.s_[2:258], [2, 3], False),  # not aligned to 8 bytes
        (np.s_[:256], [1, 2], False),  # not a pair
    ],
)
def test_only_long_aligned_messages_to_a_pair_go_twice_as_fast(view, tiles, is_paired):
    g = graph(4)
    x = on_tile(g, 512, 0)[view]
    with g.compute_set("look") as step:
        step.add(LOOK, tiles, x=x)
    words = x.size / 2 / (1 + is_paired)
    assert exchange(g.plan().profile.isel(step=0))[2] == 147 + round(max(1.05 * words, words + 4))


@pytest.mark.parametrize(
    ("view", "is_copied"), [(np.s_[1:], False), (np.s_[0, 1:], True), (np.s_[:, :8], True)]
)
def test_an_elementwise_vertex_needs_one_aligned_run(view, is_copied):
    g = graph(1)
    x = on_tile(g, (4, 16), 0)
    x[view] += 1
    g.output("x", x)
    expected = np.arange(64, dtype="f2").reshape(4, 16)
    expected[view] += 1
    assert_run(run := g.plan().run(), x=expected)
    has_copy = (run["profile/copy_cycles"].values[:, 0] > 0).tolist()
    assert has_copy == ([True, True] if is_copied else [False])


def test_elementwise_work_on_a_transposed_view_copies_nothing():
    g = graph(4)
    values = np.arange(-512, 512, dtype="f2").reshape(32, 32)
    g.map_linear(x := g.input("x", values))
    g.output("y", kernels.relu(g, x.T))
    assert_run(run := g.plan().run(), y=np.maximum(values.T, 0))
    assert run["profile/copy_cycles"].sum() + run["profile/bytes_sent"].sum() == 0


def code_of_layers(count):
    g = graph(16)
    x = g.input("x", np.ones((64, 64), "f2"))
    for _ in range(count):
        x = kernels.relu(g, x @ g.input("w", np.ones((64, 64), "f2")))
    return g.plan().profile.memory_bytes.max("tile")


def test_equal_operations_share_their_code():
    few, many = code_of_layers(4), code_of_layers(24)
    assert many.sel(category="exchange code") == few.sel(category="exchange code") > 0
    assert many.sel(category="vertex state") == few.sel(category="vertex state") > 0
    calls = (many - few).sel(category="control code")
    assert 20 * 2 * 4 <= calls <= 20 * 3 * 4  # for a product, perhaps its sum, and a ReLU


def test_the_slices_of_a_step_share_their_code():
    def code(slices):
        options = {"rows": 64, "cols": 64, "batch": 64, "density": 1, "partition": "2x2"}
        profile = tfl.build("gradw", tiles=4, batch_split=slices, **options).plan().profile
        return memory(profile, "exchange code") + memory(profile, "vertex state")

    assert code(32) == code(8)
    assert min(code(8)) > 0


def test_the_stacks_are_a_part_of_the_reserve():
    for reserved, stacks in (16384, 3168), (1000, 1000):
        profile = graph(1, reserved_memory=reserved).plan().profile
        assert memory(profile, "stacks") + memory(profile, "reserve") == [stacks, reserved - stacks]


def test_a_stream_waits_for_the_host_and_crosses_the_exchange():
    g = graph(2, clock="1GHz", host_bandwidth="1GB/s")
    with g.repeat(3):
        g.stream("x", np.ones((3, 4096), "f2"))
    profile = g.plan().profile
    assert profile.host_cycles.item() == 3 * 8192
    assert profile.total_cycles == 3 * (90 + 8192 + 147 + round(1.05 * 1024))
