import itertools

import numpy as np
import onnx
import onnx.parser
import pytest


@pytest.fixture
def saved(tmp_path):
    """Saves a model that is given in ONNX's text form, with any weights, and returns its path."""
    numbers = itertools.count()

    def save(text, opset=18, functions="", **weights):
        domains = f'["" : {opset}, "own" : 1]' if "own." in text else f'["" : {opset}]'
        header = f"<ir_version: 10, opset_import: {domains}>"
        model = onnx.parser.parse_model(f"{header} model {text} {functions}")
        for name, values in weights.items():
            values = np.asarray(values)
            values = values.astype(np.float32) if values.dtype == np.float64 else values
            model.graph.initializer.append(onnx.numpy_helper.from_array(values, name))
        path = tmp_path / f"model{next(numbers)}.onnx"
        onnx.save(model, path)
        return path

    return save
