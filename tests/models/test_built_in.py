"""The built-in networks, and the models that come with ONNX."""

import runpy
from pathlib import Path

import numpy as np
import onnx
import pytest

import tileflow as tfl
from support import assert_run

SMALL = {
    "transformer": {"layers": 2, "width": 32, "heads": 2, "tokens": 8, "vocabulary": 50},
    "resnet": {"depth": 18, "width": 8, "size": 32, "classes": 10},
    "mobilenet": {"width": 4, "size": 32, "classes": 10},
}


@pytest.mark.parametrize("name", SMALL)
@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-5), ("float16", 2e-2)])
def test_a_network_is_near_its_float64_meaning(name, dtype, tolerance):
    graph = tfl.build(name, batch=2, tiles=8, dtype=dtype, **SMALL[name])
    result, expected = graph.plan().run("sync"), graph.reference()["logits"]
    assert_run(result)
    error = np.linalg.norm(result["outputs"]["logits"].values - expected)
    assert 0 < error < tolerance * np.linalg.norm(expected)


@pytest.mark.parametrize(
    ("name", "parameters", "published"),
    [
        ("resnet", {"depth": 18}, 11.69e6),
        ("resnet", {}, 25.56e6),
        ("mobilenet", {}, 4.23e6),
        ("transformer", {"tokens": 512}, 108.9e6),  # BERT-base, without its pooler
    ],
)
def test_a_network_has_as_many_weights_as_was_published(name, parameters, published):
    image_bytes = 0 if name == "transformer" else 3 * 224 * 224 * 2
    weight_bytes = tfl.build(name, **parameters).input_bytes - image_bytes
    assert weight_bytes / 2 == pytest.approx(published, rel=0.004)


def test_masked_tokens_are_not_seen():
    def logits(last_token, is_seen):
        ids, mask = np.array([[1, 2, 3, last_token]]), np.array([[1, 1, 1, is_seen]])
        inputs, sizes = {"input_ids": ids, "attention_mask": mask}, SMALL["transformer"]
        result = tfl.run("transformer", inputs, tiles=4, **sizes | {"tokens": None})
        return result["outputs"]["logits"].values[0, :3]

    assert (logits(4, False) == logits(5, False)).all()
    assert (logits(4, True) != logits(5, True)).any()


def test_a_sparse_transformer_holds_less_and_keeps_its_meaning():
    options = {"tiles": 4, "dtype": "float32", **SMALL["transformer"]}
    sparse = tfl.build("transformer", density=0.25, block=4, **options)
    assert sparse.input_bytes < tfl.build("transformer", **options).input_bytes / 2
    found = sparse.plan().run("sync")["outputs"]["logits"]
    np.testing.assert_allclose(found, sparse.reference()["logits"], atol=1e-4)


def test_onnxs_light_models_are_imported():
    folder = Path(onnx.__file__).parent / "backend/test/data/light"
    paths = sorted(folder.glob("*.onnx"))
    if not paths:
        pytest.skip("this build of onnx has no test models")
    assert [tfl.build(path).samples for path in paths] == [1] * 9


@pytest.mark.slow
def test_a_seeded_part_of_onnxs_node_tests(tmp_path):
    script = runpy.run_path(str(Path(__file__).parents[2] / "experiments/onnx_node_tests.py"))
    cases = script["cases"]()
    verdicts = []
    for number in np.random.default_rng(0).permutation(len(cases))[:150]:
        case = cases[number]
        verdict, reason = script["outcome"](case, tmp_path)
        assert verdict != "wrong", case.name
        assert verdict == "passed" or case.model.graph.node[0].op_type in reason, case.name
        verdicts.append(verdict)
    assert verdicts.count("passed") >= 0.9 * len(verdicts)
