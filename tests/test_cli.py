import numpy as np
import pytest
from typer.testing import CliRunner

import tileflow as tfl
from support import assert_bits
from tileflow.cli import app

Q, S, MASK = np.ones((3, 32), "f2"), np.ones((3, 16), "f2"), np.array([[True], [False]])


@pytest.fixture
def tileflow(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savez("layer.npz", q=Q, s=S, mask=MASK)
    return lambda words: CliRunner().invoke(app, words.split())


def test_run_then_show(tileflow):
    run = tileflow("run gradw --input layer.npz tiles=4 --out run.nc")
    assert run.exit_code == 0
    for words in (
        "4 tiles of gc200",
        "TFLOP/s",
        "exchange",
        "624 KiB",
        "1 of 4 tiles, 1 of 24 workers",
    ):
        assert words in run.stdout
    assert tileflow("show run.nc").stdout == run.stdout
    assert (tfl.load("run.nc")["outputs/grad"] == 3).all()


def test_spelling_is_forgiven(tileflow):
    np.savez_compressed(
        "Other.npz", Q=np.asfortranarray(Q), S=S.astype("f8"), Mask=MASK * 1, loss=2.0
    )
    run = tileflow(
        "run GradW --input Other.npz Tiles=4 target=GC200 batch-split=1 partition=2X2 --out a.zarr"
    )
    assert run.exit_code == 0
    assert_bits(tfl.load("a.zarr")["outputs/grad"], np.full((1, 16, 16), 3, "f2"))


def test_a_warning_is_one_line(tileflow):
    np.savez("big.npz", q=Q.astype("f4") * 1e6, s=S, mask=MASK)
    run = tileflow("run gradw --input big.npz tiles=1 --no-values")
    assert (run.exit_code, run.stderr.count("\n")) == (0, 1)
    assert run.stderr.startswith("warning: 96 of the 96 values of q overflow")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("run gradv", "Did you mean 'gradw'"),
        ("run gradw tile=4", "Did you mean 'tiles'"),
        ("run gradw target.clok=1GHz", "Did you mean 'clock'"),
        ("run gradw target=gc20", "Did you mean 'gc200'"),
        ("run gradw target=none.toml", "No such file"),
        ("run gradw tiles", "NAME=VALUE"),
        ("run gradw tiles=4 tiles=8", "twice"),
        ("run gradw tiles=0", "tiles must be a whole number from 1"),
        ("run gradw tiles=2000", "target.tiles=2000"),
        ("run gradw density=1.5", "density must be a number from 0 to 1"),
        ("run gradw partition=3", "3x5"),
        ("run gradw tiles=4 partition=3x5", "needs 15 tiles"),
        ("run gradw batch=4 batch_split=5", "batch_split must be from 1 to 4"),
        ("run gradw rows=2000000 cols=20000 batch=1 density=0", "past the limit"),
        ("run gradw tiles=1000000000", "from 1 to 1,048,576"),
        ("run gradw ipus=1024", "use fewer ipus"),
        ("run gradw ipus=4 batch=2 parallel=data", "use a larger batch"),
        ("sweep gradw tiles=1,2 dencity=0.1 --out s.nc", "Did you mean 'density'"),
        ("sweep gradw tiles=1,two --out s.nc", "not 'two'"),
        ("sweep gradw tiles=1,1 --out s.nc", "lists 1 more than once"),
        ("sweep gradw tiles=1,2 --out nowhere/s.nc", "cannot write"),
        ("sweep gradw tiles=1,2 --baseline tiles=3 --out s.nc", "Choose from: 1, 2"),
        ("sweep gradw tiles=1,2 --weak rows --out s.nc", "give its size"),
        ("sweep gradw tiles=1,2 --cases none.csv --out s.nc", "No such file"),
        ("sweep gradw tiles=1,2 weak=rows --out s.nc", "--weak rows"),
        ("run gradw out=run.nc", "--out run.nc"),
        ("run gradw tiles=2 --scheduler thread", "Did you mean 'threads'"),
        ("run gradw --no-values --scheduler thread", "Did you mean 'threads'"),
        ("run gradw tile_memory=1MiB", "write target.tile_memory"),
        ("run gradw tiles=2 --tiles-per-task 0", "tiles_per_task"),
        ("run gradw --out run.txt", ".nc or .zarr"),
        ("run gradw --out nowhere/run.nc", "cannot write"),
        ("run gradw --input none.npz", "No such file"),
        ("run gradw --input layer.npz rows=64", "rows is 32 in q, 64 as a parameter"),
        ("run gradw --input layer.npz density=0.5", "a mask is given"),
        ("show none.nc", "No such file"),
        ("show layer.npz", ".nc or .zarr"),
    ],
)
def test_bad_words(tileflow, words, message):
    run = tileflow(words)
    assert (run.exit_code, run.stdout) == (2, "")
    assert message in run.stderr


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"q": Q, "s": S[:2], "mask": MASK}, "batch is 3 in q, 2 in s"),
        ({"q": Q, "s": S, "mask": MASK.T}, "mask is [1, 2]"),
        ({"q": Q[0], "s": S, "mask": MASK}, "q must be [batch, rows]"),
        ({"q": Q[:0], "s": S[:0], "mask": MASK}, "q is empty"),
        ({"q": Q * 1j, "s": S, "mask": MASK}, "real numbers"),
        ({"q": Q, "s": S, "mask": MASK * 0.5}, "true and false"),
        ({"q": Q, "mask": MASK}, "s is missing"),
        ({"q": Q, "s": S}, "mask is missing"),
        ({"grad": Q}, "holds grad"),
        ({"q": Q.astype(object), "s": S, "mask": MASK}, "Object arrays"),
    ],
)
def test_bad_arrays(tileflow, arrays, message):
    np.savez("bad.npz", **arrays)
    run = tileflow("run gradw --input bad.npz")
    assert run.exit_code == 2 and message in run.stderr


@pytest.mark.parametrize("name", ["layer.npz", "run.nc"])
@pytest.mark.parametrize("keep", [0, 0.01, 0.5])
def test_truncated_files(tileflow, tmp_path, name, keep):
    tileflow("run gradw --input layer.npz tiles=1 --out run.nc")
    whole = (tmp_path / name).read_bytes()
    (tmp_path / name).write_bytes(whole[: int(keep * len(whole))])
    run = tileflow("show run.nc" if name == "run.nc" else "run gradw --input layer.npz")
    assert run.exit_code == 2 and f"cannot read {name}" in run.stderr


def test_a_misfit_exits_with_3_and_writes_nothing(tileflow, tmp_path):
    run = tileflow("run gradw rows=4096 cols=4096 batch=512 tiles=4 --out run.nc")
    assert run.exit_code == 3 and "the tensors alone fill 19 tiles" in run.stderr
    assert not (tmp_path / "run.nc").exists()


def test_arrays_that_random_data_replaces_are_named(tileflow):
    np.savez("named.npz", grad_out=Q, x=S, mask=MASK)
    run = tileflow("run gradw --input named.npz tiles=1 --no-values")
    assert run.stderr == "warning: named.npz has no q or s; ignoring its grad_out, x\n"


def test_blocks_too_many_for_the_meta_info_are_a_misfit_if_they_are_one(tileflow):
    words = "run gradw rows=16 cols=70000 batch=1 density=1 tiles=1"
    assert tileflow(words).exit_code == 3
    run = tileflow(f"{words} target.tile_memory=1GiB")
    assert run.exit_code == 2 and "16-bit meta-info" in run.stderr


@pytest.mark.parametrize(
    "words",
    [
        "gradw rows=1000000000",
        "gradw rows=1000000000 cols=16",
        "gradw batch=1000000000",
        "conv height=1000000000",
        "transpose cols=1000000000",
        "dropout size=1e12",
    ],
)
def test_a_hopeless_size_is_told_its_chips_without_being_planned(tileflow, words):
    run = tileflow(f"run {words}")
    assert run.exit_code == 3 and "holds at least" in run.stderr and "IPUs of 1,472" in run.stderr


def test_sweep_then_show(tileflow, tmp_path):
    (tmp_path / "layers.csv").write_text("case,rows,cols\nwide,32,64\ntall,64,32\n")
    run = tileflow("sweep gradw tiles=1,4,2000 density=1 --cases layers.csv --values --out s.zarr")
    assert run.exit_code == 0
    assert "6 points: 4 done, 2 failed" in run.stdout and "2 failed: tiles=2000" in run.stdout
    assert tileflow("show s.zarr").stdout == run.stdout
    assert tileflow("sweep gradw tiles=2000,3000 --out t.nc").exit_code == 2


@pytest.mark.slow
def test_workers_write_the_outputs(tileflow):
    for name, flags in ("a.zarr", "--scheduler local --lazy"), ("b.zarr", ""):
        assert tileflow(f"run gradw tiles=8 {flags} --out {name}").exit_code == 0
    assert_bits(tfl.load("a.zarr")["outputs/grad"], tfl.load("b.zarr")["outputs/grad"])


@pytest.mark.parametrize(
    ("words", "status", "why"),
    [
        ("gradw rows=100000000 cols=16 batch=1 density=0", 2, "along a side"),
        ("gradw batch=60000 batch_split=60000", 2, "60,000 slices are past the limit"),
        ("conv padding=32767", 3, "at least 275.1 GB"),
    ],
)
def test_what_is_too_large_is_refused_before_planning(tileflow, words, status, why):
    run = tileflow(f"run {words}")
    assert run.exit_code == status and why in run.stderr


@pytest.mark.parametrize("name", ["study.nc", "study.zarr"])
def test_a_run_does_not_replace_a_sweep(tileflow, name):
    tileflow(f"sweep dropout tiles=4 partition=1,3 --out {name}")
    assert tileflow(f"run dropout --out {name}").exit_code == 2
    assert tfl.load(name).busy_tiles.values.tolist() == [1, 3]


def test_plot_and_trace(tileflow, tmp_path):
    tileflow("run gradw --input layer.npz tiles=4 --out a.nc")
    tileflow("run gradw --input layer.npz tiles=2 --no-values --out b.zarr")
    tileflow("sweep dropout tiles=1,2 --out s.nc")
    for words, name, start in [
        ("plot a.nc", "a.png", b"\x89PNG"),
        ("plot a.nc b.zarr", "both.pdf", b"%PDF"),
        ("plot b.zarr --kind Chip --variable bytes_sent", "chip.SVG", b"<?xml"),
        ("plot s.nc", "s.png", b"\x89PNG"),
        ("plot a.nc --by operation --steps 0 --tiles 1-3", "part.png", b"\x89PNG"),
        ("trace a.nc --by operation --steps 0", "part.json", b"{"),
        ("trace a.nc --tiles 0,3", "t.json", b"{"),
    ]:
        assert tileflow(f"{words} --out {name}").exit_code == 0
        assert (tmp_path / name).read_bytes().startswith(start)
    before = sorted(tmp_path.iterdir())
    for words, why in [
        ("plot a.nc --out b.nc", "must end in one of"),
        ("plot a.nc --out no/a.png", "cannot write"),
        ("plot a.nc --kind scaling --out x.png", "needs a sweep"),
        ("plot a.nc --kind timline --out x.png", "Did you mean 'timeline'"),
        ("plot a.nc s.nc --out x.png", "needs a run"),
        ("plot a.nc --kind mask --depth 1 --out x.png", "mask takes no depth"),
        ("trace a.nc --scopes stem --out x.json", "has no scopes"),
        ("trace s.nc --out x.json", "needs a run"),
        ("trace a.nc --out b.nc", "must end in .json"),
        ("trace a.nc --tiles 4 --out x.json", "from 0 to 3"),
    ]:
        run = tileflow(words)
        assert run.exit_code == 2 and why in run.stderr
    assert sorted(tmp_path.iterdir()) == before


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("run gradw --batch 4", "written batch=4"),
        ("sweep gradw --out a.nc --tiles=4,8", "written tiles=4,8"),
        ("run gradw --inptu layer.npz", "--input"),
        ("run gradw tiles=1 batch=4096 --out a.nc", "a.nc is not written"),
    ],
)
def test_a_near_miss_is_told_the_way(tileflow, words, message):
    run = tileflow(words)
    assert run.exit_code and message in run.output


def test_a_report_names_the_file_that_is_a_sweep(tileflow):
    tileflow("run dropout tiles=2 --no-values --out run.nc")
    tileflow("sweep dropout tiles=2,4 --out study.nc")
    assert "study.nc is a sweep" in tileflow("report run.nc study.nc --out a.html").output
