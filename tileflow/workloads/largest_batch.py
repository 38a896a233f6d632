"""What a network that does not fit is told: the largest batch that does."""

import gc
import math
import warnings
from collections.abc import Callable

from tileflow.api import Graph
from tileflow.errors import OutOfTileMemory, TileflowWarning
from tileflow.progress import activity


def largest_batch(build: Callable[[int], Graph], batch: int, step: int = 1) -> str:
    """Search below a batch that does not fit, in multiples of `step`, and say what was found.

    It takes a larger batch to need more memory, which holds but for the planner's luck.
    """

    def fits(multiple: int) -> bool:
        gc.collect()  # a graph and its tensors are a cycle, which holds the last one's plan
        try:
            with (
                activity(f"seeking the largest batch that fits, trying {multiple * step:,}"),
                warnings.catch_warnings(action="ignore", category=TileflowWarning),
            ):
                return build(multiple * step).plan().fits
        except OutOfTileMemory:
            return False

    fitting, too_large = 0, math.ceil(batch / step)
    while too_large - fitting > 1:
        is_far = too_large > 4 * fitting  # plans that nearly fit take longest, so come from below
        middle = math.isqrt(fitting * too_large) if is_far else (fitting + too_large) // 2
        middle = max(middle, fitting + 1)
        fitting, too_large = (middle, too_large) if fits(middle) else (fitting, middle)
    if fitting:
        return f"The largest batch that fits is {fitting * step:,}."
    return f"No batch fits, not even batch={step}: cut the network into more stages."
