"""What both cluster trials share: a sealed place to run, and the work that they compare."""

import os
import shlex
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import xarray as xr

import tileflow as tfl

LAYER: dict[str, Any] = {"rows": 4096, "cols": 4096, "batch": 512, "density": 0.1}
GRID: dict[str, Any] = {
    "tiles": [16, 32, 64, 128, 256],
    "density": [0.05, 0.1, 0.2, 0.4],
    "batch": [32, 64, 128],
}
SCRATCH = Path("/run/trial")


def seal() -> None:
    """Start this script again in new namespaces, with no route out and an empty /run.

    It is the first process there. So however it ends, the kernel ends every daemon that it
    started, and removes its networks and its files.
    """
    if os.geteuid():
        sys.exit("this trial makes namespaces, so it needs root")
    if "--sealed" not in sys.argv:
        spaces = ["--net", "--mount", "--uts", "--ipc", "--pid", "--mount-proc", "--kill-child"]
        os.execvp("unshare", ["unshare", *spaces, sys.executable, *sys.argv, "--sealed"])
    if os.getpid() != 1:
        sys.exit("--sealed is for the script's own use")
    shell("mount -t tmpfs -o mode=755 tmpfs /run", "hostname localhost", "ip link set lo up")
    SCRATCH.mkdir()
    os.chdir(SCRATCH)
    os.environ["TMPDIR"] = str(SCRATCH)


def shell(*commands: str) -> str:
    """Run commands that must succeed, and return what they print."""
    return "".join(subprocess.check_output(shlex.split(line), text=True) for line in commands)


def daemon(log: str, command: str) -> None:
    """Start a command that runs until the trial ends."""
    with (SCRATCH / f"{log}.log").open("a") as file:
        subprocess.Popen(["sh", "-c", command], stdin=subprocess.DEVNULL, stdout=file, stderr=file)


def wait_until(is_ready: Callable[[], object], what: str, seconds: float = 120) -> None:
    deadline = time.monotonic() + seconds
    while not is_ready():
        if time.monotonic() > deadline:
            logs = (f"{log.name}:\n{log.read_text()[-1500:]}" for log in SCRATCH.glob("*.log"))
            sys.exit("\n".join([*logs, f"gave up waiting for {what}"]))
        time.sleep(0.2)


def layer(**how: Any) -> xr.Dataset:
    """The README's layer: its profile, and the bits of its gradient."""
    run = tfl.run("gradw", **LAYER, **how)
    grad = run["outputs/grad"]
    bits = grad.copy(data=grad.values.view(f"u{grad.dtype.itemsize}"))
    return run["profile"].to_dataset().assign(grad_bits=bits.variable)


def sweep(**how: Any) -> xr.Dataset:
    """Sixty points with values. Each keeps a checksum of its gradient's bits."""

    def checksum(run: xr.DataTree) -> dict[str, float]:
        from zlib import crc32

        return {"crc32": crc32(run["outputs/grad"].values.tobytes())}

    study = tfl.sweep("gradw", rows=1024, cols=1024, **GRID, values=True, measure=checksum, **how)
    assert (study["status"] == "done").sum() == 60, set(study["message"].values.flat)
    return study


@dataclass
class Job:
    """Some work, and its result on threads."""

    work: Callable[..., xr.Dataset]
    expected: xr.Dataset

    def check(self, where: str, **how: Any) -> None:
        began = time.monotonic()
        xr.testing.assert_identical(self.work(**{"progress": False, **how}), self.expected)
        seconds = time.monotonic() - began
        print(f"{self.work.__name__}, {where}: the same as on threads, {seconds:.0f} s", flush=True)


def jobs() -> list[Job]:
    return [Job(work, work(scheduler="threads", progress=False)) for work in (layer, sweep)]
