"""Each published figure beside tileflow's prediction of it."""

from collections.abc import Collection
from importlib import import_module

import pandas as pd
from figures import FAMILIES, Figure, figures


def predict(figure: Figure) -> float:
    """Call the function that a row names in its `program`. The result is in the row's unit."""
    name, *settings = figure.program.split()
    module, function = name.split(".")
    pairs = (setting.split("=") for setting in settings)
    arguments = {key: int(text) if text.isdigit() else text for key, text in pairs}
    return float(getattr(import_module(module), function)(**arguments))


def compare(families: Collection[str] = FAMILIES) -> pd.DataFrame:
    """A row for each figure of some families, with its prediction and its error."""
    rows = []
    for figure in figures().values():
        if figure.family in families:
            predicted = predict(figure)
            results = {"predicted": predicted, "error": figure.error(predicted)}
            rows.append(vars(figure) | {"published": figure.published} | results)
    return pd.DataFrame(rows)
