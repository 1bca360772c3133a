"""What a program and the database server spend on changes that do not concern the node."""

import re
import time
from dataclasses import replace
from pathlib import Path

from rig.ovsdb import message

from .cloud import update
from .netlink import Stopwatch
from .node import TCP_PORT, Node, Writer
from .program import Agent, cpu_seconds
from .trials import PAUSE, Samples, Trial, start

SECONDS, COMMITS_PER_SECOND, PORTS_PER_COMMIT = 10, 100, 10


def server_cpu(node: Node) -> float:
    return cpu_seconds(Path(f"/proc/{node.host.pid(node.ovn.name)}"))


def server_totals(node: Node) -> tuple[float, int]:
    """Return the server's processor time, and the bytes that it has sent to the program."""
    sockets = node.host.run("ss", "--no-header", "--tcp", "--info", f"sport = :{TCP_PORT}").stdout
    return server_cpu(node), sum(map(int, re.findall(r"bytes_sent:(\d+)", sockets)))


def change_ports(trial: Trial) -> None:
    """Take ports of other nodes down and up, in turn."""
    database = Writer()
    name, table, ports = trial.cloud.remote[trial.program.driver]
    started = time.monotonic()
    for commit in range(SECONDS * COMMITS_PER_SECOND):
        numbers = range(commit * PORTS_PER_COMMIT, (commit + 1) * PORTS_PER_COMMIT)
        turns = (divmod(number, len(ports)) for number in numbers)
        updates = [update(table, ports[at], up=lap % 2 == 1) for lap, at in turns]
        time.sleep(max(0, started + commit / COMMITS_PER_SECOND - time.monotonic()))
        database.send(message("transact", name, *updates))
        database.confirm()


def with_program(trial: Trial, stopwatch: Stopwatch) -> Samples:
    # Unlike a unix socket, a TCP connection counts its bytes.
    agent = Agent(replace(trial.program, remote=f"tcp:127.0.0.1:{TCP_PORT}"))
    idle = server_totals(trial.node)
    start(trial, stopwatch, agent)
    loaded, before = server_totals(trial.node), agent.cpu_seconds()
    change_ports(trial)
    agent.settle(trial.timeout, PAUSE)
    cpu, end = agent.cpu_seconds() - before, server_totals(trial.node)
    trial.node.check_wiring(trial.cloud.local)
    return {
        "cpu": [cpu],
        "server_cpu": [end[0] - loaded[0]],
        "server_bytes": [end[1] - loaded[1]],
        "start_server_cpu": [loaded[0] - idle[0]],
        "start_server_bytes": [loaded[1]],
    }


def alone(trial: Trial, _: Stopwatch) -> Samples:
    before = server_totals(trial.node)[0]
    change_ports(trial)
    return {"server_cpu": [server_totals(trial.node)[0] - before]}
