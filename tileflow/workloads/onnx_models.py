"""An ONNX file in the place of a workload's name."""

from collections.abc import Mapping
from functools import cached_property, partial
from pathlib import Path
from typing import Annotated, Any

import xxhash

from tileflow import Graph
from tileflow.errors import reading
from tileflow.models import files
from tileflow.models.importing import import_model
from tileflow.models.inputs import Port
from tileflow.models.networks import Network
from tileflow.parameters import Count, Meaning
from tileflow.workloads.named import Workload, plain
from tileflow.workloads.networks import as_workload

READ_BYTES = 2**24


def _imported(
    network: Network, *, model: files.Model, arrays: Mapping[str, Any], dims: Mapping[str, Any]
) -> dict[str, Any]:
    symbols = {name: dims[key] for name in model.symbols if dims.get(key := _parameter(name))}
    sizes = import_model(network, model, arrays, symbols)
    named = {name: size for name, size in sizes.symbols.items() if name != sizes.batch_symbol}
    return {"batch": sizes.batch, **{_parameter(name): size for name, size in named.items()}}


_fill = as_workload(_imported)


def _parameter(symbol: str) -> str:
    return f"dim.{plain(symbol)}"


def _declared(port: Port) -> Meaning:
    """An input's type and shape, as the model declares them."""
    dtype = "Any type" if port.dtype is None else port.dtype.name
    if port.dims is None:
        return Meaning(f"{dtype} of any shape.", default="none, so it must be given")
    return Meaning(f"{dtype} [{', '.join(str(dim) or '?' for dim in port.dims)}].")


def _symbol_meaning(symbol: str, ports: list[Port]) -> Meaning:
    users = ", ".join(f"`{port.label}`" for port in ports if symbol in (port.dims or ()))
    return Meaning(f"The dimension `{symbol}` of {users}.", default="from the inputs, else 1")


class ModelWorkload(Workload):
    """It has the model's inputs, and a parameter for each of their symbolic dimensions."""

    def __init__(self, name: str) -> None:
        self._path = Path(name).absolute()
        model = files.load(Path(name))
        self._declare(name, _fill, hidden=("model", "arrays", "dims"))
        self.description = "The network in this ONNX file."
        labels = self.inputs["labels"]
        self.inputs = {port.label: Annotated[Any, _declared(port)] for port in model.inputs}
        self.inputs.setdefault("labels", labels)
        self._dims = [_parameter(symbol) for symbol in model.symbols]
        for parameter, symbol in zip(self._dims, model.symbols, strict=True):
            meaning = _symbol_meaning(symbol, model.inputs)
            self._add_parameter(parameter, Annotated[Count | None, meaning], None)

    def __reduce__(self) -> tuple[Any, ...]:
        return _renamed, (str(self._path), self.name)

    @cached_property
    def function(self) -> Any:
        """What a sweep tells models apart by: their files' contents."""
        digest, model = xxhash.xxh128(), files.load(self._path)
        for path in model.path, *filter(Path.exists, model.data_files):
            with reading(path), path.open("rb") as file:
                for chunk in iter(partial(file.read, READ_BYTES), b""):
                    digest.update(chunk)
        return partial(_fill, contents=digest.hexdigest())

    def _fill(self, graph: Graph, arrays: Mapping[str, Any], own: Mapping[str, Any]) -> Any:
        dims = {name: own[name] for name in self._dims}
        options = {name: value for name, value in own.items() if name not in dims}
        return _fill(
            graph,
            model=files.load(self._path),
            arrays=arrays,
            dims=dims,
            labels=arrays.get("labels"),
            **options,
        )


def _renamed(path: str, name: str) -> ModelWorkload:
    workload = ModelWorkload(path)
    workload.name = name
    return workload
