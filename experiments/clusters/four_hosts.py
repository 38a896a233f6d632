"""Run tileflow on four hosts with slow links, and cut one of them off in mid-run.

Each host is a network namespace with a working folder of its own. They share only the installed
software. It needs root and Debian's iproute2, iputils-ping, nftables, vde-switch and
vde-wirefilter. Dask keeps its default timeouts, so each cut takes half a minute to notice.
"""

import sys
from dataclasses import dataclass

from distributed import Client, LocalCluster
from trials import SCRATCH, Job, daemon, jobs, seal, shell, wait_until

NETWORK = "10.77.0"  # exists only inside the trial's namespaces
SCHEDULER = f"{NETWORK}.254"
DELAY = "5+1"  # milliseconds each way, and their jitter


@dataclass
class Host:
    number: int

    @property
    def address(self) -> str:
        return f"{NETWORK}.{self.number}"

    @property
    def inside(self) -> str:
        return f"ip netns exec host{self.number}"

    def create(self) -> None:
        """Its link reaches the network's bridge through two taps, with the delay between them."""
        n = self.number
        shell(
            f"ip netns add host{n}",
            f"ip link add link{n} type veth peer name eth0 netns host{n}",
            f"ip link add bridge{n} up type bridge",
            f"ip tuntap add near{n} mode tap",
            f"ip tuntap add far{n} mode tap",
            f"ip link set link{n} master bridge{n} up",
            f"ip link set near{n} master bridge{n} up",
            f"ip link set far{n} master network up",
            f"{self.inside} ip address add {self.address}/24 dev eth0",
            f"{self.inside} ip link set eth0 up",
            f"{self.inside} ip link set lo up",
        )
        hub = SCRATCH / f"hub{n}"
        daemon(f"hub{n}", f"vde_switch --daemon --hub --tap near{n} --sock {hub}")
        wait_until((hub / "ctl").exists, "a hub", 10)
        daemon(f"wire{n}", f"sleep infinity | wirefilter -v {hub}:tap://far{n} -d {DELAY}")

    def start_worker(self) -> None:
        """An empty folder of its own hides the client's."""
        worker = (
            f"{sys.executable} -m dask worker tcp://{SCHEDULER}:8786 --host {self.address} "
            f"--dashboard-address {self.address}:0 --nthreads 1 --memory-limit 4GB"
        )
        private = f"mount -t tmpfs tmpfs {SCRATCH} && cd {SCRATCH}"
        daemon(f"worker{self.number}", f"{self.inside} sh -c '{private} && {worker}'")

    def cut_off(self) -> None:
        """Packets vanish, so no peer is told that its connection has closed."""
        shell(f"{self.inside} nft add table inet cut")
        for hook in "input", "output":
            chain = f"{{ type filter hook {hook} priority 0; policy drop; }}"
            shell(f"{self.inside} nft add chain inet cut {hook} '{chain}'")

    def reconnect(self) -> None:
        shell(f"{self.inside} nft delete table inet cut")


def check_with_a_cut(job: Job, client: Client, victim: Host) -> None:
    cut_at: list[float] = []

    def progress(fraction: float) -> None:
        if 0.25 < fraction < 1 and not cut_at:
            cut_at.append(fraction)
            victim.cut_off()

    job.check(f"host {victim.number} cut off", scheduler=client, progress=progress)
    assert cut_at, "the work ended before the cut"
    remaining = len(client.nthreads())
    assert remaining == 3, "the scheduler did not lose the host"
    print(f"    cut at {cut_at[0]:.0%}; {remaining} Dask workers remain", flush=True)


def main() -> None:
    seal()
    shell("ip link add network up type bridge", f"ip address add {SCHEDULER}/24 dev network")
    hosts = [Host(number) for number in (1, 2, 3, 4)]
    for host in hosts:
        host.create()
    layer, sweep = jobs()
    pings = shell(f"{hosts[0].inside} ping -q -c 10 -i 0.2 {hosts[1].address}")
    print("between two hosts:", pings.splitlines()[-1], flush=True)

    addresses = {"host": SCHEDULER, "scheduler_port": 8786, "dashboard_address": f"{SCHEDULER}:0"}
    with LocalCluster(n_workers=0, **addresses) as cluster, Client(cluster) as client:
        for host in hosts:
            host.start_worker()
        wait_until(lambda: len(client.nthreads()) == 4, "four Dask workers")
        for job in layer, sweep:
            job.check("four hosts", scheduler=client)
        check_with_a_cut(layer, client, hosts[3])

        hosts[3].reconnect()
        hosts[3].start_worker()
        wait_until(lambda: len(client.nthreads()) >= 4, "the fourth host to return")
        check_with_a_cut(sweep, client, hosts[0])


if __name__ == "__main__":
    main()
