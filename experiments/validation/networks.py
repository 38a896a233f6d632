"""Whole networks on a C600, as the built-in workloads of the same shapes."""

import tileflow as tfl


def rate(workload: str, **parameters: object) -> float:
    """Samples in a second, without the host's transfers."""
    plan = tfl.build(workload, target="c600", **parameters).plan()
    return float(plan.profile.samples_per_second)


def resnet50(batch: int) -> float:
    return rate("resnet", batch=batch)


def bert_base(**parameters: object) -> float:
    """PopRT puts the tanh form in the place of any GELU."""
    return rate("transformer", gelu="tanh", **parameters)
