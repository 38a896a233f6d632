import bz2
import gzip

import numpy as np
import pytest
import scipy.io
import scipy.sparse
from safetensors.numpy import save_file

import tileflow as tfl

MTX = "%%MatrixMarket matrix coordinate real symmetric\n% a note\n"
MTX += "40 40 3\n1 1 2.5\n40 17 -1\n33 2 0\n"
PATTERN = "%%MatrixMarket matrix coordinate pattern general\n3 2 2\n1 2\n3 1\n"
DENSE = np.zeros((40, 40))
DENSE[0, 0], DENSE[39, 16], DENSE[16, 39] = 2.5, -1, -1


def blocks(pattern, **parameters):
    outputs = tfl.run("gradw", pattern=pattern, batch=2, tiles=8, **parameters)["outputs"]
    return [
        *zip(
            outputs["block_row"].values.tolist(), outputs["block_col"].values.tolist(), strict=True
        )
    ]


def written(path, content):
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("a.mtx", lambda path: written(path, MTX)),
        ("A.MTX", lambda path: written(path, "\ufeff\n" + MTX.upper().replace("\n", " \r\n\r\n"))),
        ("a.mtx", lambda path: written(path, MTX.lower().replace(" ", "\t").strip())),
        ("a.mtx.gz", lambda path: written(path, gzip.compress(MTX.encode()))),
        ("a.mtx.bz2", lambda path: written(path, bz2.compress(MTX.encode()))),
        (
            "a.mtx",
            lambda path: written(path, MTX.replace("note", "n\xf6te\x85 1").encode("latin-1")),
        ),
        ("a.mtx", lambda path: written(path, MTX.replace("2.5", "Infinity"))),
        ("a.mtx", lambda path: written(path, MTX.replace("2.5", "+2.5E+00").replace("\n", "\r"))),
        ("a.mtx", lambda path: written(path, MTX.replace("real", "integer").replace("2.5", "0.5"))),
        ("a.mtx", lambda path: scipy.io.mmwrite(path, DENSE)),
        ("a.npz", lambda path: scipy.sparse.save_npz(path, scipy.sparse.csc_array(DENSE))),
        (
            "a.npz",
            lambda path: scipy.sparse.save_npz(
                path, scipy.sparse.bsr_array(DENSE, blocksize=(8, 8))
            ),
        ),
        ("a.npz", lambda path: np.savez(path, weight=DENSE)),
        ("a.npy", lambda path: np.save(path, DENSE)),
    ],
)
def test_every_format_gives_the_same_blocks(tmp_path, name, write):
    write(tmp_path / name)
    assert blocks(tmp_path / name) == [(0, 0), (1, 2), (2, 1)]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("p.mtx", PATTERN),
        ("p.smtx", "% a\n3 2 2\n# b\n0 1 1 2\n1 0"),
        ("p.smtx", "3, 2, 2\n0 1 1 2 \n1 0 \n"),
    ],
)
def test_the_level_is_asked_for_unless_the_sizes_tell(tmp_path, name, text):
    path = written(tmp_path / name, text)
    with pytest.raises(tfl.TileflowError, match="Are those elements, or blocks"):
        blocks(path)
    assert blocks(path, level="block") == blocks(path, rows=33, cols=32) == [(0, 1), (2, 0)]
    with pytest.raises(tfl.TileflowError, match="nothing to prune by"):
        blocks(path, level="block", density=0.2)
    assert blocks(path, level="element") == blocks(path, rows=3) == [(0, 0)]
    with pytest.raises(tfl.TileflowError, match="if it were transposed"):
        blocks(path, rows=32, cols=48)


def test_weights_are_pruned_by_the_norms_of_their_blocks(tmp_path):
    weights = np.zeros((8, 8), "f2")
    weights[:4, :4], weights[0, 4], weights[4, 0] = 1000, -4100, 3900
    np.save(path := tmp_path / "w.npy", weights)
    kept = [blocks(path, block=4, density=density) for density in (0.25, 0.5, 0.75)]
    with pytest.warns(tfl.TileflowWarning, match="only 75.0%"):
        assert blocks(path, block=4, density=1) == kept[-1]
    assert kept == [[(0, 1)], [(0, 0), (0, 1)], [(0, 0), (0, 1), (1, 0)]]


@pytest.mark.parametrize(
    ("name", "text", "why"),
    [
        ("a.mtx", MTX.replace("2.5", "0,5"), "one is '1 1 0,5'"),
        ("a.mtx", MTX.replace("40 17", "41 17"), "Line 5: .*out of bounds"),
        ("a.mtx", "\n" + MTX.replace("40 17", "% b\n\n41 17"), "Line 8: .*out of bounds"),
        ("a.mtx", MTX.replace("2.5", "0.0.5"), "Line 4: an entry"),
        ("a.mtx", MTX.replace("1 1 2.5", "1 1.0 2.5"), "Line 4: an entry"),
        ("a.mtx", "%%MatrixMarket matrix array real symmetric\n2 2\n1\n2\n", "announces 3"),
        ("a.mtx", MTX.partition("\n")[2], "Line 1: it should be a banner"),
        ("a.mtx", MTX.encode("utf-16"), "save it as UTF-8"),
        ("a.smtx", "% a\n3, 2, 2\n0 1 x 2\n1 0\n", "Line 3: 'x' should be a whole number"),
        ("a.smtx", "3, 2, 2\n0 2 1 2\n1 0\n", "Line 2: it should be 4 offsets"),
        ("a.mtx", MTX.replace("40 3", "40 3000000000"), "announces 3,000,000,000"),
        ("a.mtx", MTX.replace("40 40", "4000000000 4000000000"), "past the limit"),
        ("a.mtx", MTX[:-7], "cannot read"),
        ("a.mtx", "", "cannot read"),
        ("a.smtx", "3, 2, 2\n0 1 1 2\n1 9\n", "must be < 2"),
        ("a.smtx", "3, 2, 2\n0 1 1 2\n1\n", "their columns"),
        ("a.csv", "1,0", "must end in"),
    ],
)
def test_damage_is_named(tmp_path, name, text, why):
    with pytest.raises(tfl.TileflowError, match=why):
        blocks(written(tmp_path / name, text), level="element")


@pytest.mark.parametrize("name", ["at 12:00.safetensors", "model.npz"])
def test_one_tensor_of_a_checkpoint(tmp_path, name):
    path, tensors = tmp_path / name, {"up/kernel:0": DENSE, "down.weight": np.diag([1.0, 2])}
    np.savez(path, **tensors) if name.endswith("npz") else save_file(tensors, path)
    assert blocks(f"{path}:up/kernel:0") == [(0, 0), (1, 2), (2, 1)]
    assert blocks(f"{path}:Down.Weight") == [(0, 0)]
    for wrong in path, f"{path}:down":
        with pytest.raises(tfl.TileflowError, match=r":NAME, from down\.weight, up/kernel:0"):
            blocks(wrong)
    study = tfl.sweep("gradw", pattern=[f"{path}:{name}" for name in tensors], batch=1, tiles=1)
    assert study.flops.values.tolist() == [2 * 3 * 256, 2 * 256]
    assert tfl.rerun(study.isel(pattern=1), values=False)["profile/flops"] == 2 * 256


def test_a_sweep_carries_the_file_to_its_workers(tmp_path, client):
    path = written(tmp_path / "a.mtx", MTX)

    def flops(**how):
        study = tfl.sweep("gradw", pattern=path, batch=1, tiles=[1], store=tmp_path / "s.nc", **how)
        return study.flops.item()

    assert flops(scheduler=client) == 2 * 3 * 256
    written(path, MTX.replace("33 2 0", "33 2 1"))
    assert flops() == 2 * 5 * 256


@pytest.mark.parametrize("name", ["jagmesh7", "olm1000", "lp_afiro", "distilgpt2-ffn-mask"])
def test_real_matrices_have_the_blocks_that_scipy_finds(shared, name):
    matrix = scipy.io.mmread(path := shared / f"data/{name}.mtx").tocsr()
    side = 1 if "mask" in name else 16
    rows, cols = (size * 16 // side for size in matrix.shape)
    matrix.resize([size + -size % side for size in matrix.shape])
    (bsr := matrix.tobsr((side, side))).sort_indices()
    row = np.repeat(np.arange(len(bsr.indptr) - 1), np.diff(bsr.indptr))
    assert blocks(path, rows=rows, cols=cols) == [*zip(row, bsr.indices, strict=True)]
