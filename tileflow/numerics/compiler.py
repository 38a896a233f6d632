"""How tileflow's loops are compiled."""

import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import FunctionCache


class _OptionalCache(FunctionCache):
    """Numba's cache on disk. A disk that is full or unreadable costs only the time to compile."""

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        with suppress(OSError):
            return super().load_overload(sig, target_context)

    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(OSError):
            super().save_overload(sig, data)


@cache
def _digest(*folders: Path) -> int:
    files = sorted(file for folder in folders for file in folder.rglob("*.py"))
    return zlib.crc32(b"".join(map(Path.read_bytes, files)))


def jit(function: Callable[..., Any], *inlined: Path) -> Callable[..., Any]:
    """Compile a function that Python calls. It releases the GIL and is cached on disk."""
    # Numba's cache watches only the function's own file. The cache is named after the function,
    # so this makes an edit to the numerics, or to other `inlined` folders, recompile it too.
    function.__qualname__ += f"_{_digest(Path(__file__).parent, *inlined):08x}"
    compiled = numba.njit(function, nogil=True, error_model="numpy")
    with suppress(RuntimeError):  # Numba raises this if it finds no folder that it can write
        compiled._cache = _OptionalCache(function)
    return compiled


def inline(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a helper that only compiled functions call. It must not allocate."""
    return numba.njit(
        function, forceinline=True, error_model="numpy", no_cpython_wrapper=True,
        no_cfunc_wrapper=True, _nrt=False,
    )  # fmt: skip
