"""Ten steps of a small transformer and a small ResNet have PyTorch's losses."""

import warnings

import numpy as np
import onnx
import pytest

import tileflow as tfl

torch = pytest.importorskip("torch")
nn = torch.nn

STEPS, BATCH, CLASSES = 10, 4, 12


class Transformer(nn.Module):
    """Its head is tied to its embedding."""

    def __init__(self):
        super().__init__()
        self.words, self.places = nn.Embedding(CLASSES, 16), nn.Embedding(6, 16)
        self.qkv, self.norm = nn.Linear(16, 48), nn.LayerNorm(16)
        self.mlp = nn.Sequential(nn.LayerNorm(16), nn.Linear(16, 32), nn.GELU(), nn.Linear(32, 16))

    def forward(self, ids):
        x = self.words(ids) + self.places(torch.arange(6))
        q, k, v = self.qkv(self.norm(x)).reshape(-1, 6, 6, 8).transpose(1, 2).split(2, dim=1)
        attended = (q @ k.transpose(2, 3) / 8**0.5).softmax(-1) @ v
        x = x + attended.transpose(1, 2).reshape(-1, 6, 16)
        return (x + self.mlp(x)) @ self.words.weight.T / 4


class ResNet(nn.Module):
    def __init__(self):
        super().__init__()

        def layer(inputs, outputs, kernel, stride):
            convolution = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)
            return nn.Sequential(convolution, nn.BatchNorm2d(outputs))

        self.stem = nn.Sequential(layer(3, 8, 5, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1))
        self.branch = nn.Sequential(layer(8, 16, 3, 2), nn.ReLU(), layer(16, 16, 3, 1))
        self.shortcut, self.head = layer(8, 16, 1, 2), nn.Linear(16, CLASSES)

    def forward(self, image):
        x = self.stem(image)
        return self.head((self.branch(x) + self.shortcut(x)).relu().mean((2, 3)))


def export(module, x, path):
    names = {"input_names": ["x"], "dynamic_axes": {"x": {0: "batch"}}}
    how = {"training": torch.onnx.TrainingMode.TRAINING, "do_constant_folding": False}
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(module, (x,), path, dynamo=False, **names, **how)
    stored = {x.name: onnx.numpy_helper.to_array(x) for x in onnx.load(path).graph.initializer}
    # Tracing has moved the running statistics.
    module.load_state_dict({name: torch.tensor(x) for name, x in stored.items()}, strict=False)


@pytest.mark.parametrize("network", [Transformer, ResNet])
@pytest.mark.parametrize("optimizer", ["sgd", "adam"])
def test_the_losses_are_pytorchs(tmp_path, network, optimizer):
    torch.manual_seed(0)
    module, is_text = network(), network is Transformer
    x = torch.randint(CLASSES, (3 * BATCH, 6)) if is_text else torch.randn(3 * BATCH, 3, 24, 24)
    labels = torch.randint(CLASSES, x.shape if is_text else x.shape[:1])
    export(module, x[:BATCH], tmp_path / "model.onnx")
    momentum = {"momentum": 0.9} if optimizer == "sgd" else {}
    method = torch.optim.SGD if optimizer == "sgd" else torch.optim.Adam
    stepper, losses = method(module.parameters(), lr=0.01, **momentum), []
    for step in range(STEPS):
        samples = slice(step % 3 * BATCH, (step % 3 + 1) * BATCH)
        loss = nn.functional.cross_entropy(module(x[samples]).movedim(-1, 1), labels[samples])
        stepper.zero_grad()
        loss.backward()
        stepper.step()
        losses.append(loss.item())

    inputs = {"x": x.numpy(), "labels": labels.numpy()}
    how = {"steps": STEPS, "batch": BATCH, "optimizer": optimizer, "keep_weights": True, **momentum}
    run = tfl.run(tmp_path / "model.onnx", inputs, mode="train", dtype="float32", tiles=8, **how)
    np.testing.assert_allclose(run["outputs/loss"], losses, rtol=1e-4)
    for name, values in module.named_buffers():
        if "running" in name:
            np.testing.assert_allclose(run[f"outputs/trained.{name}"], values, atol=1e-4)
