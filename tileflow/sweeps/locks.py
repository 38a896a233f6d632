"""The lock that gives a store to one sweep at a time."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import locket

from tileflow.errors import TileflowError


@contextmanager
def sole_use(store: Path) -> Iterator[None]:
    """Refuse a store that is in use. The system frees the lock of a process that was killed."""
    real = Path(os.path.realpath(store))
    file = real.with_name(f".{real.name}.lock")
    lock = _acquire(file, store)
    try:
        yield
    finally:
        with suppress(OSError):
            file.unlink()
        if lock:
            lock.release()


def _acquire(file: Path, store: Path) -> "locket._Locker | None":
    """The lock, or None on a filesystem that has no locks, as some clusters' are."""
    lock = locket.lock_file(str(file), timeout=0)
    while True:
        try:
            lock.acquire()
        except locket.LockError:
            raise TileflowError(
                f"another sweep is writing {store}; wait for it to end, or choose another name"
            ) from None
        except OSError:
            return None
        if file.exists():
            return lock
        lock.release()  # the last sweep removed the file just as it was being locked
