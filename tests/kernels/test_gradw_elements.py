"""`sparse_gradw` with single elements, under tileflow's own planner."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tileflow as tfl
from support import MODES, assert_forms_agree, assert_run, choices, cycles, graph, special_values
from tileflow.kernels.gradw.elements.vertices import Lines


def mask_of(kind, rows, cols, rng):
    row, col = np.indices((rows, cols))
    return {
        "uniform": rng.random((rows, cols)) < 0.2,
        "sparse": rng.random((rows, cols)) < 0.01,
        "banded": abs(row * cols / rows - col) < 3,
        "power-law": rng.random((rows, cols)) < 4 / (1 + row * col) ** 0.7,
        "empty": row < 0,
        "full": row >= 0,
    }[kind]


KINDS = "uniform", "sparse", "banded", "power-law", "empty", "full"


def layer(rows, cols, batch, kind="uniform", dtype="float16"):
    """Small integers, whose sums are exact in any order."""
    rng = np.random.default_rng([rows, cols, batch])
    q, s = (rng.integers(-3, 4, (batch, n)).astype(dtype) for n in (rows, cols))
    return {"q": q, "s": s, "mask": mask_of(kind, rows, cols, rng)}


def exact(q, s, mask):
    return (q.T.astype(int) @ s.astype(int))[mask].astype(q.dtype).reshape(-1, 1, 1)


def checked_run(inputs, **parameters):
    result = tfl.run("gradw", inputs, block=1, dtype=inputs["q"].dtype.name, **parameters)
    assert_run(result, grad=exact(**inputs))
    return result


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("dtype", "target"), [("float16", "gc200"), ("float32", "gc2")])
def test_any_mask_is_exact(kind, dtype, target):
    inputs = layer(53, 70, 22, kind, dtype)
    result = checked_run(inputs, target=target, tiles=7)
    row, col = np.nonzero(inputs["mask"])
    assert (result["outputs/grad"].block_row == row).all()
    assert (result["outputs/grad"].block_col == col).all()
    assert result["profile/flops"] == 2 * len(row) * 22


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.data())
def test_pinned_choices_are_honoured_for_any_sizes(data):
    rows, cols, batch = (data.draw(st.integers(1, 40)) for _ in range(3))
    shares = data.draw(st.integers(1, min(batch, 3)))
    slices = data.draw(st.integers(1, min(batch // shares, 4)))
    partition = data.draw(st.sampled_from(["1x1", "2x2", "1x4", "3x1"]))
    kind, dtype = data.draw(st.sampled_from(KINDS)), data.draw(st.sampled_from(["f2", "f4"]))
    pins = {"batch_parallel": shares, "batch_split": slices, "partition": partition}
    result = checked_run(layer(rows, cols, batch, kind, dtype), tiles=12, **pins)
    assert choices(result, "gradw") == {"method": "vector", **pins}


@pytest.mark.parametrize(
    ("batch", "options"),
    [
        (24, {"ipus": 2}),
        (21, {"ipus": 4, "batch_parallel": 2, "partition": "1x2"}),
        (24, {"ipus": 2, "parallel": "data", "batch_split": 2}),
        (27, {"ipus": 4, "parallel": "data", "batch_parallel": "auto"}),
        (2, {"ipus": 2, "parallel": "data"}),
        (24, {"placement": "linear", "method": "auto"}),
    ],
)
def test_several_chips_and_given_mappings_are_exact(batch, options):
    checked_run(layer(45, 38, batch, "power-law"), tiles=4, **options)


def test_data_parallel_chips_follow_the_reference():
    inputs = layer(9, 11, 16)
    g = tfl.build("gradw", inputs, block=1, tiles=2, ipus=2, parallel="data")
    assert (g.reference()["grad"] == exact(**inputs)).all()


def test_worked_example_of_the_slots():
    """Seven elements of one row, in two slices of three vectors."""
    inputs = layer(1, 7, 24, "full")
    profile = checked_run(inputs, tiles=1, batch_split=2)["profile"]
    products = 33 + 7 + (12 + 3) * np.array([1, 2, 1, 1, 1, 1])
    assert (profile["slots"][0, 0] == products + 12 + (np.arange(6) < 4)).all()
    assert (profile["slots"][1, 0] == products + 5).all()
    assert profile["counted"][:2].all()


def test_a_vertex_reads_only_the_lines_that_it_uses():
    lines = Lines.of(np.array([7, 2, 3, 7, 9, 4, 4]), bounds=np.array([0, 5, 7]))
    assert lines.nth.tolist() == [2, 0, 1, 2, 3, 0, 0]
    runs = lines.runs
    assert runs.counts.tolist() == [3, 1]
    assert (runs.first.tolist(), runs.length.tolist()) == ([2, 7, 9, 4], [2, 1, 1, 1])


def test_a_tile_can_have_more_elements_than_a_sub_group():
    checked_run(layer(70, 130, 4, "full"), target="gc2", tiles=1)


def test_the_batch_is_sliced_until_the_offsets_fit_their_words():
    """The last of 513 lines of 64 halves would begin at byte 65,536."""
    assert choices(checked_run(layer(2, 512, 64, "full"), tiles=1), "gradw")["batch_split"] == 1
    assert choices(checked_run(layer(2, 513, 64, "full"), tiles=1), "gradw")["batch_split"] == 2
    with pytest.raises(tfl.TileflowError, match=r"16-bit.*batch_split of at least 2"):
        checked_run(layer(2, 513, 64, "full"), tiles=1, batch_split=1)
    with pytest.raises(tfl.TileflowError, match=r"8,200 of s.*use more tiles"):
        checked_run(layer(1, 8200, 4, "full"), tiles=1)


def test_auto_shares_the_batch_of_a_small_layer():
    sizes = {"rows": 32, "cols": 32, "batch": 4096, "density": 0.1, "block": 1, "tiles": 64}
    assert cycles("gradw", batch_parallel="auto", **sizes) < cycles("gradw", **sizes) / 2


@pytest.mark.parametrize(
    ("options", "message"),
    [({"partials": "float16"}, "only float32 partials"), ({"method": "amp"}, "method=amp needs")],
)
def test_what_the_codelet_cannot_do_is_refused(options, message):
    with pytest.raises(tfl.TileflowError, match=message):
        checked_run(layer(4, 4, 4), tiles=1, **options)


@pytest.mark.parametrize("dtype", ["float16", "float32"])
@settings(max_examples=4, deadline=None)
@given(mode=MODES)
def test_the_forms_agree(mode, dtype):
    g, rng = graph(**mode), np.random.default_rng(1)
    q = g.input("q", special_values(rng, (27, 19), dtype))
    s = g.input("s", special_values(rng, (27, 23), dtype))
    mask = mask_of("uniform", 19, 23, rng)
    g.output("grad", tfl.kernels.sparse_gradw(g, q, s, mask, block=1, batch_split=2))
    assert_forms_agree(g)
