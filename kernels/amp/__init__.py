"""The AMP unit's arithmetic, which every matrix product and dense convolution shares.

In a launch, the supervisor loads a small matrix of weights, and each worker streams its rows of `x`
through them, adding to the partial sums in `out`. Those are rounded whenever they are stored.
"""

from tileflow.kernels.amp.launches import AFTER, BEFORE, Launches, Schedule, run, run_numpy
from tileflow.kernels.amp.unit import LANES

__all__ = ["AFTER", "BEFORE", "LANES", "Launches", "Schedule", "run", "run_numpy"]
