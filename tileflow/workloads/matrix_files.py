"""The files in which people keep sparse matrices and weights, each read as one matrix."""

import bz2
import gzip
import io
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import scipy.io
import scipy.sparse

from tileflow.arrays import parse
from tileflow.parameters import MAX_FILE_BYTES, File

MOST_NAMES = 40  # in an error

_REAL = r"[-+]?(?:(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?|inf|infinity|nan)"


def read_matrix(file: File) -> Any:
    """A NumPy array or a SciPy sparse one. Damage is a ValueError, or a library's own error."""
    path, content = _unpacked(file.path, file.content)
    suffix = path.suffix.lower()
    if suffix in (".npz", ".npy", ".safetensors"):
        arrays = parse(path, io.BytesIO(content))
        if not file.member and {"format", "shape", "data"} <= arrays.keys():
            return _checked(scipy.sparse.load_npz(io.BytesIO(content)))
        return np.asarray(arrays[_chosen(arrays, file)])
    if suffix not in (".mtx", ".mm", ".smtx"):
        raise ValueError(
            "its name must end in .mtx, .smtx, .npz, .npy or .safetensors, or that and .gz or .bz2"
        )
    if file.member:
        raise ValueError(f"a {suffix} file holds one matrix, so leave out ':{file.member}'")
    return _smtx(_lines(content)) if suffix == ".smtx" else _matrix_market(_lines(content))


def _unpacked(path: Path, content: bytes) -> tuple[Path, bytes]:
    openers: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open}
    if path.suffix.lower() not in openers:
        return path, content
    with openers[path.suffix.lower()](io.BytesIO(content)) as stream:
        content = stream.read(MAX_FILE_BYTES + 1)
    if len(content) > MAX_FILE_BYTES:
        raise ValueError(f"it unpacks to more than {MAX_FILE_BYTES:,} bytes")
    return _unpacked(Path(path.stem), content)


def _chosen(arrays: Mapping[str, Any], file: File) -> str:
    """The name of the array that the user asked for, or of the only one."""
    names = sorted(arrays)
    if file.member in names:
        return file.member
    matches = [name for name in names if not file.member or name.lower() == file.member.lower()]
    if len(matches) == 1:
        return matches[0]
    if not names:
        raise ValueError("it holds no arrays")
    problem = f"no array named {file.member!r}" if file.member else f"{len(names):,} arrays"
    listed = ", ".join(names[:MOST_NAMES])
    rest = f" and {len(names) - MOST_NAMES:,} more" if len(names) > MOST_NAMES else ""
    raise ValueError(f"it holds {problem}; pick one as {file.path}:NAME, from {listed}{rest}")


@dataclass(frozen=True, slots=True)
class _Line:
    number: int  # in the file, from 1
    text: str

    def error(self, problem: str) -> ValueError:
        return ValueError(f"Line {self.number}: {problem}")


def _lines(content: bytes) -> list[_Line]:
    """The lines that are not blank. Only comments can be other than ASCII, so any bytes will do."""
    stream = io.TextIOWrapper(io.BytesIO(content), "utf-8-sig", errors="replace")
    lines = [_Line(number, text.strip()) for number, text in enumerate(stream, start=1)]
    if b"\0" in content:
        raise ValueError("it is not plain text; if it is UTF-16, save it as UTF-8")
    if not (lines := [line for line in lines if line.text]):
        raise ValueError("it is empty")
    return lines


def _without_comments(lines: list[_Line]) -> list[_Line]:
    return [line for line in lines if not line.text.startswith(("%", "#"))]


def _matrix_market(lines: list[_Line]) -> Any:
    """SciPy reads the entries once they are checked, since it would take 0,5 or 0.5.1 in part."""
    banner, body = _banner(lines[0]), _without_comments(lines[1:])
    *_, layout, field, symmetry = banner
    if not body:
        raise ValueError("it has no line of sizes")
    sizes, *entries = body
    _check_count(sizes, layout, symmetry, entries)

    indices = [r"\+?\d+"] * 2 if layout == "coordinate" else []
    values = [_REAL] * {"pattern": 0, "complex": 2}.get(field, 1)
    sound = re.compile(r"[ \t]+".join(indices + values), re.IGNORECASE)
    for entry in entries:
        if not sound.fullmatch(entry.text):
            count = len(indices + values)
            raise entry.error(f"an entry should be {count} numbers, and one is {entry.text[:60]!r}")

    # Comments become blank lines, so that SciPy's line numbers are the file's. It takes no plus.
    texts = [""] * body[-1].number
    texts[0] = " ".join(banner)
    for line in body:
        texts[line.number - 1] = line.text.replace("+", "")
    return scipy.io.mmread(io.StringIO("\n".join([*texts, ""])))


def _banner(line: _Line) -> list[str]:
    """The five words of the first line, as SciPy wants them."""
    words = line.text.lower().split()
    if len(words) < 5 or words[0].lstrip("%") != "matrixmarket":
        example = "%%MatrixMarket matrix coordinate real general"
        raise line.error(f"it should be a banner such as {example!r}, not {line.text[:60]!r}")
    _, kind, layout, field, symmetry = words[:5]
    if layout not in ("coordinate", "array"):
        raise line.error(f"the layout should be coordinate or array, not {layout!r}")
    field = "real" if field.endswith("integer") else field  # SciPy would cut 0.5 down to 0
    return ["%%MatrixMarket", kind, layout, field, symmetry]


def _check_count(sizes: _Line, layout: str, symmetry: str, entries: list[_Line]) -> None:
    """SciPy makes room for all that is announced, and fills a short symmetric array with zeros."""
    meaning = ["rows", "cols", "entries"] if layout == "coordinate" else ["rows", "cols"]
    numbers = _whole_numbers(sizes).tolist()
    if len(numbers) != len(meaning):
        raise sizes.error(f"it should give the {', '.join(meaning)}, and is {sizes.text[:60]!r}")
    rows, cols = numbers[:2]
    if layout == "coordinate":
        announced = numbers[2]
    elif symmetry == "general":
        announced = rows * cols
    else:  # one triangle, whose diagonal a skew-symmetric matrix leaves out
        announced = rows * (rows - 1) // 2 + (0 if symmetry == "skew-symmetric" else rows)
    if announced != len(entries):
        raise sizes.error(f"it announces {announced:,} entries, and the file has {len(entries):,}")


def _smtx(lines: list[_Line]) -> Any:
    """The Deep Learning Matrix Collection's: the sizes, then CSR's offsets, then its columns."""
    lines = _without_comments(lines)
    numbers = [_whole_numbers(line) for line in lines]
    if len(lines) not in (2, 3) or len(numbers[0]) != 3:
        raise ValueError(
            "it should be three lines: the rows, cols and entries; their offsets; their columns"
        )
    (rows, cols, entries), offsets = numbers[:2]
    columns = numbers[2] if len(lines) == 3 else np.zeros(0, np.int64)
    rises = len(offsets) == rows + 1 and offsets[0] == 0 and (np.diff(offsets) >= 0).all()
    if not rises or offsets[-1] != entries:
        raise lines[1].error(f"it should be {rows + 1:,} offsets that rise from 0 to {entries:,}")
    if len(columns) != entries:
        raise lines[-1].error(
            f"there are {entries:,} entries, and {len(columns):,} of their columns"
        )
    if (columns >= cols).any():
        raise lines[-1].error(f"a column must be < {cols:,}, and one is {columns.max():,}")
    return _checked(scipy.sparse.csr_array((np.ones(entries), columns, offsets), (rows, cols)))


def _whole_numbers(line: _Line) -> np.ndarray:
    words = re.findall(r"[^\s,;]+", line.text)
    for word in words:
        if not re.fullmatch(r"\+?[0-9]{1,18}", word):
            raise line.error(f"{word[:60]!r} should be a whole number, from 0")
    return np.array(words, np.int64)


def _checked(matrix: Any) -> Any:
    """SciPy's compiled loops trust the indices."""
    if hasattr(matrix, "check_format"):
        matrix.check_format(full_check=True)
    return matrix.tocoo()
