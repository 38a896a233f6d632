"""The group `errors` of a run: each operation's result against the float64 reference."""

from collections.abc import Sequence

import numpy as np
import xarray as xr

from tileflow.compiler.layer_errors import LayerError
from tileflow.results.profiles import folded

# Each variable's meaning.
_NUMBERS = {
    "relative_error": "relative error in the Frobenius norm",
    "absolute_error": "largest absolute error",
    "magnitude": "largest magnitude on the tiles",
    "reference_magnitude": "largest magnitude in the reference",
}


def errors_group(errors: Sequence[LayerError], profile: xr.Dataset) -> xr.Dataset:
    """`profile` is the run's own, whose flags also tell of halves that saturated."""
    variables = {
        name: ("layer", np.array([getattr(x, name) for x in errors], float), {"long_name": meaning})
        for name, meaning in _NUMBERS.items()
    }
    in_values = {
        "overflowed": [each.has_new_infinity for each in errors],
        "became_nan": [each.has_nan for each in errors],
    }
    for name, is_seen in in_values.items():
        by_step = folded(profile, name).by_chip(np.max).max(axis=1)
        is_flagged = np.array([by_step[each.steps].any() for each in errors], bool)
        variables[name] = "layer", is_flagged | np.array(is_seen, bool), {}
    coords = {
        name: ("layer", np.array([getattr(each, name) for each in errors], str))
        for name in ("scope", "operation", "tensor")
    }
    return xr.Dataset(variables, {"layer": np.arange(len(errors)), **coords})
