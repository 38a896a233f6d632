"""Results on disk, as netCDF or Zarr."""

import json
import os
import re
import tempfile
from collections.abc import Iterator, Mapping
from concurrent.futures import CancelledError
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import quote

import xarray as xr

from tileflow.arrays import NETCDF_LOCK, check_zarr
from tileflow.errors import TileflowError, cause, reading
from tileflow.results import folded_files, migrations, points
from tileflow.results.journals import read_journal
from tileflow.results.trees import lacking, widen_for_netcdf

_ENGINES = {".nc": "netcdf4", ".zarr": "zarr"}
_CONTENTS = ".contents"  # lists a store's files, since Zarr reads a lost chunk as zeros
_LEAST_COMPRESSED = 4096  # elements
_ESCAPED = "escaped_names"
_SAFE_NAME = re.compile(r"\w[\w.+@-]*", re.ASCII)


def save(result: xr.DataTree | xr.Dataset, path: str | os.PathLike[str]) -> None:
    """Write a result as `.nc` or `.zarr`. An earlier one is replaced only once that is done.

    The Dask workers write lazy outputs to Zarr themselves, so they must share its filesystem.
    """
    path = Path(path)
    tree = xr.DataTree(result) if isinstance(result, xr.Dataset) else result
    is_run = "profile" in tree.children
    with _beside(path) as folder:
        new, old = folder / "new", folder / "old"
        tree = tree.map_over_datasets(partial(folded_files.for_storage, is_in_a_run=is_run))
        tree = _escaped(tree.map_over_datasets(xr.Dataset.drop_encoding))
        if _engine(path) == "zarr":
            _write_zarr(tree, new)
        else:
            computed = widen_for_netcdf(tree.map_over_datasets(_computed))
            with NETCDF_LOCK:
                computed.to_netcdf(new, engine="netcdf4", encoding=_compression(computed))
        path = path.resolve()
        try:
            if path.is_dir():  # a folder cannot be replaced in one step
                path.rename(old)
            new.replace(path)
        finally:
            if old.exists() and not path.exists():
                old.rename(path)


def _computed(group: xr.Dataset) -> xr.Dataset:
    """Fetch Dask arrays. A profile has none by now, and expands one variable at a time."""
    return group.compute() if any(x.chunks for x in group.variables.values()) else group


def _compression(tree: xr.DataTree) -> dict[str, Any]:
    """A profile's large variables repeat themselves, and shrink greatly. Outputs would not."""
    if "profile" not in tree.children:
        return {}
    variables = tree["profile"].data_vars.items()
    large = [name for name, x in variables if x.dtype.kind in "iuf" and x.size > _LEAST_COMPRESSED]
    return {"/profile": {name: {"zlib": True, "complevel": 1} for name in large}}


def _write_zarr(tree: xr.DataTree, store: Path) -> None:
    lazy = [(node.path, x) for node in tree.subtree for x in node.data_vars.values() if x.chunks]
    for _, array in lazy:
        array.encoding["write_empty_chunks"] = True
    tree.to_zarr(store, zarr_format=2, consolidated=True)  # format 3 has no stable type for text
    for group, array in lazy:
        written = (store / group[1:] / str(array.name)).glob("[0-9]*")
        if len([*written]) < array.data.npartitions:
            raise OSError(f"the Dask workers wrote {array.name} to a filesystem of their own")
    names = (file.relative_to(store).as_posix() for file in store.rglob("*"))
    (store / _CONTENTS).write_text(json.dumps(sorted(names)), "utf-8")


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Where to write a file that takes the place of `path` once it is whole."""
    with _temporary(Path(path)) as folder:
        yield (new := folder / Path(path).name)
        new.replace(Path(path).resolve())


def check_writable(path: Path) -> None:
    """Raise now what `save` would raise about this path after a long run."""
    with _beside(path):
        pass


def holds_sweep(path: Path) -> bool:
    with suppress(TileflowError), reading(path):
        if _engine(path) == "zarr":  # its attributes tell, even if its chunks are damaged
            return "sweep" in _zarr_attributes(path)
        with NETCDF_LOCK, xr.open_dataset(path, engine="netcdf4") as stored:
            return points.is_sweep(stored)
    return False


def _zarr_attributes(store: Path) -> Mapping[str, Any]:
    import zarr  # slow

    return zarr.open_group(store, mode="r", use_consolidated=False).attrs


def load(path: str | os.PathLike[str]) -> Any:
    """Read a stored run, as a DataTree, or a sweep, finished or not, as a Dataset.

    A result of an earlier release is given today's schema. Its file is not changed.
    """
    path = Path(path)
    stored = _read(path)
    _check_version(path, stored.attrs)
    if not points.is_sweep(stored):
        with _upgrading(path):
            run = migrations.upgrade_run(stored)
        _check_whole(path, lacking(run))
        return run
    with _upgrading(path):
        sweep = migrations.upgrade_sweep(stored.to_dataset())
    _check_whole(path, points.lacking(sweep))
    return points.brought_up_to_date(sweep, read_journal(path))


def _read(path: Path) -> xr.DataTree:
    """A result just as it was given to `save`."""
    engine = _engine(path)
    with reading(path):
        path.stat()
        check_zarr(path)
        for listing in path.glob(_CONTENTS):
            for name in json.loads(listing.read_text("utf-8")):
                if not (path / name).exists():
                    raise ValueError(f"its part {name} is missing")
        with _lock_for(path), xr.open_datatree(path, engine=engine) as stored:
            if {"schema_version", "tileflow_version"} <= stored.attrs.keys():
                return _unescaped(stored.load()).map_over_datasets(folded_files.from_storage)
    raise TileflowError(f"{path} is not a tileflow result")


def _check_version(path: Path, attrs: Mapping[Any, Any]) -> None:
    if not migrations.is_readable(attrs["schema_version"]):
        raise TileflowError(
            f"{path} has schema version {attrs['schema_version']}, and this tileflow reads up to "
            f"{migrations.schema_version()}; upgrade to tileflow {attrs['tileflow_version']}"
        )


def _check_whole(path: Path, missing: list[str]) -> None:
    if missing:
        raise TileflowError(f"{path} is damaged: it has no {missing[0]}")


@contextmanager
def _upgrading(path: Path) -> Iterator[None]:
    """A migration may take for granted every part that its version had."""
    try:
        yield
    except KeyError as error:
        raise TileflowError(f"{path} is damaged: it has no {error.args[0]}") from None


def _lock_for(path: Path) -> AbstractContextManager[Any]:
    return NETCDF_LOCK if _engine(path) == "netcdf4" else nullcontext()


def _engine(path: Path) -> str:
    if path.suffix.lower() not in _ENGINES:
        raise TileflowError(f"a result's name must end in .nc or .zarr, and {path} does not")
    return _ENGINES[path.suffix.lower()]


@contextmanager
def _beside(path: Path) -> Iterator[Path]:
    """A temporary folder for a result, if `path` can take one."""
    is_zarr = _engine(path) == "zarr"
    with _temporary(path) as folder:
        if path.is_dir():
            names = {child.name for child in path.iterdir()}
            if not is_zarr or (names and not names & {".zgroup", "zarr.json"}):
                raise TileflowError(f"cannot write {path}: it is a folder with no result in it")
        elif is_zarr and path.exists():
            raise TileflowError(f"cannot write {path}: it is a file, and a Zarr store is a folder")
        yield folder


@contextmanager
def _temporary(path: Path) -> Iterator[Path]:
    """A folder next to `path`, from which a rename is atomic."""
    try:
        with tempfile.TemporaryDirectory(prefix=".tileflow-", dir=path.resolve().parent) as folder:
            yield Path(folder)
    except CancelledError:
        raise TileflowError(
            f"cannot write {path}: the cluster lost the outputs; run again"
        ) from None
    except (OSError, RuntimeError) as error:
        raise TileflowError(f"cannot write {path}: {cause(error)}") from None


def _escaped(tree: xr.DataTree) -> xr.DataTree:
    """Users' names that either format would refuse are percent-encoded, after an underscore."""
    names = {str(x) for node in tree.subtree for x in (*node.variables, *node.dims)}
    new = {x: "_" + quote(x, safe="") for x in names if not _SAFE_NAME.fullmatch(x)}
    if not new:
        return tree
    tree = _renamed(tree, new)
    tree.attrs[_ESCAPED] = json.dumps({after: before for before, after in new.items()})
    return tree


def _unescaped(tree: xr.DataTree) -> xr.DataTree:
    return _renamed(tree, json.loads(tree.attrs.pop(_ESCAPED))) if _ESCAPED in tree.attrs else tree


def _renamed(tree: xr.DataTree, new: Mapping[str, str]) -> xr.DataTree:
    return tree.map_over_datasets(
        lambda group: group.rename({k: v for k, v in new.items() if k in group or k in group.dims})
    )
