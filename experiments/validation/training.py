"""Training on a pod, with the published micro-batches, accumulation and layers for each chip.

The published runs differ in ways that tileflow cannot follow: some use LAMB or keep the optimiser's
state off the chips, and all include the host's transfers. Here the transformers use Adam, all state
is on the chips, and the host's transfers are left out.
"""

from functools import cache
from itertools import accumulate

import tileflow as tfl

BERT_LARGE = {"layers": 24, "width": 1024, "heads": 16}
MASKED_SHARE = 0.15  # of the tokens, which pretraining predicts


def plan(workload: str, micro_batch: int, replicas: int, **parameters: object) -> tfl.Plan:
    how = {"target": "bow", "stages": 1, "rounding": "stochastic", "recompute": True} | parameters
    batch, ipus = micro_batch * how["accumulate"] * replicas, replicas * how["stages"]
    graph = tfl.build(workload, mode="train", batch=batch, ipus=ipus, keep_outputs=False, **how)
    return graph.plan()


def rate(workload: str, **parameters: object) -> float:
    return float(plan(workload, **parameters).profile.samples_per_second)


@cache
def resnet50(replicas: int) -> float:
    how = {"micro_batch": 18, "accumulate": 57, "momentum": 0.9, "memory_proportion": 0.16}
    return rate("resnet", replicas=replicas, **how)


def transformer(layers_by_chip: str, returns: bool, **parameters: object) -> float:
    """`layers_by_chip` is written like 0x4x4x4. With `returns`, the head is on the first chip."""
    counts = [int(count) for count in layers_by_chip.split("x")]
    split = [f"layer.{first}" for first in accumulate(counts[:-1])] + ["head"] * returns
    how = {"optimizer": "adam", "dropout": 0.1, "fuse_qkv": True, "gelu": "tanh"}
    return rate("transformer", stages=len(counts), split="+".join(split), **how, **parameters)


def bert_pretraining(size: str, tokens: int, packing: str = "1", **parameters: object) -> float:
    """A packed row holds so many sequences on average."""
    layers_by_chip, sizes = ("0x4x4x4", {}) if size == "base" else ("3x7x7x7", BERT_LARGE)
    task = {"predict": "masked-token", "predicted_tokens": round(MASKED_SHARE * tokens / 4) * 4}
    rows = transformer(layers_by_chip, True, tokens=tokens, replicas=4, **sizes | task | parameters)
    return rows * float(packing)


def bert_squad() -> float:
    how = {"micro_batch": 4, "accumulate": 32, "replicas": 2, "attention_dropout": 0.15}
    return transformer("2x3x3x3x3x3x3x4", False, tokens=384, **BERT_LARGE, **how)


def gpt2(**parameters: object) -> float:
    decoder = {"predict": "next-token", "causal": True, "norm_first": True, "vocabulary": 50_272}
    how = {"micro_batch": 1, "attention_dropout": 0.1, "memory_proportion": 0.15}
    return transformer("0x4x4x4", True, tokens=1024, **decoder, **how, **parameters)
