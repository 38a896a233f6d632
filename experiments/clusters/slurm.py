"""Run tileflow on a real SLURM, of one node, with fixed and with adaptive scaling.

It needs root, Debian's slurm-wlm, munge and iproute2, and dask-jobqueue. It starts its own daemons
in a network of their own, and leaves any installed SLURM alone.
"""

import os
import subprocess

from dask_jobqueue import SLURMCluster
from distributed import Client
from trials import SCRATCH, daemon, jobs, seal, shell, wait_until

JOBS = 4
CONFIGURATION = f"""\
ClusterName=trial
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
AuthInfo=socket={SCRATCH}/munge.socket
StateSaveLocation={SCRATCH}/state
SlurmdSpoolDir={SCRATCH}/spool
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
NodeName=localhost NodeAddr=127.0.0.1 CPUs={JOBS} RealMemory={4096 * JOBS}
PartitionName=main Nodes=localhost Default=YES State=UP
"""


def start_slurm() -> None:
    # SLURM resolves no address at all on a computer that has only 127.0.0.1.
    shell("ip address add 127.0.0.2/8 dev lo", f"mungekey --create --keyfile={SCRATCH}/munge.key")
    (SCRATCH / "slurm.conf").write_text(CONFIGURATION)
    os.environ["SLURM_CONF"] = str(SCRATCH / "slurm.conf")
    files = "--key-file=munge.key --pid-file=munge.pid --seed-file=munge.seed"
    daemon("munged", f"munged --foreground {files} --socket={SCRATCH}/munge.socket")
    wait_until((SCRATCH / "munge.socket").exists, "munged", 10)
    daemon("slurmctld", "slurmctld -D")
    daemon("slurmd", "slurmd -D -N localhost")
    wait_until(node_is_idle, "SLURM's node", 30)


def node_is_idle() -> bool:
    answer = subprocess.run(["sinfo", "--noheader", "--format=%t"], capture_output=True, text=True)
    return answer.stdout.strip() == "idle"


def new_cluster() -> SLURMCluster:
    return SLURMCluster(
        cores=1,
        memory="4GB",
        walltime="00:20:00",
        worker_extra_args=["--host 127.0.0.1", "--dashboard-address 127.0.0.1:0"],
        scheduler_options={"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"},
    )


def main() -> None:
    seal()
    start_slurm()
    print(shell("sinfo --version"), end="", flush=True)
    for job in jobs():
        for scaling in "fixed", "adaptive":
            with new_cluster() as cluster, Client(cluster, set_as_default=False) as client:
                if scaling == "fixed":
                    cluster.scale(jobs=JOBS)
                else:
                    cluster.adapt(minimum_jobs=0, maximum_jobs=JOBS)
                job.check(f"{scaling} scaling", scheduler=client)
                actions = [event["action"] for _, event in client.get_events("all")]
                came, left = actions.count("add-worker"), actions.count("remove-worker")
                print(f"    {came} Dask workers came, and {left} left", flush=True)
            wait_until(node_is_idle, "the jobs to end")


if __name__ == "__main__":
    main()
