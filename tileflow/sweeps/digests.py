"""A hash of data and code that is the same in every process, and changes when they do.

Pickle walks the objects, but nothing is ever unpickled. A user's function counts with all that it
names: globals, closures, and what it takes from modules. An installed library counts by version.
"""

import dis
import importlib
import os
import pickle
import site
import sys
import sysconfig
from functools import cached_property, partial
from pathlib import Path
from types import CodeType, FunctionType, MappingProxyType, ModuleType
from typing import Any

import numpy as np
import xxhash
from numba.extending import is_jitted

from tileflow.parameters import split_member
from tileflow.versions import SOURCE

_INSTALLED = (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())


def digest(*things: Any) -> str:
    sink = _Sink()
    _Walker(sink).dump(things)
    return sink.hash.hexdigest()


def file_digest(value: Any) -> str | None:
    """Of the file that a parameter names, if it names one."""
    if not isinstance(value, str):
        return None
    path, _ = split_member(value)
    is_file = os.path.isfile(path)  # noqa: PTH113  # takes any text
    return xxhash.xxh128_hexdigest(path.read_bytes()) if is_file else None


class _Sink:
    def __init__(self) -> None:
        self.hash = xxhash.xxh128()
        self.write = self.hash.update


class _Walker(pickle.Pickler):
    def __init__(self, sink: Any) -> None:
        super().__init__(sink, protocol=5)
        self.fast = True  # no memo, with which equal objects would differ from identical ones
        self._seen: dict[int, tuple[int, Any]] = {}

    def persistent_id(self, thing: Any) -> Any:
        """What stands for an object that pickle would refuse, or take only by name."""
        if isinstance(thing, set | frozenset):
            return sorted(map(digest, thing))
        if type(thing) in (np.ndarray, np.memmap) and not thing.dtype.hasobject:
            data = np.ascontiguousarray(thing).ravel().view(np.uint8).data
            return str(thing.dtype), thing.shape, xxhash.xxh128_hexdigest(data)
        if isinstance(thing, CodeType):
            counts = thing.co_argcount, thing.co_kwonlyargcount
            return thing.co_code, thing.co_consts, thing.co_names, thing.co_varnames, counts
        if isinstance(thing, ModuleType):
            return thing.__name__, _release(thing.__name__) or _settings(thing)
        if isinstance(thing, MappingProxyType):
            return [dict(thing)]
        if isinstance(thing, partial | cached_property):
            return thing.func, getattr(thing, "args", ()), getattr(thing, "keywords", {})
        if is_jitted(thing):
            return thing.py_func, thing.targetoptions
        if isinstance(thing, staticmethod | classmethod | property):
            return [getattr(thing, "__func__", None) or thing.fget]  # type: ignore[union-attr]
        if isinstance(thing, FunctionType | type):
            return self._definition(thing)
        if hasattr(type(thing), "to_delayed"):  # a Dask array's name need not follow its values
            import dask

            return dask.compute(*map(dask.delayed(digest), thing.to_delayed().ravel()))
        if callable(thing) and "__wrapped__" in getattr(thing, "__dict__", ()):
            return thing.__wrapped__, _public(thing)
        return None

    def _definition(self, thing: Any) -> Any:
        if id(thing) in self._seen:
            return self._seen[id(thing)][0]
        self._seen[id(thing)] = len(self._seen), thing
        cells = [cell.cell_contents for cell in getattr(thing, "__closure__", None) or ()]
        if release := _release(thing.__module__):
            return thing.__module__, thing.__qualname__, release, [x for x in cells if callable(x)]
        if isinstance(thing, type):
            own = {k: v for k, v in vars(thing).items() if _is_written(k, v)}
            return thing.__name__, thing.__bases__, own
        codes = _nested(thing.__code__)
        names = sorted({name for code in codes for name in code.co_names})
        steps = [step for code in codes for step in dis.get_instructions(code)]
        loaded = {step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")}
        used = [thing.__globals__[name] for name in sorted(loaded & thing.__globals__.keys())]
        for step in steps:
            if step.opname == "IMPORT_NAME":
                used.append(_imported(step.argval, thing.__globals__.get("__package__")))
        used += [*cells, thing.__defaults__, thing.__kwdefaults__]
        modules = set()
        for each in used:  # which grows
            if isinstance(each, ModuleType) and each not in modules and not _release(each.__name__):
                modules.add(each)
                used += [vars(each)[name] for name in names if name in vars(each)]
        return thing.__code__, used, _public(thing)


def _public(thing: Any) -> dict[str, Any]:
    return {name: value for name, value in vars(thing).items() if not name.startswith("_")}


def _settings(module: ModuleType) -> tuple[Any, ...]:
    """A user's module may be passed on and read anywhere, so its file and its constants count."""
    plain = {k: v for k, v in _public(module).items() if isinstance(v, int | float | str)}
    return file_digest(getattr(module, "__file__", None)), plain


def _is_written(name: str, value: Any) -> bool:
    """Whether an attribute of a class is its author's, and not Python's bookkeeping."""
    internal = name.startswith(("__", "_abc_")) or type(value).__name__.endswith("descriptor")
    return isinstance(value, FunctionType) or not internal


def _imported(name: str, package: str | None) -> ModuleType | None:
    for attempt in name, f".{name}":
        try:
            return importlib.import_module(attempt, package)
        except (ImportError, TypeError, ValueError):
            continue
    return None  # only the Dask workers have it


def _nested(code: CodeType) -> list[CodeType]:
    return [code, *(x for c in code.co_consts if isinstance(c, CodeType) for x in _nested(c))]


def _release(module: str | None) -> str | None:
    """The version of the library that has this module, or None if the module is the user's."""
    package = (module or "__main__").partition(".")[0]
    if package == "tileflow":
        return SOURCE
    file = getattr(sys.modules.get(module or ""), "__file__", None) or ""
    # An environment may borrow another's packages, through PYTHONPATH or a .pth file.
    is_borrowed = "site-packages" in Path(file).parts
    is_installed = package in sys.stdlib_module_names or file.startswith(_INSTALLED) or is_borrowed
    if is_installed and package != "__main__":
        return str(getattr(sys.modules.get(package), "__version__", None) or file_digest(file))
    return None
