"""Users' arrays on disk: .npy, .npz, safetensors, netCDF and Zarr. Nothing is ever unpickled."""

import json
import os
import re
import threading
import warnings
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import numpy as np
import safetensors
import xarray as xr

from tileflow.errors import TileflowError, TileflowWarning, reading, unknown

Source = str | os.PathLike[str]  # FILE, or NAME=FILE for a file of one array
Inputs = Mapping[str, Any] | Source | Sequence[Source] | None

# The netCDF and HDF5 libraries crash if two threads call them, even for different files, and
# xarray's own lock covers only some of the calls. Hold this from opening a file to closing it.
NETCDF_LOCK = threading.RLock()

_NETCDF_READ_AHEAD = 2**16  # bytes; the library reads a header in pieces that may pass its end
_SAFETENSORS = {"F": "<f", "I": "<i", "U": "<u"}


def read_inputs(
    inputs: Inputs, names: list[str], complete: bool = True, optional: Sequence[str] = ()
) -> dict[str, Any]:
    """The named inputs. `complete` says that files which lack some of them deserve a warning.

    The `optional` ones are never missed, and are read only from arrays of their own names.
    """
    needed = [name for name in names if name not in optional]
    if inputs is None or isinstance(inputs, Mapping):
        inputs = {str(name).replace("/", "."): x for name, x in (inputs or {}).items()}
        if stray := inputs.keys() - names:
            raise unknown("input", min(stray, key=str), names)
        return {
            name: _read(Path(x), [name])[0][name] if isinstance(x, str | os.PathLike) else x
            for name, x in inputs.items()
        }
    if not (files := _sources(inputs)):
        raise TileflowError(f"inputs must be files, or a dict with {', '.join(names)}")
    arrays: dict[str, Any] = {}
    ignored = []
    for name, path in files:
        if name and name not in names:
            name = {_spelling(each): each for each in names}.get(_spelling(name), name)
        if name and name not in names:
            raise unknown("input", name, names)
        found, others = _read(path, [name]) if name else _read(path, names, needed)
        if twice := found.keys() & arrays.keys():
            raise TileflowError(f"{path} gives the input {min(twice)} a second time")
        arrays |= found
        if others:
            ignored.append((path, others))
    if complete and (missing := [name for name in needed if name not in arrays]):
        for source, others in ignored:
            message = f"{source} has no {' or '.join(missing)}; ignoring its {_listed(others)}"
            warnings.warn(message, TileflowWarning, stacklevel=2)
    return arrays


def _sources(inputs: Inputs) -> list[tuple[str, Path]]:
    """If the inputs are files: the name given to each, or none, and its path."""
    listed = inputs if isinstance(inputs, list | tuple) else [inputs]
    if not all(isinstance(source, str | os.PathLike) for source in listed):
        return []
    found = [re.fullmatch(r"(?:([\w.:-]+)=)?(.*)", str(source), re.DOTALL) for source in listed]
    return [
        ("", Path(x[0])) if os.path.exists(x[0]) else (x[1] or "", Path(x[2]))  # noqa: PTH110
        for x in filter(None, found)
    ]


def input_files(inputs: Inputs) -> list[Path]:
    """The files that the inputs are read from."""
    if isinstance(inputs, Mapping):
        return [Path(x) for x in inputs.values() if isinstance(x, str | os.PathLike)]
    return [path for _, path in _sources(inputs)]


def absolute(inputs: Inputs) -> list[str] | None:
    """Files, as they can be given again from any folder."""
    files = [(name, str(path.absolute())) for name, path in _sources(inputs)]
    return [f"{name}={path}" if name else path for name, path in files] or None


def _read(
    path: Path, names: list[str], needed: list[str] | None = None
) -> tuple[dict[str, Any], list[str]]:
    """The wanted arrays, whatever the case of their names, and the names of the others."""
    with reading(path), _opened(path) as stored:
        held = [*map(str, stored)]
        by_spelling = {_spelling(name): name for name in names}
        keys = [key for key in held if _spelling(key) in by_spelling]
        is_lone = len(held) == len(needed or names) == 1 and not keys  # so any name will do
        wanted = {(needed or names)[0]: held[0]} if is_lone else {}
        wanted = wanted or {
            key if key in names else by_spelling[_spelling(key)]: key for key in keys
        }
        arrays = {name: _loaded(stored[key]) for name, key in wanted.items()}
    if not arrays or len(arrays) < len(keys):
        hint = f"; to say which that is, write {names[0]}={path}" if len(held) == 1 else ""
        raise TileflowError(
            f"{path} holds {_listed(held)}, and should hold one each of {', '.join(names)}{hint}"
        )
    return arrays, [key for key in held if key not in wanted.values()]


def _spelling(name: str) -> str:
    """What the ways to write an input's name have in common. A model's names may have slashes."""
    return name.lower().replace("/", ".")


def _listed(names: list[str]) -> str:
    return ", ".join(names if len(names) <= 8 else [*names[:8], "..."]) or "nothing"


def _loaded(array: Any) -> Any:
    if not isinstance(array, xr.DataArray):
        return np.asarray(array)
    array, fill = array.load(), array.encoding.get("_FillValue")
    if array.dtype.kind == "f" and fill is not None and not np.isnan(fill) and array.isnull().any():
        message = f"{array.name} has the fill value {fill}, so values equal to that are read as NaN"
        warnings.warn(message, TileflowWarning, stacklevel=2)
    return array


@contextmanager
def _opened(path: Path) -> Iterator[Mapping[Any, Any]]:
    path.stat()
    if path.suffix.lower() in (".nc", ".nc4", ".netcdf"):
        with NETCDF_LOCK, xr.open_dataset(path, engine="netcdf4", decode_times=False) as dataset:
            _refuse_cut_netcdf3(path)
            yield dataset.data_vars
    elif path.suffix.lower() == ".zarr":
        yield _zarr(path)
    else:
        with path.open("rb") as file:
            yield parse(path, file)


def _refuse_cut_netcdf3(path: Path) -> None:
    """The library reads zeros past the end of a file in the classic formats.

    So each variable's last value is read again from a copy that ends in other bytes. It differs,
    or lies past those too, only if the file does not hold it.
    """
    import netCDF4  # slow

    def last_values(**source: Any) -> list[bytes]:
        with netCDF4.Dataset(path, **source) as dataset:
            dataset.set_auto_maskandscale(False)
            dataset.set_auto_chartostring(False)
            variables = [x for x in dataset.variables.values() if x.size]
            return [np.asarray(x[(-1,) * x.ndim]).tobytes() for x in variables]

    with path.open("rb") as file:
        if file.read(3) != b"CDF":
            return
        file.seek(0)
        padded = bytearray(b"\x01") * (path.stat().st_size + _NETCDF_READ_AHEAD)
        file.readinto(padded)
    with suppress(OSError, RuntimeError):
        if (values := last_values()) and values == last_values(memory=padded):
            return
    raise ValueError("it is cut short, or holds no values")


def parse(path: Path, file: IO[bytes]) -> Mapping[str, Any]:
    """The arrays in an open .npy, .npz or safetensors file of that name."""
    match path.suffix.lower():
        case ".npy":
            return {path.stem: np.lib.format.read_array(file, allow_pickle=False)}
        case ".npz":
            if not zipfile.is_zipfile(file):
                raise ValueError("it is not a sound .npz file")
            return np.lib.npyio.NpzFile(file, allow_pickle=False)
        case ".safetensors":
            return {name: _Safetensor(**raw) for name, raw in safetensors.deserialize(file.read())}
    raise ValueError("its name must end in .npz, .npy, .safetensors, .nc or .zarr")


class _Safetensor:
    """Converted only if it is wanted. NumPy has no bfloat16, which is the top half of a float32."""

    def __init__(self, dtype: str, shape: list[int], data: bytes) -> None:
        self._stored = dtype, shape, data

    def __array__(self, *_: Any, **__: Any) -> np.ndarray:
        dtype, shape, data = self._stored
        if dtype == "BF16":
            return (np.frombuffer(data, "<u2").astype("u4") << 16).view("f4").reshape(shape)
        is_number = dtype[0] in _SAFETENSORS and dtype[1:] in ("8", "16", "32", "64")
        if not is_number and dtype != "BOOL":
            raise ValueError(f"NumPy has no type for {dtype}; save it as float32")
        code = "?" if dtype == "BOOL" else f"{_SAFETENSORS[dtype[0]]}{int(dtype[1:]) // 8}"
        return np.frombuffer(data, code).reshape(shape)


def _zarr(path: Path) -> Mapping[Any, Any]:
    """xarray's stores keep their labels. Others are a plain array, or a group of them."""
    import zarr  # slow

    check_zarr(path)
    node = zarr.open(path, mode="r")
    if isinstance(node, zarr.Array):
        return {path.stem: node}
    arrays = dict(node.arrays())
    if all(
        "_ARRAY_DIMENSIONS" in x.attrs or getattr(x.metadata, "dimension_names", None) or not x.ndim
        for x in arrays.values()
    ):
        return _labelled_zarr(path, arrays).data_vars
    return arrays


def _labelled_zarr(path: Path, arrays: Mapping[str, Any]) -> xr.Dataset:
    """Format 2 has one fill value, which xarray takes as the mark of a missing value.

    To the zarr library it is only what unwritten chunks hold, and it is zero by default. A zero
    therefore stays a zero, except in integers that xarray packed with a scale.
    """
    dataset = xr.open_dataset(path, engine="zarr", consolidated=False, decode_cf=False)
    for name, variable in dataset.variables.items():
        is_packed = {"scale_factor", "add_offset"} & variable.attrs.keys()
        is_ambiguous = "_FillValue" not in arrays[str(name)].attrs and not is_packed
        if is_ambiguous and not variable.attrs.get("_FillValue"):
            variable.attrs.pop("_FillValue", None)
    return xr.decode_cf(dataset, decode_times=False)


def check_zarr(store: Path) -> None:
    """Refuse what the zarr library would unpickle, or would misread without a word."""
    for folder, _, files in os.walk(store, followlinks=True):
        for name in {".zarray", ".zattrs", ".zgroup", ".zmetadata", "zarr.json"} & {*files}:
            part, has_codecs = Path(folder, name), name not in (".zattrs", ".zgroup")
            hook = _refuse_pickle if has_codecs else None
            try:
                metadata = json.loads(part.read_bytes(), object_hook=hook)
            except json.JSONDecodeError:
                raise ValueError(f"its part {part.relative_to(store)} is damaged") from None
            if has_codecs and _is_blosc(metadata):
                _refuse_cut_chunks(store, part.parent)


def _refuse_pickle(table: dict[str, Any]) -> dict[str, Any]:
    """A Zarr store names its codecs, and one of those that it may name is pickle."""
    if "pickle" in str(table.get("id") or table.get("name")).lower().split("."):
        raise ValueError("it holds pickled data")
    return table


def _is_blosc(metadata: Mapping[str, Any]) -> bool:
    """Whether it describes an array, of format 2 or 3, whose chunks are as Blosc wrote them."""
    last_codec = (metadata.get("codecs") or [metadata.get("compressor") or {}])[-1]
    return (last_codec.get("id") or last_codec.get("name")) in ("blosc", "numcodecs.blosc")


def _refuse_cut_chunks(store: Path, array: Path) -> None:
    """Blosc trusts the length in bytes 12 to 15 of its header, and reads past a chunk's end."""
    for chunk in array.rglob("*"):
        if re.fullmatch(r"(c\.)?[\d.]+|c", chunk.name) and chunk.is_file():
            with chunk.open("rb") as file:
                length = int.from_bytes(file.read(16)[12:], "little")
            if chunk.stat().st_size < max(length, 16):
                raise ValueError(f"its part {chunk.relative_to(store)} is cut short")
