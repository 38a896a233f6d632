"""Which networks fit one chip, beside what their sources say.

    pip install torch torchvision
    python experiments/real_models/fits.py FOLDER

The networks that are not built in are exported from torchvision into the folder, unless they are
there. They have random weights, and take floats where the sources' take bytes.
"""

import sys
from dataclasses import dataclass
from pathlib import Path

import tileflow as tfl

WITH_HOST = {"target": "c600", "tiles": 1440}  # the source keeps 32 tiles for the host's transfers
BERT = {"tokens": 256, "gelu": "tanh", **WITH_HOST}
RESNEXT = {"batch": 20, "dtype": "float32"}
IMAGE_SIDES = {"inception_v3": 299}


@dataclass(frozen=True)
class Claim:
    id: str
    network: str  # a built-in workload, or a model of torchvision's
    parameters: dict
    fits: bool
    source: str


POPRT, EXAMPLES = "github.com/graphcore/PopRT@7487d65a", "github.com/graphcore/examples@bf12eaa6"
OF_2019 = "github.com/graphcore/examples@c118c6e1"
CLAIMS = [
    Claim("rn50-inf-fp16-io-b96-oom", "resnet", {"batch": 96, **WITH_HOST}, False, POPRT),
    Claim(
        "bertb-inf-s256-fp32-b4-oom",
        "transformer",
        BERT | {"batch": 4, "dtype": "float32"},
        False,
        POPRT,
    ),
    Claim(
        "bertb-inf-s256-fp16-b32-oom",
        "transformer",
        BERT | {"batch": 32, "float32": "Gelu+LayerNormalization"},
        False,
        POPRT,
    ),
    Claim(
        "resnext50-fp32-b20-amp0.8",
        "resnext50_32x4d",
        RESNEXT | {"memory_proportion": 0.8},
        False,
        EXAMPLES,
    ),
    Claim(
        "resnext50-fp32-b20-amp0.35",
        "resnext50_32x4d",
        RESNEXT | {"memory_proportion": 0.35},
        True,
        EXAMPLES,
    ),
    Claim("mnv3s-fits-b224", "mobilenet_v3_small", {"batch": 224}, True, EXAMPLES),
    Claim("mnv3l-fits-b64", "mobilenet_v3_large", {"batch": 64}, True, EXAMPLES),
    Claim("enb0-fits-b49", "efficientnet_b0", {"batch": 49}, True, EXAMPLES),
    Claim("rn50-fits-b90", "resnet", {"batch": 90}, True, EXAMPLES),
    Claim("rn50-gc2-batch", "resnet", {"batch": 8, "target": "gc2"}, True, OF_2019),
    Claim("mnv2-gc2-batch", "mobilenet_v2", {"batch": 4, "target": "gc2"}, True, OF_2019),
    Claim("incv3-gc2-batch", "inception_v3", {"batch": 2, "target": "gc2"}, True, OF_2019),
]


def export(network: str, path: Path) -> None:
    import torch
    import torchvision

    side, module = IMAGE_SIDES.get(network, 224), torchvision.models.get_model(network).eval()
    names = {"input_names": ["image"], "dynamic_axes": {"image": {0: "batch"}}}
    torch.onnx.export(module, (torch.zeros(1, 3, side, side),), path, dynamo=False, **names)


def workload_of(network: str, folder: Path) -> str | Path:
    if network in ("resnet", "transformer"):
        return network
    path = folder / f"{network}.onnx"
    if not path.exists():
        export(network, path)
    return path


def main(folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    for claim in CLAIMS:
        plan = tfl.build(workload_of(claim.network, folder), **claim.parameters).plan()
        fullest = float(plan.profile.tile_bytes.max()) / plan.profile.attrs["tile_memory"]
        verdict = "agrees" if plan.fits == claim.fits else "DIFFERS"
        print(
            f"{claim.id:30} said to fit: {claim.fits!s:6} fullest tile: {fullest:4.0%}  {verdict}"
        )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
