"""Dask's schedulers, behind the few calls that a run or a sweep needs."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Protocol, TypeVar

import dask.config
import dask.local
import dask.threaded
from dask.base import get_scheduler
from dask.system import CPU_COUNT
from dask.task_spec import Task

from tileflow.errors import TileflowError, unknown
from tileflow.progress import Progress
from tileflow.runtime.divisions import task_width
from tileflow.runtime.tasks import Tasks

T = TypeVar("T")
Finished = Callable[[Any, Any], object]  # is told a task's key and its result

_LOCAL = {"threads": dask.threaded.get, "sync": dask.local.get_sync}
_NAMES = [*_LOCAL, "local"]
_LOCAL |= {  # Dask's other names for them
    "threading": dask.threaded.get,
    "synchronous": dask.local.get_sync,
    "single-threaded": dask.local.get_sync,
}


class Runner(Protocol):
    """Results stay where they are made. Their handles can be arguments of later tasks."""

    is_remote: bool
    threads: int  # that a run should keep busy

    def require(self, cargo: Any) -> None:
        """Refuse the user's code that tasks will carry, if it cannot run where they do."""

    def place(self, tasks: list[Task]) -> list[Any]:
        """Run tasks in this process, and spread their results over the Dask workers in order."""

    def run(self, tasks: Tasks, keys: list[Any], progress: Progress) -> list[Any]:
        """Run a graph, and return the handles of these keys."""

    def gather(self, handles: list[Any]) -> list[Any]:
        """Their values."""

    def keep(self, handles: list[Any]) -> list[Any]:
        """Handles to the same values, for use after the run."""

    def stream(self, tasks: Tasks, finished: Finished) -> None:
        """Run independent tasks. One that kills its Dask workers has that error as its result."""

    def persevere(self, attempt: Callable[[], T], gains: Callable[[], int]) -> T:
        """Call `attempt` again if data is lost, and keep trying as long as `gains` grows."""


class Local:
    """A scheduler in this process, where a handle is the value itself."""

    is_remote, threads = False, CPU_COUNT

    def __init__(self, name: str) -> None:
        self._get: Any = _LOCAL[name]

    def require(self, cargo: Any) -> None:
        """Nothing leaves this process."""

    def place(self, tasks: list[Task]) -> list[Any]:
        return list(self._get({task.key: task for task in tasks}, [task.key for task in tasks]))

    def run(self, tasks: Tasks, keys: list[Any], progress: Progress) -> list[Any]:
        def after(key: Any, result: Any, graph: Any, state: Any, thread: Any) -> None:
            progress(len(state["finished"]) / len(tasks))

        return list(self._get(tasks, keys, callbacks=[(None, None, None, after, None)]))

    def gather(self, handles: list[Any]) -> list[Any]:
        return handles

    def keep(self, handles: list[Any]) -> list[Any]:
        return handles

    def stream(self, tasks: Tasks, finished: Finished) -> None:
        def after(key: Any, result: Any, *_: Any) -> None:
            finished(key, result)

        self._get(tasks, [*tasks], callbacks=[(None, None, None, after, None)])

    def persevere(self, attempt: Callable[[], T], gains: Callable[[], int]) -> T:
        return attempt()


def check_how(scheduler: Any, tiles_per_task: int | str) -> None:
    """Refuse a misspelt way to run, without connecting to anything."""
    task_width(tiles_per_task, 1)
    names = [*_NAMES, *_LOCAL]
    named = isinstance(scheduler, str) and (":" in scheduler or scheduler.lower() in names)
    if not (named or scheduler is None or hasattr(scheduler, "scheduler_info")):
        raise unknown("scheduler", scheduler, [*_NAMES, "an address such as tcp://host:8786"])


def is_temporary(scheduler: Any) -> bool:
    """Whether it names a cluster, whose connection then lasts for a single call."""
    return isinstance(scheduler, str) and scheduler.lower() not in _LOCAL


@contextmanager
def connect(scheduler: Any) -> Iterator[Runner]:
    if scheduler is None:
        scheduler = _default_scheduler()
    if isinstance(scheduler, str) and not is_temporary(scheduler):
        yield Local(scheduler.lower())
        return
    from tileflow.runtime.clusters import Cluster  # importing distributed is slow
    from tileflow.runtime.connections import client_of

    with client_of(scheduler) as client:
        yield Cluster(client)


@contextmanager
def lasting(scheduler: str) -> Iterator[Any]:
    """A scheduler that stays connected, and is Dask's default, for the length of a block."""
    check_how(scheduler, 1)
    with connect(scheduler) as runner:
        chosen = getattr(runner, "client", scheduler.lower())
        with dask.config.set(scheduler=chosen):
            yield chosen


def _default_scheduler() -> Any:
    """What Dask itself would use, except that a task of Dask's does the work in its own thread."""
    if _ask_distributed("get_worker"):
        return "sync"
    configured = dask.config.get("scheduler", None)
    if configured in (None, "distributed", "dask.distributed"):
        return _ask_distributed("default_client") or "threads"
    client = getattr(configured, "__self__", configured)  # Dask takes `client.get` as well
    if hasattr(client, "scheduler_info"):
        return client
    try:
        return "sync" if get_scheduler() is dask.local.get_sync else "threads"
    except ValueError as error:
        raise TileflowError(f"Dask's configuration has a bad scheduler: {error}") from None


def _ask_distributed(function: str) -> Any:
    """The current Dask worker or client, or None. There is none if nobody has imported that."""
    try:
        return getattr(sys.modules["distributed"], function)()
    except (KeyError, ValueError):
        return None
