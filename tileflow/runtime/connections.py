"""Reaching a `distributed` cluster, or starting one, with Dask's failures turned into ours."""

import logging
import signal
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from multiprocessing import get_context, resource_tracker
from typing import Any

import dask.config
from distributed import Client, LocalCluster, get_worker, rejoin, secede

from tileflow.errors import TileflowError

CONNECT_SECONDS = 5


@contextmanager
def client_of(scheduler: Any) -> Iterator[Client]:
    """A Client as it is, or a new one for "local" or an address, which is closed afterwards."""
    if getattr(scheduler, "asynchronous", False):
        raise TileflowError(
            "a run blocks until it ends, so it cannot use an asynchronous Dask client or cluster; "
            "give a Client made without asynchronous=True, or scheduler='threads'"
        )
    with ExitStack() as stack:
        client = scheduler
        if not isinstance(scheduler, Client):
            stack.enter_context(_without_dask_logs())
            if str(scheduler).lower() == "local":
                scheduler = _start_local_cluster(stack)
            client = stack.enter_context(_connect(scheduler))
        _free_own_thread(stack)
        try:
            yield client
        except Exception as error:
            if client.status == "running" or isinstance(error, TileflowError):
                raise
            raise no_scheduler() from None


def no_scheduler() -> TileflowError:
    return TileflowError("the Dask client is closed, or has lost its scheduler")


def _connect(scheduler: Any) -> Client:
    try:
        return Client(scheduler, timeout=CONNECT_SECONDS, set_as_default=False)
    except Exception as error:  # each of Dask's protocols fails in its own way
        reason = str(error)
        if isinstance(error, TypeError) and "ssl_context" in reason:
            reason = (
                "TLS needs certificates. Name them under distributed.comm.tls in Dask's "
                "configuration, or give a Client made with security="
            )
        raise TileflowError(f"cannot reach a Dask scheduler at {scheduler}: {reason}") from None


def _start_local_cluster(stack: ExitStack) -> LocalCluster:
    """Start a cluster that `stack` will close.

    Dask cannot close a cluster that is half started. So another thread starts it, and after Ctrl-C
    this one waits for that to end.
    """

    def start() -> LocalCluster:
        _hide_interrupts_from_children()
        _try_a_process()
        cluster = LocalCluster(
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            silence_logs=logging.CRITICAL,
            # Ctrl-C reaches the Dask workers too, but it is the client that stops them.
            preload=["import signal\nsignal.signal(signal.SIGINT, signal.SIG_IGN)\n"],
        )
        return stack.enter_context(cluster)

    try:
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(start).result()
    except RuntimeError as error:
        raise TileflowError(
            f"cannot start a local cluster ({error}). Its processes import the main script, so "
            'a script must start it under `if __name__ == "__main__":`'
        ) from None


def _try_a_process() -> None:
    """Dask, up to 2026.1 at least, waits for ever on a process that dies as it starts."""
    context: Any = get_context(dask.config.get("distributed.worker.multiprocessing-method"))
    process = context.Process(target=int)
    process.start()
    process.join()
    if process.exitcode:
        raise RuntimeError("a new process failed to start")


def _hide_interrupts_from_children() -> None:
    """Threads and processes inherit this thread's mask, so it covers them while they import."""
    if hasattr(signal, "pthread_sigmask"):
        resource_tracker.ensure_running()  # if it started later, it would lift the mask
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})


@contextmanager
def _without_dask_logs() -> Iterator[None]:
    """Dask logs a traceback for each connection that breaks. Our one error says the same."""
    loggers = [logging.getLogger(name) for name in ("distributed", "distributed.client")]
    with ExitStack() as stack:
        for logger in loggers:
            stack.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.CRITICAL)
        yield


def _free_own_thread(stack: ExitStack) -> None:
    """A Dask task that waits for other tasks must not hold a thread that they need."""
    with suppress(ValueError, KeyError):  # this is no task, or one that has seceded already
        get_worker()
        secede()
        stack.callback(rejoin)
