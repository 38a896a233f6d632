"""A pinned choice keeps the bits that it had when it was released.

`python tests/test_pinned.py > tests/pinned.json` records those of the installed tileflow. That is
done once for each release.
"""

import json
from pathlib import Path

import pytest
import xxhash

import tileflow as tfl

LAYER = "rows=96 cols=160 batch=70 density=0.4"
PINNED = [
    f"gradw {LAYER} partition=2x3 batch_split=2",
    f"gradw {LAYER} partition=1x2 batch_split=1 batch_parallel=2 partials=float32 block=8",
    f"spmm {LAYER} partition=2x2 batch_split=2 batch_parallel=2",
    f"spmm {LAYER} partition=1x4 batch_split=1 batch_parallel=1 direction=grad_input block=4",
    "matmul m=40 k=600 n=50 partition=1x17x2",
    "matmul m=40 k=200 n=70 partition=2x3x2 partials=float32",
    "conv batch=4 height=9 width=8 channels=24 padding=1 direction=all partition=2x2x1x2",
    "transpose batch=64 cols=128 partition=2x2",
    "scaled-add size=5000 partition=7",
    "dropout size=5000 partition=7",
]
MACHINES = [
    "rounding=nearest",
    "rounding=stochastic",
    "rounding=stochastic ipus=2",
    "rounding=stochastic ipus=2 parallel=data",
]
CASES = [f"{pinned} tiles=36 {machine}" for pinned in PINNED for machine in MACHINES]
# The transposes before these have no pinned partition, but they draw no random bits.
CASES += [f"gradw {LAYER} tiles=36 method=amp partition=2x3 batch_split=2 {m}" for m in MACHINES]


def digest(case):
    workload, *parameters = case.split()
    parameters = dict(each.split("=") for each in parameters)
    outputs = tfl.run(workload, tiles_per_task=36, **parameters)["outputs"].data_vars.values()
    return xxhash.xxh64_hexdigest(b"".join(array.values.tobytes() for array in outputs))


@pytest.mark.parametrize("case", CASES)
def test_the_released_bits(case):
    released = json.loads(Path(__file__).with_name("pinned.json").read_text("utf-8"))
    assert digest(case) == released[case]


if __name__ == "__main__":
    print(json.dumps({case: digest(case) for case in CASES}, indent=1))
