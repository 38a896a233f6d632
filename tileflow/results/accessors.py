"""`result.tileflow`: the views of a run, a profile or a sweep."""

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import xarray as xr
from scipy.sparse import bsr_array

from tileflow.errors import TileflowError, unknown
from tileflow.results import diagnoses, layers, outputs, searches, traces
from tileflow.results.profiles import profile_of
from tileflow.results.selections import By, Numbers, Scopes

if TYPE_CHECKING:
    from tileflow.results.plots import Plots


@xr.register_datatree_accessor("tileflow")
@xr.register_dataset_accessor("tileflow")
class Accessor:
    def __init__(self, result: xr.DataTree | xr.Dataset) -> None:
        self._result = result

    @property
    def plot(self) -> "Plots":
        """Call it for an overview, or pick a view: `run.tileflow.plot.timeline()`."""
        from tileflow.results.plots import Plots  # importing Matplotlib is slow

        return Plots(self._result)

    def best(self) -> dict[str, Any]:
        """The parameters of a search's fastest option, as keywords for `tileflow.run`.

        It raises `OutOfTileMemory` if no option fits.
        """
        return searches.best_parameters(self._result)

    def diagnosis(self) -> str:
        """In words: what bounds the run, and its slowest and fullest tile."""
        return diagnoses.diagnosis(profile_of(self._result))

    def layers(self, depth: int | None = None, by: str | None = None) -> xr.Dataset:
        """Time, exchange, memory and FLOP/s along `layer`: each operation in each scope.

        `depth` merges the scopes below so many levels. With `by="scope"` or `by="operation"`, the
        layers that share that label are merged, and it becomes the dimension.
        """
        return layers.layers(profile_of(self._result), depth, by)

    def trace(
        self,
        path: str | os.PathLike[str],
        tiles: Numbers | None = None,
        *,
        by: By | None = None,
        depth: int | None = None,
        steps: Numbers | None = None,
        scopes: Scopes | None = None,
    ) -> None:
        """Write a timeline that ui.perfetto.dev opens, with the steps nested in their scopes.

        `tiles`, `steps` and `scopes` select, as in a plot. `by` and `depth` say how steps nest.
        """
        profile = profile_of(self._result, timed=True)
        traces.write(profile, path, tiles, by=by, depth=depth, steps=steps, scopes=scopes)

    def report(
        self, path: str | os.PathLike[str], other: xr.DataTree | xr.Dataset | None = None
    ) -> None:
        """Write one HTML file to explore this run in a browser, and to compare it with `other`."""
        from tileflow.results import report  # only a report needs Plotly

        report.write([self._result] if other is None else [self._result, other], path)

    def errors(self, reference: Any, output: str | None = None) -> xr.Dataset:
        """An output's error against an array, or against a dict of them as `Graph.reference` is.

        The variables are `error`, `relative` and `ulps`, and `norm` for the whole output.
        """
        array = self._output(output)
        if isinstance(reference, Mapping):
            if array.name not in reference:
                raise unknown("reference", array.name, map(str, reference))
            reference = reference[array.name]
        return outputs.errors(array, self._outputs().coords, reference)

    def to_bsr(self, output: str | None = None) -> bsr_array:
        """A sparse gradient for SciPy, in float32, padded with zeros to whole blocks."""
        return outputs.to_bsr(self._output(output))

    def to_dense(self, output: str | None = None) -> xr.DataArray:
        """A sparse gradient as a matrix, with the labels of the columns of `q` and of `s`."""
        return outputs.to_dense(self._output(output), self._outputs().coords)

    def _outputs(self) -> xr.Dataset:
        if not isinstance(self._result, xr.DataTree) or "outputs" not in self._result.children:
            raise TileflowError("only a whole run has outputs")
        return self._result["outputs"].to_dataset()

    def _output(self, name: str | None) -> xr.DataArray:
        names = [*map(str, self._outputs().data_vars)]
        if not names:
            raise TileflowError("this run has no outputs: it was only planned")
        if name is None and len(names) > 1:
            raise TileflowError(f"say which output: {', '.join(names)}")
        if name is not None and name not in names:
            raise unknown("output", name, names)
        return self._outputs()[name or names[0]]
