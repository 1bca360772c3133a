"""An agent under test, with every process that it starts."""

import contextlib
import os
import subprocess
import time
from dataclasses import asdict, dataclass
from pathlib import Path

from rig.agent import DRIVERS
from rig.wait import until

from .netlink import Failed
from .node import OVN_SOCKET

# Both programs read the same file. No periodic work falls into a measurement.
CONFIGURATION = """
[DEFAULT]
driver = {driver}
bgp_AS = 64999
bgp_router_id = 198.19.0.1
ovsdb_connection = unix:/run/openvswitch/db.sock
reconcile_interval = {audit_interval}
frr_reconcile_interval = 3600
steering = {steering}
announce_with = {announce_with}
expose_tenant_networks = {exposes_tenants}
[agent]
root_helper = env
[ovn]
ovn_nb_connection = {remote}
ovn_sb_connection = {remote}
"""
LOG = Path("/run/agent.log")
# Idle means using less than this share of one core.
IDLE = 0.02
# For how many seconds the servers must be idle.
QUIET_PERIOD = 0.4


@dataclass(frozen=True)
class Program:
    command: tuple[str, ...]
    driver: str
    # For how many seconds it must be idle to count as finished.
    quiet: float
    # ovn-bgp-agent fails halfway through a withdrawal, after the address and the rule are gone.
    leaves_routes: bool = False
    steering: str = "address"
    announce_with: str = "address"
    exposes_tenants: bool = False
    remote: str = f"unix:{OVN_SOCKET}"


def processes() -> set[Path]:
    return set(Path("/proc").glob("[0-9]*"))


def cpu_seconds(process: Path) -> float:
    """Return the processor time of its living threads, and of the children it has waited for."""
    total = 0.0
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        for thread in process.glob("task/*/schedstat"):
            total += int(thread.read_text().split()[0]) / 1e9
        ticks = (process / "stat").read_text().rpartition(")")[2].split()[13:15]
        total += sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")
    return total


def kibibytes(path: Path) -> dict[str, int]:
    fields = (line.split() for line in path.read_text().splitlines() if line.endswith(" kB"))
    return {name.rstrip(":"): int(value) for name, value, _ in fields}


class Agent:
    """The servers never fork, so any process of the PID namespace that is newer is the agent's."""

    def __init__(self, program: Program, audit_interval: int = 3600) -> None:
        self.program = program
        self.configuration = Path("/run/agent.conf")
        values = {"driver": DRIVERS[program.driver], "audit_interval": audit_interval}
        self.configuration.write_text(CONFIGURATION.format_map(asdict(program) | values))
        self.others = processes()

    def start(self) -> None:
        self.launch("--config-file", str(self.configuration))

    def launch(self, *arguments: str) -> None:
        command = [*self.program.command, *arguments]
        # The replaced agent finds its privileged helper on PATH.
        environment = os.environ | {"PATH": f"{Path(command[0]).parent}:{os.environ['PATH']}"}
        with LOG.open("w") as log:
            self.process = subprocess.Popen(command, stdout=log, stderr=log, env=environment)

    def check_alive(self) -> None:
        if (status := self.process.poll()) is not None:
            raise Failed(f"it exited with status {status}")

    def cpu_seconds(self) -> float:
        return sum(map(cpu_seconds, processes() - self.others))

    def is_busy(self, seconds: float) -> bool:
        before = self.cpu_seconds()
        time.sleep(seconds)
        self.check_alive()
        return abs(self.cpu_seconds() - before) > IDLE * seconds

    def settle(self, timeout: float, quiet: float = 0) -> None:
        seconds = quiet or self.program.quiet
        until("the program to be idle", lambda: not self.is_busy(seconds), timeout, pause=0)

    def await_quiet_servers(self, timeout: float) -> None:
        """zebra takes far longer over thousands of new addresses than the agent does."""
        totals = [0.0]

        def are_quiet() -> bool:
            totals.append(sum(map(cpu_seconds, self.others)))
            return totals[-1] - totals[-2] <= 5 * IDLE * QUIET_PERIOD

        until("the servers to be idle", are_quiet, timeout, pause=QUIET_PERIOD)

    def peak_memory(self) -> float:
        """Sum each process's proportional set size and what it freed since its peak, in bytes."""
        total = 0
        for process in processes() - self.others:
            if status := kibibytes(process / "status"):
                pss = kibibytes(process / "smaps_rollup")["Pss"]
                total += pss + status["VmHWM"] - status["VmRSS"]
        return total * 1024
