"""Where a sweep keeps its points while it runs.

A point goes at once to a journal beside the store, and the store itself is rewritten now and then.
The journal is removed once the store has all that it holds. Only this process writes either.
"""

import os
import time
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Self

import xarray as xr

from tileflow.errors import TileflowError
from tileflow.results import files, journals, points
from tileflow.results.overwrites import refuse_overwriting
from tileflow.results.points import FAILED, Record
from tileflow.sweeps.locks import sole_use

SAVING_SHARE = 0.1  # of the time, at most


class Store:
    """Use it in a `with` block, for the length of which no other sweep can.

    `sources` are the files that the sweep reads, which the store must not replace.
    """

    def __init__(
        self, path: str | os.PathLike[str] | None, frame: xr.Dataset, sources: Sequence[Path] = ()
    ) -> None:
        self._path, self._frame = Path(path) if path else None, frame
        self._records: dict[str, Record] = {}
        self._is_open, self._next_save = False, 0.0
        self._lock = ExitStack()
        if self._path:
            refuse_overwriting(self._path, sources)
            refuse_overwriting(journals.journal_of(self._path), sources)
            files.check_writable(self._path)

    def __enter__(self) -> Self:
        if self._path:
            with ExitStack() as lock:
                lock.enter_context(sole_use(self._path))
                self._read(self._path)
                self._lock = lock.pop_all()
        return self

    def __exit__(self, error: type | None, *_: object) -> None:
        with self._lock:
            if self._path and (self._is_open or not error):
                self.open()
                self._save()
                done = {key for key in self._records if self.has(key)}
                if done <= set(self._frame["key"].values.flat):
                    journals.journal_of(self._path).unlink()

    def _read(self, path: Path) -> None:
        if path.is_file() or any(path.glob("*")):
            if not isinstance(earlier := files.load(path), xr.Dataset):
                raise TileflowError(f"{path} holds a run, not a sweep; choose another name")
            self._records = points.records_of(earlier)
        self._journalled = journals.read_journal(path)
        self._records |= self._journalled

    def open(self) -> None:
        """Start to replace what the store held. Its points stay, in the journal."""
        if self._path and not self._is_open:
            fresh = {k: v for k, v in self._records.items() if k not in self._journalled}
            journals.write_journal(self._path, fresh)
            self._is_open = True
            self._save()

    def has(self, key: str) -> bool:
        return key in self._records and self._records[key]["status"] != FAILED

    def record(self, key: str) -> Record:
        return self._records[key]

    def reframe(self, frame: xr.Dataset) -> None:
        """Hold other points from now on, as a search does once it knows which to try next."""
        self._frame = frame

    def add(self, key: str, record: Record) -> None:
        self._records[key] = record
        if self._path:
            journals.write_journal(self._path, {key: record})
            if time.monotonic() > self._next_save:
                self._save()

    def dataset(self) -> xr.Dataset:
        return points.assemble(self._frame, self._records)

    def _save(self) -> None:
        assert self._path is not None
        began = time.monotonic()
        files.save(self.dataset(), self._path)
        self._next_save = began + (time.monotonic() - began) / SAVING_SHARE
