"""A search finds what trying every option would, and its winner runs as it was planned."""

import shlex

import numpy as np
import onnx
import onnx.parser
import pytest
import xarray as xr
from typer.testing import CliRunner

import tileflow as tfl
from tileflow.cli import app
from tileflow.sweeps import running

TINY = {"layers": 1, "width": 8, "heads": 1, "tokens": 4, "vocabulary": 10, "tiles": 2}
CHAIN = """<ir_version: 10, opset_import: ["" : 18]>
model (float[batch, 64, 16] x) => (float[batch, 64, 16] y) {
    a = MatMul(x, w1)
    b = Tanh(a)
    c = MatMul(b, w2)
    d = Tanh(c)
    e = MatMul(d, w3)
    f = Tanh(e)
    y = MatMul(f, w4)
}"""
TIGHT = {"ipus": 2, "tiles": 1, "batch": 16, "mode": "train", "loss": "mse"}
TIGHT |= {"target.tile_memory": 120_000}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    chain, path = onnx.parser.parse_model(CHAIN), tmp_path_factory.mktemp("a b") / "my chain.onnx"
    for k in range(1, 5):
        chain.graph.initializer.append(
            onnx.numpy_helper.from_array(np.eye(16, dtype="f4"), f"w{k}")
        )
    onnx.save(chain, path)
    return path


@pytest.fixture(scope="module")
def found(model):
    return tfl.search(model, **TIGHT)


@pytest.fixture
def tileflow(model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    quoted = shlex.quote(str(model))
    return lambda words: CliRunner().invoke(app, shlex.split(words.replace("MODEL", quoted)))


def tried(search, *names):
    return sorted(zip(*(search[name].values.tolist() for name in names), strict=True))


def rate(run):
    return run["profile/samples_per_second"].item()


def test_the_winner_is_that_of_all_options(model, found):
    cuts = [(1, count) for count in (1, 2, 4, 8)] + [(2, count) for count in (1, 2, 4, 8, 16)]
    cases = {str(cut): {"stages": cut[0], "accumulate": cut[1]} for cut in cuts}
    every = tfl.sweep(model, cases=cases, recompute=[False, "auto", True], **TIGHT)
    assert found.samples_per_second[0] == every.samples_per_second.max()
    assert found.sizes["option"] < every.status.size
    assert set(found.status.values) == {"done", "does not fit"}


def test_the_options_hold_the_batch_and_come_fastest_first(found):
    assert (found.micro_batch * found.accumulate * found.replicas == 16).all()
    assert (found.stages * found.replicas == 2).all()
    rates = found.samples_per_second.fillna(0).values.tolist()
    assert rates == sorted(rates, reverse=True)
    misfits = found.isel(option=~found.fits)
    assert (misfits.peak_tile_bytes > 120_000).all()
    assert all("does not fit" in message for message in misfits.message.values)


def test_the_winners_parameters_reproduce_its_rate(model, found):
    winner = found.sel(option=0)
    assert rate(tfl.run(model, values=False, **found.tileflow.best())) == winner.samples_per_second
    assert rate(tfl.rerun(winner, values=False)) == winner.samples_per_second
    assert winner.tileflow.best() == found.tileflow.best()
    assert found.isel(option=found.stages == 2).tileflow.best()["stages"] == 2


def test_inference_has_no_recomputation():
    found = tfl.search("transformer", ipus=2, batch=2, **TINY)
    assert tried(found, "stages", "micro_batch") == [(1, 1), (2, 1), (2, 2)]
    best = found.tileflow.best()
    assert "recompute" not in best
    assert rate(tfl.run("transformer", **best)) == found.samples_per_second.max()


def test_values_and_lists_narrow_it(model):
    found = tfl.search(model, stages=2, micro_batch=[2, 1], recompute=True, **TIGHT)
    expected = [(2, 1, "true"), (2, 2, "true")]
    assert tried(found, "stages", "micro_batch", "recompute") == expected


def test_the_batch_is_that_of_the_inputs_or_else_64_for_each_chip(model):
    how = {"ipus": 2, "tiles": 1, "stages": 1, "micro_batch": 1}
    assert tfl.search(model, **how).tileflow.best()["batch"] == 128
    assert tfl.search(model, {"x": np.ones((6, 64, 16))}, **how).tileflow.best()["batch"] == 6


def test_the_replicas_must_share_the_batch_evenly(model):
    how = {"ipus": 2, "tiles": 1, "batch": 3, "micro_batch": 1}
    assert tried(tfl.search(model, **how), "stages", "replicas") == [(2, 1)]
    assert tried(tfl.search(model, parallel="model", **how), "stages", "replicas") == [
        (1, 1),
        (2, 1),
    ]


def test_a_function_can_be_searched(model):
    def network(batch, stages, accumulate):
        return tfl.build(model, tiles=1, batch=batch, stages=stages, accumulate=accumulate)

    found = tfl.search(network, batch=2)
    assert tried(found, "micro_batch", "accumulate") == [(1, 2), (2, 1)]
    assert "fastest: batch=2, stages=1, accumulate=" in tfl.summary(found)


@pytest.mark.parametrize("name", ["search.nc", "search.zarr"])
def test_it_is_saved_and_loaded(found, tmp_path, name):
    tfl.save(found, tmp_path / name)
    loaded = tfl.load(tmp_path / name)
    xr.testing.assert_equal(loaded, found)
    assert loaded.tileflow.best() == found.tileflow.best()
    assert tfl.summary(loaded) == tfl.summary(found)


def test_an_interrupted_search_resumes(model, tmp_path, monkeypatch):
    def interrupt(fraction):
        if fraction >= 0.5:
            raise KeyboardInterrupt

    how = {"tiles": 1, "batch": 8, "store": tmp_path / "search.nc"}
    with pytest.raises(KeyboardInterrupt):
        tfl.search(model, progress=interrupt, **how)
    assert "unfinished" in tfl.summary(tfl.load(how["store"]))

    planned, evaluate = [], running._evaluate
    monkeypatch.setattr(running, "_evaluate", lambda *x: planned.append(x[2]) or evaluate(*x))
    found = tfl.search(model, **how)
    assert [point["accumulate"] for point in planned] == [2, 1]
    assert found.sizes["option"] == 4
    assert tfl.summary(tfl.load(how["store"])) == tfl.summary(found)
    assert [path.name for path in tmp_path.glob("search*")] == ["search.nc"]


def test_if_nothing_fits_it_shows_what_was_tried(model):
    with pytest.warns(tfl.TileflowWarning, match="no option fits. The nearest is stages=1"):
        found = tfl.search(model, stages=1, micro_batch=64, **TIGHT | {"batch": 128})
    assert tried(found, "recompute") == [("auto",), ("false",), ("true",)]
    with pytest.raises(tfl.OutOfTileMemory, match="no option fits"):
        found.tileflow.best()


@pytest.mark.parametrize(
    ("how", "message"),
    [
        ({"ipus": 4, "stages": [2, 3]}, "ipus=4 cannot be divided among stages=3"),
        ({"ipus": 4, "batch": 6, "stages": 1}, "batch of 6 cannot be cut evenly with stages=1"),
        ({"batch": 8, "micro_batch": [2, 3]}, "cannot be cut evenly with micro_batch=3"),
        ({"micro_batch": 0}, "micro_batch must be a whole number"),
        ({"stages": []}, "stages lists no values"),
        ({"recompute": True}, "add mode=train"),
        ({"accumulate": 2}, "give micro_batch instead"),
        ({"ipus": [1, 2]}, "holds ipus at one value"),
        ({"parallel": "auto"}, "give parallel=data or model"),
        ({"widht": 8}, "Did you mean 'width'"),
        ({"heads": 3}, "no option could be planned: .*heads"),
    ],
)
def test_bad_input_is_named(how, message):
    with pytest.raises(tfl.TileflowError, match=message):
        tfl.search("transformer", **TINY | how)


def test_only_a_network_is_searched_and_only_a_search_has_a_best():
    with pytest.raises(tfl.TileflowError, match="a search needs a network"):
        tfl.search("gradw")
    with pytest.raises(tfl.TileflowError, match="only a search"):
        tfl.sweep("gradw", tiles=[4], batch=4).tileflow.best()


def test_the_printed_command_runs_the_winner(tileflow):
    np.savez("x.npz", x=np.ones((4, 64, 16), "f2"))
    search = tileflow("search MODEL ipus=2 tiles=1 micro-batch=1,2 --input x.npz --out search.nc")
    assert search.exit_code == 0
    assert tileflow("show search.nc").stdout == search.stdout
    command = search.stdout.split("fastest: tileflow ")[1]
    assert tileflow(f"{command} --out run.nc").exit_code == 0
    assert rate(tfl.load("run.nc")) == tfl.load("search.nc").samples_per_second.max()


def test_the_command_exits_with_3_if_nothing_fits_and_2_on_bad_input(tileflow):
    search = tileflow("search MODEL tiles=1 batch=512 micro_batch=512 --out search.nc")
    assert (search.exit_code, search.stderr.count("\n")) == (3, 1)
    assert "1 does not fit" in search.stdout
    assert tileflow("show search.nc").stdout == search.stdout
    assert tileflow("search MODEL ipus=2 stages=3").exit_code == 2


def test_the_store_never_replaces_an_input(tileflow, tmp_path):
    xr.Dataset({"x": (("batch", "row", "column"), np.ones((2, 64, 16)))}).to_netcdf("x.nc")
    before = (tmp_path / "x.nc").read_bytes()
    search = tileflow("search MODEL tiles=1 --input x.nc --out x.nc")
    assert (search.exit_code, (tmp_path / "x.nc").read_bytes()) == (2, before)
    assert "would replace x.nc" in search.stderr
