"""From a sweep's arguments to its points."""

import itertools
import json
import math
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from tileflow.errors import TileflowError, unknown
from tileflow.results.overwrites import files_named
from tileflow.results.points import RESERVED
from tileflow.results.scaling import tiles_asked_for
from tileflow.sweeps.cases import MAX_POINTS, Cases, read_cases
from tileflow.sweeps.subjects import Subject
from tileflow.workloads.named import plain

_SIZES = {"tiles", "ipus", "target.tiles", "target.ipus"}  # what a scaling study varies


class SweepGrid:
    """A dimension for the cases, and one for each parameter that is given as a list."""

    def __init__(self, subject: Subject, parameters: Mapping[str, Any], cases: Cases) -> None:
        self._subject, table, fixed = subject, read_cases(cases, subject), {}
        lists = {}
        for name, value in self._spelt(parameters).items():
            if is_list(subject, name, value):
                lists[name] = value
            else:
                fixed[name] = subject.value(name, value)
        if (count := math.prod(map(len, lists.values())) * max(1, len(table))) > MAX_POINTS:
            raise TileflowError(
                f"the sweep has {count:,} points, and the limit is {MAX_POINTS:,}; list fewer "
                "values, or name the combinations that matter as cases"
            )

        given = [cases, *parameters.values()]
        given += [value for listed in lists.values() for value in listed]
        given += [value for case in table.values() for value in case.values()]
        self.files = files_named(given)  # all that the points are read from

        self.coords: dict[str, np.ndarray] = {}
        axes: list[list[dict[str, Any]]] = []
        self.machine_dims = [name for name in lists if name in _SIZES]
        if table:
            self.coords["case"] = np.array([*map(str, table)], object)
            axes.append([self._case(name, case) for name, case in table.items()])
            varied = {name for case in axes[0] for name in case}
            if both := varied & lists.keys():
                raise TileflowError(f"{min(both)} is set by the cases, so it cannot also be a list")
            if varied and varied <= _SIZES:
                self.machine_dims.append("case")
        for name, listed in lists.items():
            if name in RESERVED:
                raise TileflowError(f"a sweep has its own {name!r}: rename that parameter")
            values = [subject.value(name, value) for value in listed]
            self.coords[name] = _labels(name, values)
            axes.append([{name: value} for value in values])
        self.points = [
            fixed | {name: value for part in parts for name, value in part.items()}
            for parts in itertools.product(*axes)
        ]

    def grow(self, name: str) -> tuple[str, list[float]]:
        """Weak scaling: `name` is as given on the smallest machine, and grows with the tiles."""
        name = self._subject.spelling(name)
        if name in _SIZES or not all(type(point.get(name)) is int for point in self.points):
            raise TileflowError(f"to scale {name} weakly, give its size on the smallest machine")
        if not self.machine_dims:
            raise TileflowError("weak scaling needs a list of tiles or of ipus")
        shape = [len(labels) for labels in self.coords.values()]
        tiles = np.reshape([tiles_asked_for(point) for point in self.points], shape)
        axes = tuple(k for k, dim in enumerate(self.coords) if dim in self.machine_dims)
        growth = tiles / tiles.min(axis=axes, keepdims=True)
        for point, factor in zip(self.points, growth.ravel().tolist(), strict=True):
            point[name] = round(point[name] * factor)
        return name, [point[name] for point in self.points]

    def locate(self, place: Mapping[str, Any]) -> dict[str, Any]:
        """The labels of these values, each along its dimension."""
        labels = {}
        for dim, value in place.items():
            if (dim := dim if dim in self.coords else plain(dim)) not in self.coords:
                raise unknown("dimension of the baseline", dim, self.coords)
            label = value if dim == "case" else _label(self._subject.value(dim, value))
            labels[dim] = str(label) if self.coords[dim].dtype == object else label
            if labels[dim] not in (known := self.coords[dim].tolist()):
                raise unknown(f"baseline {dim}", value, map(str, known))
        return labels

    def _spelt(self, parameters: Mapping[str, Any]) -> dict[str, Any]:
        return {self._subject.spelling(k): v for k, v in parameters.items()}

    def _case(self, case: str, parameters: Mapping[str, Any]) -> dict[str, Any]:
        try:
            return {k: self._subject.value(k, v) for k, v in self._spelt(parameters).items()}
        except TileflowError as error:
            raise TileflowError(f"in the case {case!r}: {error}") from None


def is_list(subject: Subject, name: str, value: Any) -> bool:
    """Whether several values are given. A tuple is one value if the parameter takes tuples."""
    if isinstance(value, tuple):
        with suppress(TileflowError):
            subject.value(name, value)
            return False
    return isinstance(value, list | tuple | range) or getattr(value, "ndim", 0) == 1


def _label(value: Any) -> Any:
    if isinstance(value, tuple):
        return "x".join(map(str, value))
    return value["name"] if isinstance(value, dict) else value  # a machine of the user's


def _labels(name: str, values: list[Any]) -> np.ndarray:
    """Numbers if they all are, and otherwise text."""
    if not values:
        raise TileflowError(f"{name} lists no values")
    labels = [*map(_label, values)]
    if len({json.dumps(value, default=str) for value in values}) < len(values):
        raise TileflowError(f"{name} lists {max(labels[:100], key=labels.count)} more than once")
    if all(isinstance(label, int | float) for label in labels):
        are_whole = all(type(label) is int and label >= 0 for label in labels)
        return np.array(labels, np.uint64 if are_whole and max(labels) >= 2**63 else None)
    texts = [*map(str, labels)]
    if len(set(texts)) < len(texts):
        texts = [f"{text} #{k}" for k, text in enumerate(texts, start=1)]
    return np.array(texts, object)
