"""Trained weights, written into a copy of the model that they came from."""

import os
from pathlib import Path

import onnx
import xarray as xr
from onnx import helper, numpy_helper

from tileflow.errors import TileflowError, reading
from tileflow.models import files
from tileflow.models.training import TRAINED
from tileflow.results.files import replacing

Source = str | os.PathLike[str]


def save_model(run: xr.DataTree, model: Source, path: Source) -> None:
    """Write the ONNX file `model` to `path`, with the weights of a run with `keep_weights=True`.

    The weights take the types that the model has for them, and the new file holds them all.
    """
    if not isinstance(run, xr.DataTree):
        raise TileflowError(f"save_model takes a run, as tileflow.load gives, not {run!r:.60}")
    outputs = run["outputs"].data_vars if "outputs" in run.children else {}
    trained = {str(name): x.values for name, x in outputs.items() if str(name).startswith(TRAINED)}
    if not trained:
        raise TileflowError("the run has no weights: train with keep_weights=true")
    weights = files.load(Path(model)).weights
    with reading(model):
        proto = onnx.load(model, format="protobuf", load_external_data=False)
    for tensor in proto.graph.initializer:
        values = trained.pop(TRAINED + tensor.name.replace("/", "."), None)
        values = weights[tensor.name].array() if values is None else values
        if values.shape != tuple(tensor.dims):
            raise TileflowError(f"the run is of another model: {tensor.name!r} has another shape")
        dtype = helper.tensor_dtype_to_np_dtype(tensor.data_type)
        tensor.CopyFrom(numpy_helper.from_array(values.astype(dtype), tensor.name))
    if trained:
        raise TileflowError(f"the run is of another model: this one lacks {min(trained)!r}")
    with replacing(path) as temporary:
        onnx.save(proto, temporary, format="protobuf")
