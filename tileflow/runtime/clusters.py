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

ATTEMPTS = 4  # in a row that gain nothing
SCATTERED_AT_ONCE = 16
WATCH_SECONDS = 1.0  # between looks at the Dask workers, while tasks run
# A run cannot regroup its tiles. It is cut for at least so many threads, so that it has tasks for
# Dask workers that come late.
FEWEST_THREADS = 4


class OutputsLost(TileflowError):
    """A Dask worker died with a part of a finished run."""


class Cluster:
    """A `Runner` whose handles are futures.

    Each run of tiles is loosely pinned to a Dask worker, so messages travel and memories stay.
    The pins are dealt again before each window, among the Dask workers that there are by then.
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
        """Scattering keeps large inputs out of the graph."""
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
        """Dask answers the loss of a result by running its task again, and these then say why not.

        Without them it would find that the run's inputs are gone, and cancel without a reason.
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
        """Dask cannot recompute what was scattered, so it cancels all that depended on it."""
        failures: list[int] = []
        while True:
            departures = self._roster.departures
            try:
                return attempt()
            except TileflowError as error:
                if not isinstance(error, OutputsLost):
                    raise
                loss = str(error)
            except Exception as error:
                # Tasks fail in many ways beside a Dask worker that is dying, or that is a stranger.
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
