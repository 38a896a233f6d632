"""The bytes of the strings and real numbers that data directives list."""

import re

import numpy as np

from tileflow.asm.expressions import unescape
from tileflow.asm.sources import STRING


def strings(text: str, terminator: bytes) -> bytes:
    if not re.fullmatch(rf"(?:{STRING}\s*(?:,\s*)?)*", text):
        raise ValueError(f"expected strings in double quotes, not {text}")
    return b"".join(unescape(each[1:-1]) + terminator for each in re.findall(STRING, text))


def reals(text: str, dtype: str) -> bytes:
    try:
        numbers = [float(each) for each in text.split(",")]
    except ValueError:
        raise ValueError(f"expected real numbers, not {text!r}") from None
    with np.errstate(over="ignore"):
        return np.array(numbers).astype(dtype).tobytes()
