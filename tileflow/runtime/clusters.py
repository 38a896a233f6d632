"""Running on a `distributed` cluster, whose Dask workers come late, pause and leave."""

import time
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from itertools import groupby
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

import dask.threaded
from dask.highlevelgraph import HighLevelGraph, MaterializedLayer
from dask.task_spec import Task
from distributed import Client, Future, KilledWorker, Scheduler, get_worker

from tileflow.errors import TileflowError
from tileflow.progress import Progress
from tileflow.runtime.pins import Pins, rebalance
from tileflow.runtime.rosters import Roster
from tileflow.runtime.tasks import Tasks, task_name

T = TypeVar("T")

ATTEMPTS = 4  # failures with no progress between them, before giving up
SCATTERED_AT_ONCE = 16
WATCH_SECONDS = 1.0  # between looks at the Dask workers, while tasks run
# A run cannot regroup its tiles. It is cut for at least so many threads, so that it has tasks for
# Dask workers that come late.
FEWEST_THREADS = 4


class OutputsLost(TileflowError):
    """A Dask worker died with a part of a finished run."""


class Cluster:
    """A `Runner` whose handles are futures.

    A task simulates a group of neighbouring tiles. Each group is pinned to a Dask worker, so that
    messages travel and tile memories stay. A pin is only a preference, which Dask may overrule.

    A program arrives as a series of small graphs, or windows, with one call of `run` for each.
    Before each, the pins are dealt again among the Dask workers that are running by then.
    """

    is_remote = True

    def __init__(self, client: Client) -> None:
        self.client = client
        self._pins: Pins = {}
        self._roster = Roster(client)
        self._roster.wait()
        self.threads = max(FEWEST_THREADS, sum(self._roster.threads.values()))

    def require(self, cargo: Any) -> None:
        self._roster.require(cargo)

    def place(self, tasks: list[Task]) -> list[Any]:
        """Make the first pins, and send each group its memory.

        The memories are made here and scattered, which keeps large inputs out of Dask's graph.
        """
        self._pins = {_first_tile(task): "" for task in tasks}
        self._deal()
        shares = [[*share] for _, share in groupby(tasks, lambda x: self._pins[_first_tile(x)])]
        futures: list[Future] = []
        for share in shares:
            for first in range(0, len(share), SCATTERED_AT_ONCE):
                futures += self._scatter(share[first : first + SCATTERED_AT_ONCE])
        return futures

    def run(self, tasks: Tasks, keys: list[Any], progress: Progress) -> list[Any]:
        self._deal()
        workers = defaultdict(list)
        for key in tasks:
            is_tiles = isinstance(key, tuple) and key[0].startswith(("tile-", "send-", "fill-"))
            if is_tiles and key[-1] in self._pins:
                workers[key] = [self._pins[key[-1]]]
        return self._complete(tasks, keys, workers, progress)

    def gather(self, handles: list[Any]) -> list[Any]:
        return list(self.client.gather(handles))

    def keep(self, handles: list[Any]) -> list[Any]:
        """Futures for the same values, which raise `OutputsLost` if their Dask worker dies.

        Dask recomputes a lost result from its dependencies. A run's inputs are gone by then, so
        Dask would cancel the original future and give no reason. The new futures have no
        dependencies, so it runs `_take_over` again, which finds nothing and says why.
        """
        name, holders = task_name("kept", uuid.uuid4().hex), self.client.who_has(handles)
        tasks: Tasks = {}
        workers = {}
        for k, handle in enumerate(handles):
            tasks[name, k] = Task((name, k), _take_over, handle.key)
            workers[name, k] = list(holders.get(handle.key, ()))
        return self._complete(tasks, [*tasks], workers, lambda fraction: None)

    def stream(self, tasks: Tasks, finished: Callable[[Any, Any], object]) -> None:
        with self._submitted(tasks, [*tasks]) as futures:
            for future in self._as_completed(futures, tasks):
                try:
                    result = future.result()
                except KilledWorker as error:
                    result = error
                self._roster.refresh()  # a newcomer with another tileflow may have made it
                finished(future.key, result)
                future.release()

    def persevere(self, attempt: Callable[[], T], gains: Callable[[], int]) -> T:
        """Call `attempt` again whenever it fails because a Dask worker was lost.

        Dask cannot recover by itself, since it cannot recompute what was scattered. `gains` counts
        the work that is safe so far, and `ATTEMPTS` failures at one count end the run. An error
        on a healthy cluster is the program's own, and is raised at once.
        """
        failures: list[int] = []  # the gains at each
        while True:
            departures = self._roster.departures
            try:
                return attempt()
            except TileflowError as error:
                if not isinstance(error, OutputsLost):
                    raise
                loss = str(error)
            except Exception as error:
                # A dying Dask worker makes tasks fail in many ways, so the roster is asked instead.
                # If the cause is a newcomer with another tileflow, the refresh raises that error.
                self._roster.refresh()
                is_loss = isinstance(error, CancelledError | KilledWorker)
                is_loss |= self._roster.departures > departures
                if not is_loss and self._roster.all_answer():
                    raise
                loss = str(error)
            failures.append(gains())
            if failures.count(gains()) == ATTEMPTS:
                raise TileflowError(
                    f"gave up after losing work on the cluster {ATTEMPTS} times: {loss}"
                )

    def _deal(self) -> None:
        """Share the groups of tiles among the running Dask workers, once there is one."""
        self._roster.wait()
        self._pins = rebalance(self._pins, self._roster.threads)

    def _scatter(self, tasks: list[Task]) -> list[Future]:
        """Run neighbouring tasks here, and send their results to one Dask worker."""
        graph: Tasks = {task.key: task for task in tasks}
        values = list(dask.threaded.get(graph, [*graph]))
        while True:
            worker = self._pins[_first_tile(tasks[0])]
            try:
                return list(self.client.scatter(values, [worker], hash=False, timeout=1))
            except TimeoutError:  # it has paused since the last deal
                self._deal()

    def _complete(
        self, tasks: Tasks, keys: list[Any], workers: dict[Any, list[str]], progress: Progress
    ) -> list[Future]:
        """Run a graph whose tasks prefer these Dask workers, and wait for these keys."""
        pins = {"workers": workers.__getitem__, "allow_other_workers": True}
        with self._submitted(tasks, keys, pins) as futures:
            for done, future in enumerate(self._as_completed(futures, tasks), start=1):
                if future.status != "finished":
                    future.result()
                progress(done / len(futures))
            self._roster.refresh()  # a newcomer with another tileflow may have taken part
        return futures

    def _as_completed(self, futures: list[Future], tasks: Tasks) -> Iterator[Future]:
        """The futures as they end. Meanwhile it watches the Dask workers."""
        ended: SimpleQueue[Future] = SimpleQueue()
        for future in futures:
            future.add_done_callback(ended.put)
        remaining, watched_at = len(futures), time.monotonic()
        while remaining:
            with suppress(Empty):
                yield ended.get(timeout=WATCH_SECONDS)
                remaining -= 1
            if time.monotonic() - watched_at >= WATCH_SECONDS:
                self._roster.refresh()
                if self._roster.resting and self._roster.threads:
                    self.client.run_on_scheduler(_relieve, self._roster.resting, {*tasks})
                watched_at = time.monotonic()

    @contextmanager
    def _submitted(
        self, tasks: Tasks, keys: list[Any], annotations: dict[str, Any] | None = None
    ) -> Iterator[list[Future]]:
        """Futures that are cancelled if the block fails or is interrupted."""
        layer = MaterializedLayer(tasks, annotations)
        graph = HighLevelGraph({"tileflow": layer}, {"tileflow": set()})
        futures = list(self.client.get(graph, keys, sync=False)) if keys else []
        try:
            yield futures
        except BaseException:
            if self.client.status == "running":
                self.client.cancel(futures)
            raise


def _first_tile(task: Any) -> int:
    return int(task.key[-1])


def _relieve(addresses: list[str], keys: set[Any], dask_scheduler: Scheduler) -> None:
    """Take back those of our tasks that wait on these Dask workers, and assign them anew.

    Dask leaves a paused worker the tasks that it already has, however long it stays paused.
    """
    waiting: list[Any] = []
    for address in dask_scheduler.workers.keys() & addresses:
        worker = dask_scheduler.workers[address]
        waiting += [task.key for task in worker.processing if task not in worker.executing]
    ours = keys.intersection(waiting)
    dask_scheduler.transitions(dict.fromkeys(ours, "released"), f"relieve-{time.time()}")


async def _take_over(key: Any) -> Any:
    """Another task's result, with no dependency on it.

    It is a coroutine because only a Dask worker's event loop may touch that worker's data.
    """
    worker = get_worker()
    if key in worker.data:
        return worker.data[key]
    answer = await worker.scheduler.gather(keys=[key])
    if answer["status"] != "OK":
        raise OutputsLost(
            "a Dask worker that held part of this run's lazy outputs has died, so they are lost; "
            "run the program again"
        )
    return answer["data"][key]
