"""Which options a search leaves out, against records that are made up for it."""

import pytest

from tileflow.sweeps.ladders import Ladder

ROOMY = {"status": "done", "peak_tile_bytes": 40, "tile_memory": 100, "samples_per_second": 10}
CROWDED = ROOMY | {"peak_tile_bytes": 90}
MISFIT, FAILED = {"status": "does not fit"}, {"status": "failed"}


@pytest.mark.parametrize(
    ("records", "expected"),
    [
        ({}, "1 False, 2 False, 4 False, 8 False"),
        ({"8 False": CROWDED}, "1 False, 2 False, 4 False, 8 False, 8 auto"),
        (
            {"2 False": CROWDED, "4 False": CROWDED | {"samples_per_second": 5}},
            "1 False, 2 False, 4 False, 8 False, 4 auto, 8 auto",
        ),
        ({"2 False": MISFIT}, "1 False, 2 False, 2 auto, 4 auto, 8 auto"),
        (
            {"1 False": CROWDED, "2 False": MISFIT, "4 auto": MISFIT, "8 True": MISFIT},
            "1 False, 2 False, 1 auto, 2 auto, 4 auto, 4 True, 8 True",
        ),
        ({"1 False": MISFIT, "1 auto": MISFIT, "1 True": MISFIT}, "1 False, 1 auto, 1 True"),
        ({"1 False": FAILED}, "1 False, 2 False, 4 False, 8 False"),
        ({"1 False": FAILED, "2 False": FAILED}, "1 False, 2 False"),
    ],
)
def test_what_is_tried(records, expected):
    def name(option):
        return f"{option.micro_batch} {option.recompute}"

    ladder = Ladder(1, 1, 8, [1, 2, 4, 8], [False, "auto", True])
    tried = ladder.climb(lambda option: records.get(name(option), ROOMY))
    assert ", ".join(map(name, tried)) == expected
