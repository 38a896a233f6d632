"""The command line explains itself."""

import subprocess
import sys
from importlib.metadata import EntryPoint, EntryPoints, entry_points
from typing import Annotated, Literal

import onnx
import onnx.parser
import pytest
from typer.testing import CliRunner

import tileflow as tfl
from tileflow.cli import app
from tileflow.parameters import Count, Fraction, Meaning, Range, choices_of, convert
from tileflow.workloads import named
from tileflow.workloads.descriptions import described

BUILT_IN = [x.name for x in entry_points(group=named.GROUP) if x.module.startswith("tileflow.")]


def printed(words, status=0):
    """With single spaces, so that it does not matter where the lines break."""
    run = CliRunner().invoke(app, words.split(), catch_exceptions=False)
    assert run.exit_code == status, run.output
    return " ".join(run.output.split())


def test_version():
    assert printed("--version") == f"tileflow {tfl.__version__}"


@pytest.mark.parametrize("words", ["--version", "--help", "run --help", "sweep --help"])
def test_what_needs_no_workload_imports_nothing_heavy(words):
    command = [sys.executable, "-X", "importtime", "-m", "tileflow", *words.split()]
    run = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in run.stderr.splitlines()}
    assert "typer" in imported and not imported & {"numpy", "numba", "dask", "xarray"}


@pytest.mark.parametrize("command", ["run", "sweep"])
def test_a_bare_command_lists_the_workloads(command):
    listing = printed(command)
    assert [name for name in [*BUILT_IN, "FILE.onnx"] if f" {name} " not in listing] == []
    assert "matmul The dense product a @ b." in listing


def test_a_search_lists_only_networks():
    listing = printed("search")
    assert "resnet" in listing and "gradw" not in listing
    assert "needs a network" in printed("search gradw --help", status=2)


def test_flags_without_a_workload_are_still_an_error():
    assert "Missing argument" in printed("run --no-values", status=2)


@pytest.mark.parametrize(
    "words",
    ["run gradw --help", "run --help GradW", "run --out a.nc gradw tiles=4 --help",
     "sweep gradw --help"],
)  # fmt: skip
def test_a_workloads_help_has_its_inputs_parameters_and_flags(words):
    text = printed(words)
    assert "q The gradient of the layer's output [batch, rows]." in text
    assert "[vector, amp or auto; default: vector]" in text
    assert "[at least 1; default: from the inputs, else 1024]" in text
    assert "target.FIELD" in text and "--scheduler" in text


def test_help_for_a_misspelt_workload():
    assert "Did you mean 'gradw'" in printed("run gradv --help", status=2)


def test_a_search_explains_what_it_chooses():
    text = printed("search resnet --help")
    assert "micro_batch The samples" in text and "[1 to 64; default: searched]" in text
    assert "accumulate The" not in text and "accumulate The" in printed("run resnet --help")


def test_help_for_a_model_has_its_inputs_and_dimensions(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    graph = "(float[n, Tokens, 8] x) => (float[n, Tokens, 8] y) { y = Relu(x) }"
    header = '<ir_version: 10, opset_import: ["" : 18]>'
    onnx.save(onnx.parser.parse_model(f"{header} model {graph}"), "m.onnx")
    text = printed("run m.onnx --help")
    assert "x float32 [n, Tokens, 8]." in text and "labels For training" in text
    assert "dim.tokens The dimension Tokens of x." in text and "learning_rate" in text
    assert "cannot read" in printed("run none.onnx --help", status=2)


@pytest.mark.parametrize("name", BUILT_IN)
def test_everything_built_in_is_explained(name):
    workload = named.find(name)
    it = described(workload)
    parameters = [*it.own, *it.of_networks, *it.of_training, *it.of_every_workload]
    assert sorted(x.name for x in parameters) == sorted([*workload.names, "target.FIELD"])
    assert it.summary and it.inputs
    assert [x.name for x in (*it.inputs, *parameters) if not x.meaning] == []
    assert [x.name for x in parameters if not x.default] == []
    assert [x.name for x in parameters if not x.values] == ["target.FIELD"]


@pytest.mark.parametrize("name", ["gradw", "matmul", "conv", "transpose", "dropout", "scaled-add"])
def test_sizes_in_words_are_those_that_a_workload_takes(name):
    entries, prefix = described(named.find(name)).own, "from the inputs, else "
    said = {x.name: x.default.removeprefix(prefix) for x in entries if prefix in x.default}
    assert (
        said
        and tfl.build(name, **{k: v.replace(",", "") for k, v in said.items()}).parameters
        == tfl.build(name).parameters
    )


def doubled(graph, x=None, *, size: Annotated[Count, "The [b]length[/b]."] = 8, times=2):
    """Doubles a vector.

    This paragraph is for those who read the source.
    """
    graph.output("y", graph.zeros("x", [size]) * times)
    return {}


def test_another_packages_workloads(monkeypatch):
    points = {"doubled": "workloads_of_others:doubled", "broken": "no_such_package:broken"}
    group = EntryPoints(EntryPoint(*each, named.GROUP) for each in points.items())
    monkeypatch.setitem(sys.modules, "workloads_of_others", sys.modules[__name__])
    monkeypatch.setattr(named, "entry_points", lambda **_: group)
    listing, text = printed("run"), printed("run doubled --help")
    assert "doubled Doubles a vector. Installed, but cannot be loaded: broken Module" in listing
    assert "size The [b]length[/b]. [at least 1; default: 8]" in text
    assert "times [a whole number; default: 2]" in text
    assert tfl.build("doubled", size="4", times="3").parameters["times"] == 3


def test_a_meaning_changes_no_check():
    kind = Annotated[Annotated[Fraction, Meaning("A share.")] | None, Meaning("Or none.")]
    assert (convert("share", "0.5", kind), convert("share", None, kind)) == (0.5, None)
    with pytest.raises(tfl.TileflowError, match="share must be a number from 0 to 1, not 2"):
        convert("share", 2, kind)


@pytest.mark.parametrize(
    ("kind", "words"),
    [
        (Annotated[int, Range(1, 5000)], "1 to 5,000"),
        (Count | tuple[Count, Count] | None, "at least 1 or AxB"),
        (Literal["auto"] | bool, "`auto`, `true` or `false`"),
    ],
)
def test_choices_in_words(kind, words):
    assert choices_of(kind) == words
