"""Write real and small ONNX models into a folder, each with an .npz of valid inputs.

    pip install torch transformers onnx onnxscript matplotlib
    python experiments/real_models/export.py FOLDER [MODEL ...]

MiniLM, DistilGPT-2 and the two ResNets have their real weights, from the Hugging Face hub. ViT,
Llama, ConvNeXt and MobileNetV3 are small and random, and are written by both of PyTorch's exporters
in several opsets. `compare.py` runs such a folder. This script does not need tileflow.
"""

import argparse
import copy
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import torch
import transformers
from architectures import OneOutput, ResNet18, small_mobilenet_v3
from huggingface_hub import hf_hub_download
from matplotlib import cbook, image
from safetensors.torch import load_file
from torch import nn

Inputs = dict[str, np.ndarray]

SENTENCES = [
    "The river rose overnight, and by morning the lower fields were under water.",
    "She bought a loaf of bread and a cup of",
    "A small cat slept on the warm stones beside the kitchen door.",
    "The capital of France is",
]
IMAGENET_MEAN, IMAGENET_DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
NEWEST_OPSET = 25  # to which onnxscript 0.7 converts a model that has attention
SMALL_SIDE, SMALL_CLASSES, SMALL_VOCABULARY = 64, 10, 256
SMALL_TRANSFORMER = {"hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4}


@dataclass(frozen=True)
class Form:
    """One way to export a module."""

    exporter: str  # `script` for the one that traces TorchScript, or `dynamo`
    opset: int
    has_half_weights: bool = False
    has_external_data: bool = False

    @property
    def suffix(self) -> str:
        extras = "-half" * self.has_half_weights + "-external" * self.has_external_data
        return f"-{self.exporter}{self.opset}{extras}"


def forms(lowest_opset: int) -> list[Form]:
    """Each exporter's lowest and newest opsets, and those that gained layer norm and attention."""
    script = [Form("script", opset) for opset in (lowest_opset, 17, 20)]
    return script + [Form("dynamo", opset) for opset in (18, 23, NEWEST_OPSET)]


def tokens(repository: str) -> Inputs:
    """The sentences as one batch, in which the shorter ones are padded."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(repository)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    return dict(tokenizer(SENTENCES, padding=True, return_tensors="np"))


def letters() -> Inputs:
    """The start of each sentence, with a token for each byte."""
    ids = np.array([list(each.encode()[:32].ljust(32, b"\0")) for each in SENTENCES], np.int64)
    return {"input_ids": ids, "attention_mask": (ids > 0).astype(np.int64)}


def photographs(side: int) -> Inputs:
    """Matplotlib's portrait of Grace Hopper, and its mirror image, normalised as for ImageNet."""
    with cbook.get_sample_data("grace_hopper.jpg") as file:
        pixels = image.imread(file, format="jpg") / 255
    square = (pixels[: pixels.shape[1]] - IMAGENET_MEAN) / IMAGENET_DEVIATION
    batch = torch.tensor(np.stack([square, square[:, ::-1]])).permute(0, 3, 1, 2)
    resized = nn.functional.interpolate(batch, side, mode="bilinear", antialias=True)
    return {"pixel_values": resized.float().contiguous().numpy()}


def export(module: nn.Module, inputs: Inputs, path: Path, form: Form) -> None:
    """Write a module and its inputs. The batch, and the length of a text, stay symbolic."""
    module = module.eval()
    if form.has_half_weights:
        module = copy.deepcopy(module).half()
        inputs = {k: x.astype(np.float16) if x.dtype.kind == "f" else x for k, x in inputs.items()}
    axes = {0: "batch", 1: "sequence"} if "input_ids" in inputs else {0: "batch"}
    if form.exporter == "dynamo":
        shapes = (axes,) * len(inputs)
        options = {"dynamic_shapes": (shapes,) if isinstance(module, OneOutput) else shapes}
    else:
        options = {"dynamic_axes": dict.fromkeys([*inputs, "logits"], axes)}
    torch.onnx.export(
        module,
        tuple(map(torch.tensor, inputs.values())),
        path,
        input_names=list(inputs),
        output_names=["logits"],
        opset_version=form.opset,
        dynamo=form.exporter == "dynamo",
        external_data=form.has_external_data,
        verbose=False,
        **options,
    )
    onnx.checker.check_model(path)
    np.savez(path.with_suffix(".npz"), **inputs)


def varied(module: nn.Module) -> nn.Module:
    """A new module's biases are 0 and its scales all alike, which would hide mistakes."""
    with torch.no_grad():
        for parameter in module.parameters():
            if parameter.ndim == 1:
                parameter += 0.1 * torch.randn_like(parameter)
    return module


def export_forms(module: nn.Module, inputs: Inputs, path: Path, its_forms: list[Form]) -> None:
    for form in its_forms:
        export(module, inputs, path.with_stem(path.stem + form.suffix), form)


def minilm(path: Path) -> None:
    shutil.copyfile(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), path)
    np.savez(path.with_suffix(".npz"), **tokens("sentence-transformers/all-MiniLM-L6-v2"))


def distilgpt2(path: Path) -> None:
    repository = "distilbert/distilgpt2"
    model = transformers.AutoModelForCausalLM.from_pretrained(repository)
    inputs = tokens(repository)
    export(OneOutput(model, list(inputs), use_cache=False), inputs, path, Form("dynamo", 18))


def resnet18(path: Path) -> None:
    model = ResNet18()
    model.load_state_dict(load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")))
    export(model, photographs(224), path, Form("script", 13))


def resnet50(path: Path) -> None:
    model = transformers.AutoModelForImageClassification.from_pretrained("microsoft/resnet-50")
    export(OneOutput(model, ["pixel_values"]), photographs(224), path, Form("dynamo", 18))


def vit(path: Path) -> None:
    config = transformers.ViTConfig(
        **SMALL_TRANSFORMER,
        intermediate_size=128,
        image_size=SMALL_SIDE,
        patch_size=8,
        num_labels=SMALL_CLASSES,
        initializer_range=0.1,
    )
    model = OneOutput(transformers.ViTForImageClassification(config), ["pixel_values"])
    half = Form("dynamo", 20, has_half_weights=True)
    export_forms(varied(model), photographs(SMALL_SIDE), path, [*forms(14), half])


def llama(path: Path) -> None:
    config = transformers.LlamaConfig(
        **SMALL_TRANSFORMER,
        intermediate_size=176,
        num_key_value_heads=2,
        vocab_size=SMALL_VOCABULARY,
        initializer_range=0.1,
    )
    model, inputs = varied(transformers.LlamaForCausalLM(config)), letters()
    # From opset 23, PyTorch writes a RotaryEmbedding that needs the positions of every sample.
    with_positions = inputs | {"position_ids": np.indices(inputs["input_ids"].shape)[1]}
    for form in *forms(14), Form("dynamo", 20, has_external_data=True):
        given = with_positions if form.opset >= 23 else inputs
        export_forms(OneOutput(model, list(given), use_cache=False), given, path, [form])


def convnext(path: Path) -> None:
    config = transformers.ConvNextConfig(
        hidden_sizes=[16, 32, 48, 64],
        depths=[1, 1, 2, 1],
        num_labels=SMALL_CLASSES,
        initializer_range=0.1,
        layer_scale_init_value=0.5,
    )
    model = OneOutput(transformers.ConvNextForImageClassification(config), ["pixel_values"])
    export_forms(varied(model), photographs(SMALL_SIDE), path, forms(9))


def mobilenetv3(path: Path) -> None:
    model, inputs = small_mobilenet_v3(SMALL_CLASSES), photographs(SMALL_SIDE)
    with torch.no_grad():  # so that the running statistics of its norms are those of the images
        for _ in range(50):
            model(torch.tensor(inputs["pixel_values"]))
    export_forms(varied(model), inputs, path, forms(9))


MODELS: dict[str, Callable[[Path], None]] = {
    each.__name__: each
    for each in (minilm, distilgpt2, resnet18, resnet50, vit, llama, convnext, mobilenetv3)
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("models", nargs="*", help=f"some of {', '.join(MODELS)}; by default all")
    arguments = parser.parse_args()
    if unknown := set(arguments.models) - set(MODELS):
        parser.error(f"{min(unknown)} is not one of {', '.join(MODELS)}")
    arguments.folder.mkdir(parents=True, exist_ok=True)
    for name in arguments.models or MODELS:
        torch.manual_seed(0)
        MODELS[name](arguments.folder / f"{name}.onnx")
        print(f"Wrote {name}", flush=True)


if __name__ == "__main__":
    main()
