"""Which Dask workers a cluster has now, and whether they can run our tasks."""

import os
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from pickle import PicklingError
from types import FunctionType, ModuleType
from typing import Any

import cloudpickle
from distributed import Client

from tileflow.errors import TileflowError, TileflowWarning
from tileflow.runtime.connections import no_scheduler

PATIENCE_SECONDS = 5  # before saying that no Dask worker can work
WAITING_SECONDS = 0.1  # between looks at a cluster that has none


class Roster:
    """The Dask workers of a cluster, as they were at the last `refresh`.

    Each is examined when it is first seen: it must have the client's tileflow, and be able to
    import what `require` was given. One that fails is an error, since Dask may give it any task.
    """

    def __init__(self, client: Client) -> None:
        self.threads: dict[str, int] = {}  # by address, of the examined ones that take tasks
        self.resting: list[str] = []  # those that are paused, or about to leave
        self.departures = 0  # how many have left so far
        self._client = client
        self._examined: set[str] = set()
        self._references = cloudpickle.dumps([])
        self._warn_at = time.monotonic() + PATIENCE_SECONDS
        self._examine_again()

    def require(self, cargo: Any) -> None:
        """Require the scheduler and every Dask worker to have the modules that `cargo` needs.

        The scheduler is checked now, and the Dask workers at the next `refresh`. Without the
        check, one that cannot unpickle a task would die and tell the client nothing.
        """
        self._references = _references_in(cargo)
        self._examine_again()

    def refresh(self) -> None:
        """Take note of the Dask workers that have come, gone, paused or resumed."""
        client = self._client
        if client.status != "running":
            raise no_scheduler()
        present = client.nthreads()
        running = client.sync(client.scheduler.ncores_running)
        self.departures += len(self._examined - present.keys())
        self._examined &= present.keys()
        if newcomers := sorted(present.keys() - self._examined):
            self._examine(newcomers)
        self.threads = {
            address: running[address] for address in sorted(self._examined & {*running})
        }
        self.resting = sorted(self._examined - running.keys())
        self._warn_if_stalled()

    def wait(self) -> None:
        """Refresh, until some Dask worker takes tasks."""
        self.refresh()
        if self.threads:
            return
        demand = self._client.submit(int, pure=False)  # which makes an adaptive cluster grow
        while not self.threads:
            time.sleep(WAITING_SECONDS)
            if demand.done():  # by a Dask worker that then left again
                demand = self._client.submit(int, pure=False)
            self.refresh()

    def all_answer(self) -> bool:
        """Whether every Dask worker can be reached, which the scheduler is slow to find out."""
        return self._examined <= self._client.run(int, on_error="ignore").keys()

    def _examine_again(self) -> None:
        """Examine the scheduler, and treat every Dask worker as a newcomer."""
        if self._client.status != "running":
            raise no_scheduler()
        self._examined.clear()
        _judge("scheduler", *self._client.run_on_scheduler(_examiner(), self._references))

    def _examine(self, addresses: list[str]) -> None:
        """A Dask worker that does not answer gets no tiles, and is asked again next time."""
        answers = self._client.run(
            _examiner(), self._references, workers=addresses, on_error="ignore"
        )
        for address, answer in answers.items():
            _judge(f"worker {address}", *answer)
            self._examined.add(address)

    def _warn_if_stalled(self) -> None:
        if self.threads:
            self._warn_at = time.monotonic() + PATIENCE_SECONDS
        elif time.monotonic() > self._warn_at:
            self._warn_at = float("inf")
            message = "waiting for the cluster's first worker"
            if self.resting:
                message = "waiting, since every Dask worker is paused; they may need more memory"
            elif self.departures:
                message = "waiting for a Dask worker, since all have left"
            warnings.warn(message, TileflowWarning, stacklevel=2)


def _examiner() -> Callable[[bytes], tuple[str, str]]:
    """A local function travels by value, so it runs even where there is no tileflow."""

    def examine(references: bytes) -> tuple[str, str]:
        """This process's tileflow, and why it cannot import the references, if it cannot."""
        try:
            from tileflow import versions
        except ImportError as error:
            return f"no usable tileflow ({error})", ""
        installed = f"tileflow {versions.__version__} (source {versions.SOURCE})"
        try:
            cloudpickle.loads(references)
        except Exception as error:  # importing a module runs it
            return installed, f"{type(error).__name__}: {error}"
        return installed, ""

    return examine


def _judge(who: str, installed: str, import_failure: str) -> None:
    """Refuse a process whose answer to the examiner differs from this one's own."""
    own, _ = _examiner()(cloudpickle.dumps([]))
    if installed != own:
        raise TileflowError(
            f"the Dask {who} has {installed}, and this is {own}; install the same tileflow for "
            "the scheduler and every worker, and restart them"
        )
    if import_failure:
        raise TileflowError(
            f"the Dask {who} cannot import code that this program uses ({import_failure}); "
            "install that module on the cluster, or send it with client.upload_file"
        )


class _ReferenceFinder(cloudpickle.Pickler):
    """Notes the modules, functions and classes that travel by name and not by value."""

    references: list[Any]

    def reducer_override(self, value: Any) -> Any:
        reduced = super().reducer_override(value)
        if reduced is NotImplemented and isinstance(value, ModuleType | FunctionType | type):
            self.references.append(value)
        return reduced


def _references_in(cargo: Any) -> bytes:
    """A pickle that needs the same imports as `cargo` does, but has none of its data."""
    with Path(os.devnull).open("wb") as nowhere:
        finder = _ReferenceFinder(nowhere)
        finder.references = []
        try:
            finder.dump(cargo)
        except (PicklingError, TypeError, ValueError) as error:
            raise TileflowError(f"cannot send this program to a Dask cluster: {error}") from None
    return bytes(cloudpickle.dumps(finder.references))
