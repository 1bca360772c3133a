"""The measurements. Each runs on a new node of its own, and checks what the program left there."""

import os
import pickle
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from . import node
from .cloud import Cloud
from .netlink import RTM_DELADDR, RTM_NEWADDR, Failed, Stopwatch
from .ovsdb import Connection
from .program import LOG, Agent, Program

# Values by the name of what was measured, in seconds or bytes.
Samples = dict[str, list[float]]
# For how many seconds a program must be idle between the phases of a trial.
PAUSE = 0.5


@dataclass
class Trial:
    measure: Callable[["Trial", Stopwatch], Samples]
    cloud: Cloud
    program: Program
    timeout: float
    # Announcements to time, or the seconds between audits.
    count: int = 0

    def run(self) -> Samples | str:
        """The samples, or how the program failed."""
        namespaces = ["unshare", "--net", "--mount-proc", "--pid", "--kill-child"]
        command = [*namespaces, sys.executable, "-c", "from bench.trials import serve; serve()"]
        outcome: Samples | str = pickle.loads(
            subprocess.check_output(command, input=pickle.dumps(self))
        )
        return outcome


def serve() -> None:
    trial: Trial = pickle.load(sys.stdin.buffer)
    node.build(trial.cloud, trial.program.driver)
    outcome: Samples | str
    try:
        outcome = trial.measure(trial, Stopwatch(node.NIC, trial.timeout))
    except Failed as failure:
        outcome = str(failure)
        if LOG.exists():
            print(f"{failure}; its log ends:", LOG.read_text()[-4000:], sep="\n", file=sys.stderr)
    pickle.dump(outcome, sys.stdout.buffer)


def start(trial: Trial, stopwatch: Stopwatch, agent: Agent) -> float:
    stopwatch.check_alive = agent.check_alive
    seconds = stopwatch.time(agent.start, RTM_NEWADDR, trial.cloud.local)
    deadline = time.monotonic() + trial.timeout
    while missing := node.missing_base():
        agent.check_alive()
        if time.monotonic() > deadline:
            raise Failed(missing)
    agent.settle(trial.timeout, PAUSE)
    return seconds


def compute_node(trial: Trial, stopwatch: Stopwatch) -> Samples:
    """A cold start, then one VM that starts and stops again and again."""
    agent, database = Agent(trial.program), Connection(node.REMOTE)
    samples: Samples = {"cold_start": [start(trial, stopwatch, agent)]}
    node.check_wiring(trial.cloud.local)
    move = trial.cloud.new_port
    steps = ("announce", move.come, RTM_NEWADDR), ("withdraw", move.go, RTM_DELADDR)
    for number in range(trial.count):
        for name, transactions, kind in steps:
            commit = partial(database.send, database.encode(transactions[trial.program.driver]))
            samples.setdefault(name, []).append(stopwatch.time(commit, kind, move.addresses))
            database.confirm()
            agent.settle(trial.timeout)
            if number == 0 and kind == RTM_NEWADDR:
                node.check_wiring(trial.cloud.local + move.addresses)
    agent.settle(trial.timeout, PAUSE)
    node.check_wiring(trial.cloud.local, move.addresses if trial.program.leaves_routes else [])
    return samples | {"memory": [agent.peak_memory()]}


def audit(trial: Trial, stopwatch: Stopwatch) -> Samples:
    """The processor time of the first periodic pass."""
    agent = Agent(trial.program, audit_interval=trial.count)
    due = time.monotonic() + trial.count
    cold_start = start(trial, stopwatch, agent)
    if time.monotonic() > due:
        raise RuntimeError(f"the start took {cold_start:.0f} s: raise --audit-interval")
    time.sleep(due - time.monotonic())
    before = agent.cpu_seconds()
    # Its timer was set at some point of its cold start.
    time.sleep(cold_start)
    agent.settle(trial.timeout, PAUSE)
    seconds = agent.cpu_seconds() - before
    node.check_wiring(trial.cloud.local)
    return {"audit": [seconds]}


def failover(trial: Trial, stopwatch: Stopwatch) -> Samples:
    """Every router of the cloud comes to the node in one commit."""
    agent, database = Agent(trial.program), Connection(node.REMOTE)
    start(trial, stopwatch, agent)
    move = trial.cloud.failover
    commit = partial(database.send, database.encode(move.come[trial.program.driver]))
    seconds = stopwatch.time(commit, RTM_NEWADDR, move.addresses)
    database.confirm()
    agent.settle(trial.timeout, PAUSE)
    node.check_wiring(move.addresses)
    return {"failover": [seconds]}


def failover_floor(trial: Trial, stopwatch: Stopwatch) -> Samples:
    """The addresses, rules and routes of that failover, from a file through `ip -batch`."""
    addresses = trial.cloud.failover.addresses
    lines = (
        f"route add {{}} dev br-ex table {node.TABLE}\n",
        f"rule add pref 32000 to {{}} lookup {node.TABLE}\n",
        f"address add {{}}/32 dev {node.NIC}\n",
    )
    batch = Path("/run/batch")
    batch.write_text("".join(line.format(address) for line in lines for address in addresses))
    command = partial(os.posix_spawnp, "ip", ["ip", "-batch", str(batch)], os.environ)
    seconds = stopwatch.time(command, RTM_NEWADDR, addresses)
    node.check_wiring(addresses)
    return {"failover": [seconds]}
