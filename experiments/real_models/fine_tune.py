"""Fine-tune MiniLM, with its real weights, on a made-up task: in PyTorch, and on a GC200.

    pip install torch transformers
    python experiments/real_models/fine_tune.py

The task is to tell whether a sentence's second animal is the larger. It prints each step's loss.
"""

import itertools
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import torch
import transformers
import xarray as xr
from torch import nn

import tileflow as tfl

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
ANIMALS = ["ant", "bee", "mouse", "rat", "cat", "dog", "sheep", "horse", "elephant", "whale"]
STEPS, BATCH, LEARNING_RATE = 20, 16, 1e-4
BATCHES = 5  # in the task, which training goes through again and again
WAYS = {
    "float32": {"dtype": "float32"},
    "half, nearest": {"loss_scale": 1024},
    "half, stochastic": {"loss_scale": 1024, "rounding": "stochastic"},
}


class Classifier(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        no_dropout = {"hidden_dropout_prob": 0, "attention_probs_dropout_prob": 0}
        self.encoder = transformers.AutoModel.from_pretrained(
            MODEL, add_pooling_layer=False, attn_implementation="eager", **no_dropout
        )
        self.head = nn.Linear(self.encoder.config.hidden_size, 2)

    def forward(self, input_ids: torch.Tensor) -> torch.Tensor:
        return self.head(self.encoder(input_ids).last_hidden_state.mean(dim=1))


def task() -> dict[str, np.ndarray]:
    """The sentences, which are all of one length, and their labels."""
    pairs = np.random.default_rng(0).permutation([*itertools.permutations(range(len(ANIMALS)), 2)])
    pairs = pairs[: BATCHES * BATCH]
    sentences = [f"the {ANIMALS[first]} saw the {ANIMALS[second]}" for first, second in pairs]
    ids = transformers.AutoTokenizer.from_pretrained(MODEL)(sentences)["input_ids"]
    return {"input_ids": np.array(ids), "labels": (pairs[:, 0] < pairs[:, 1]).astype(np.int64)}


def in_pytorch(module: nn.Module, data: dict[str, np.ndarray]) -> list[float]:
    optimiser, losses = torch.optim.Adam(module.parameters(), LEARNING_RATE), []
    batches = zip(*(torch.tensor(each).split(BATCH) for each in data.values()), strict=True)
    for ids, labels in itertools.islice(itertools.cycle(batches), STEPS):
        loss = nn.functional.cross_entropy(module(ids), labels)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        losses.append(loss.item())
    return losses


def export(module: nn.Module, ids: np.ndarray, path: Path) -> None:
    names = {"input_names": ["input_ids"], "dynamic_axes": {"input_ids": {0: "batch"}}}
    how = {"training": torch.onnx.TrainingMode.TRAINING, "do_constant_folding": False}
    torch.onnx.export(module, (torch.tensor(ids),), path, dynamo=False, **names, **how)


def on_ipu(
    module: nn.Module, data: dict[str, np.ndarray], **options: object
) -> Iterator[tuple[str, xr.Dataset]]:
    """Train with Adam in each of the `WAYS`, and give each one's name and outputs."""
    how = {"mode": "train", "batch": BATCH, "optimizer": "adam", **options}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "minilm.onnx")
        export(module, data["input_ids"][:BATCH], path)
        for name, way in WAYS.items():
            yield name, tfl.run(path, data, **how, **way)["outputs"].to_dataset()


def main() -> None:
    torch.manual_seed(0)
    module, data = Classifier(), task()
    runs = on_ipu(module, data, steps=STEPS, learning_rate=LEARNING_RATE)
    losses = pd.DataFrame({name: outputs["loss"].values for name, outputs in runs})
    losses.insert(0, "PyTorch", in_pytorch(module, data))
    furthest = losses.sub(losses["PyTorch"], axis="index").abs().max()
    print(losses.round(4))
    print(f"Furthest from PyTorch:\n{furthest.to_string()}")


if __name__ == "__main__":
    main()
