"""The measurements. Each runs on a new node of its own, and checks what the program left there."""

import itertools
import pickle
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from rig.host import ISOLATED
from rig.ovsdb import message
from rig.wait import until

from .cloud import Cloud, update
from .netlink import RTM_DELADDR, RTM_NEWADDR, Failed, Stopwatch
from .node import NIC, Node, Writer
from .program import LOG, Agent, Program

# Values by the name of what was measured, in seconds, bytes or requests.
Samples = dict[str, list[float]]
Measure = Callable[["Trial", Stopwatch], Samples]
# For how many seconds a program must be idle between the phases of a trial.
PAUSE = 0.5


@dataclass
class Trial:
    measure: Measure
    cloud: Cloud
    program: Program
    timeout: float
    # Announcements to time, or the seconds between audits.
    count: int = 0
    # Only the trial's own process has this.
    node: Node = field(init=False)

    def run(self) -> Samples | str:
        """Return the samples, or a sentence that says how the program failed."""
        command = [*ISOLATED, sys.executable, "-c", "from bench.trials import serve; serve()"]
        outcome: Samples | str = pickle.loads(
            subprocess.check_output(command, input=pickle.dumps(self))
        )
        return outcome


def serve() -> None:
    """Build the node for the trial on standard input, and write its outcome to standard output."""
    trial: Trial = pickle.load(sys.stdin.buffer)
    trial.node = Node(trial.cloud, trial.program.driver)
    pickle.dump(trial.node.host.call(partial(measure_on_node, trial)), sys.stdout.buffer)


def measure_on_node(trial: Trial) -> Samples | str:
    try:
        return trial.measure(trial, Stopwatch(NIC, trial.timeout))
    except (Failed, TimeoutError) as failure:
        if LOG.exists():
            print(f"{failure}; its log ends:", LOG.read_text()[-4000:], sep="\n", file=sys.stderr)
        return str(failure)


def start(trial: Trial, stopwatch: Stopwatch, agent: Agent) -> float:
    """Start the program, wait until it is idle, and return the seconds to its last address."""

    def is_set_up() -> bool:
        agent.check_alive()
        return trial.node.has_bridge_flows() and trial.node.imports_vrf()

    stopwatch.check_alive = agent.check_alive
    seconds = stopwatch.time(agent.start, RTM_NEWADDR, trial.cloud.local)
    until("the two flows of br-ex, and FRR's import of bgp-vrf", is_set_up, trial.timeout)
    agent.settle(trial.timeout, PAUSE)
    return seconds


def warm_up(trial: Trial) -> None:
    """Ports of other nodes go down and up again.

    Once it has sent a large table, ovsdb-server is slow over its next hundred updates, in malloc.
    """
    database = Writer()
    name, table, ports = trial.cloud.remote[trial.program.driver]
    for port, up in itertools.product(ports[:250], (False, True)):
        database.send(message("transact", name, update(table, port, up=up)))
        database.confirm()


def come_and_go(trial: Trial, stopwatch: Stopwatch, agent: Agent, others: list[str]) -> Samples:
    """One VM starts and stops again and again, on a node that has these other addresses."""
    database, move, program = Writer(), trial.cloud.new_port, trial.program
    trial.node.check_wiring(others, program.steering)
    agent.settle(trial.timeout, PAUSE)
    samples: Samples = {}
    steps = ("announce", move.come, RTM_NEWADDR), ("withdraw", move.go, RTM_DELADDR)
    for number in range(trial.count):
        for name, transactions, kind in steps:
            commit = partial(database.send, message("transact", *transactions[program.driver]))
            samples.setdefault(name, []).append(stopwatch.time(commit, kind, move.addresses))
            database.confirm()
            agent.settle(trial.timeout)
            if number == 0 and kind == RTM_NEWADDR:
                trial.node.check_wiring(others + move.addresses, program.steering)
    agent.settle(trial.timeout, PAUSE)
    trial.node.check_wiring(
        others, program.steering, move.addresses if program.leaves_routes else []
    )
    return samples


def compute_node(trial: Trial, stopwatch: Stopwatch) -> Samples:
    agent = Agent(trial.program)
    seconds = start(trial, stopwatch, agent)
    warm_up(trial)
    samples = come_and_go(trial, stopwatch, agent, trial.cloud.local)
    return samples | {"cold_start": [seconds], "memory": [agent.peak_memory()]}


def audit(trial: Trial, stopwatch: Stopwatch) -> Samples:
    """Measure the processor time of the first periodic pass."""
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
    trial.node.check_wiring(trial.cloud.local)
    return {"audit": [seconds]}


def fail_over(trial: Trial, stopwatch: Stopwatch, agent: Agent) -> float:
    """Every router of the cloud comes to the node in one commit."""
    database, move = Writer(), trial.cloud.failover
    start(trial, stopwatch, agent)
    commit = partial(database.send, message("transact", *move.come[trial.program.driver]))
    seconds = stopwatch.time(commit, RTM_NEWADDR, move.addresses)
    database.confirm()
    agent.settle(trial.timeout, PAUSE)
    trial.node.check_wiring(move.addresses, trial.program.steering)
    return seconds


def failover(trial: Trial, stopwatch: Stopwatch) -> Samples:
    return {"failover": [fail_over(trial, stopwatch, Agent(trial.program))]}


def gateway(trial: Trial, stopwatch: Stopwatch) -> Samples:
    """Time a failover, then one VM that starts and stops again and again."""
    agent = Agent(trial.program)
    seconds = fail_over(trial, stopwatch, agent)
    agent.await_quiet_servers(trial.timeout)
    warm_up(trial)
    samples = come_and_go(trial, stopwatch, agent, trial.cloud.failover.addresses)
    return samples | {"failover": [seconds], "memory": [agent.peak_memory()]}
