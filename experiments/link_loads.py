"""The bytes on the links between chips, as a multiple of the least that any cut could send.

python experiments/link_loads.py

The smaller of a layer's two tensors must cross the middle of the ladder, as
tests/kernels/test_chip_cuts.py derives.
"""

import tileflow as tfl

CHIPS = (2, 4, 8, 16, 32, 64)
HALF_BYTES, MIDDLE_LINKS = 2, 8
SPARSE = {"rows": 8192, "cols": 8192, "batch": 256, "density": 0.1, "tiles": 128}


def multiple_of_bound(workload, smaller_tensor_size, **parameters):
    profile = tfl.build(workload, **parameters).plan().profile
    on_busiest_links = (profile.link_bytes / profile.link_width).max("link").sum()
    return float(on_busiest_links) / (smaller_tensor_size * HALF_BYTES / MIDDLE_LINKS)


def show(name, workload, smaller_tensor_size, **parameters):
    multiples = [
        multiple_of_bound(workload, smaller_tensor_size, ipus=ipus, **parameters) for ipus in CHIPS
    ]
    print(f"{name:22}", *(f"{multiple:5.2f}" for multiple in multiples), flush=True)


if __name__ == "__main__":
    print(f"{'chips':22}", *(f"{ipus:5}" for ipus in CHIPS))
    show("gradw, vector", "gradw", 256 * 8192, method="vector", **SPARSE)
    show("gradw, amp", "gradw", 256 * 8192, method="amp", **SPARSE)
    show("spmm", "spmm", 256 * 8192, **SPARSE)
    show("matmul", "matmul", 256 * 8192, m=256, k=8192, n=8192, tiles=256)
    show("matmul, small result", "matmul", 1024 * 512, m=1024, k=8192, n=512, tiles=64)
