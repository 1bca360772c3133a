"""A gateway's addresses arrive and leave, and the clock runs until a BGP peer has followed."""

import os
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from rig.ovsdb import message
from rig.wait import until

from .benchmark import Benchmark
from .cloud import Move
from .fabric import peer_with_leaf
from .netlink import RTM_DELADDR, RTM_NEWADDR, Failed, Stopwatch, TooSlow
from .node import ANNOUNCING_METRIC, NIC, TABLE, Writer
from .program import Agent, cpu_seconds
from .report import Run
from .trials import Measure, Samples, Trial, start

FAMILIES = "ipv4", "ipv6"
DIRECTIONS = {"arrive": RTM_NEWADDR, "leave": RTM_DELADDR}
# So many VMs start beside the gateway's addresses.
EXTRA_VMS = 7


def commit(trial: Trial, database: Writer, move: Move, kind: int) -> Callable[[], None]:
    transactions = move.come if kind == RTM_NEWADDR else move.go
    return partial(database.send, message("transact", *transactions[trial.program.driver]))


def one_more_vm(trial: Trial, agent: Agent, leaf: Stopwatch) -> list[float]:
    """Return the processor time that ovs-vswitchd spends on each start of a VM."""
    database, move = Writer(), trial.cloud.new_port
    process = Path(f"/proc/{trial.node.host.pid('ovs-vswitchd')}")

    def is_idle() -> bool:
        before = cpu_seconds(process)
        time.sleep(0.05)
        return cpu_seconds(process) - before < 0.002

    samples = []
    for kind in [RTM_NEWADDR, RTM_DELADDR] * EXTRA_VMS:
        before = cpu_seconds(process)
        leaf.time(commit(trial, database, move, kind), kind, move.addresses)
        database.confirm()
        until("ovs-vswitchd to be idle", is_idle, trial.timeout, pause=0)
        samples.append(cpu_seconds(process) - before)
        agent.settle(trial.timeout)
    return samples[::2]


def start_beside_leaf(trial: Trial, stopwatch: Stopwatch) -> tuple[Stopwatch, Agent]:
    leaf, agent = peer_with_leaf(trial), Agent(trial.program)
    start(trial, stopwatch, agent)
    leaf.check_alive = agent.check_alive
    return leaf, agent


def with_program(trial: Trial, stopwatch: Stopwatch) -> Samples:
    """Every router comes to the node in one commit, and leaves it in another."""
    leaf, agent = start_beside_leaf(trial, stopwatch)
    database, move = Writer(), trial.cloud.failover
    by_route = trial.program.announce_with == "route"
    samples: Samples = {}
    for name, kind in [*DIRECTIONS.items()] * trial.count:
        agent.await_quiet_servers(trial.timeout)
        seconds = leaf.time(commit(trial, database, move, kind), kind, move.addresses)
        samples.setdefault(name, []).append(seconds)
        database.confirm()
        agent.settle(trial.timeout, 0.1)
        there = kind == RTM_NEWADDR
        trial.node.check_wiring(move.addresses * there, "table", routes=[*move.routes] * there)
        if there and by_route and "vswitchd_cpu" not in samples:
            if not trial.node.uses_routes():
                raise Failed("it announces with addresses")
            agent.await_quiet_servers(trial.timeout)
            samples["vswitchd_cpu"] = one_more_vm(trial, agent, leaf)
    return samples | {"memory": [agent.peak_memory()]}


def with_replaced_agent(limit: float, trial: Trial, stopwatch: Stopwatch) -> Samples:
    """The routers come. An agent that is still at it after `limit` seconds counts with those."""
    leaf, agent = start_beside_leaf(trial, stopwatch)
    agent.await_quiet_servers(trial.timeout)
    leaf.timeout, move = limit, trial.cloud.failover
    try:
        return {
            "arrive": [
                leaf.time(commit(trial, Writer(), move, RTM_NEWADDR), RTM_NEWADDR, move.addresses)
            ]
        }
    except TooSlow:
        return {"arrive": [limit], "stopped_after": [limit]}


def with_ip_batch(trial: Trial, _: Stopwatch) -> Samples:
    """`ip -batch` adds and deletes the routes that the program does, and in the same order."""
    leaf, move = peer_with_leaf(trial), trial.cloud.failover
    # Nothing else of the program's is used than its way of telling that the servers are idle.
    idle = partial(Agent(trial.program).await_quiet_servers, trial.timeout)
    wiring = [
        f"{to} {f'via {via}' if via else ''} dev br-ex table {TABLE}"
        for to, via in move.routes.items()
    ]
    announcing = [f"{address} dev {NIC} metric {ANNOUNCING_METRIC}" for address in move.addresses]
    files = {"arrive": ("add", wiring + announcing), "leave": ("del", announcing + wiring[::-1])}
    for name, (verb, routes) in files.items():
        Path(f"/run/{name}").write_text("".join(f"route {verb} {route}\n" for route in routes))
    samples: Samples = {}
    for name, kind in [*DIRECTIONS.items()] * trial.count:
        idle()
        command = partial(os.posix_spawnp, "ip", ["ip", "-batch", f"/run/{name}"], os.environ)
        samples.setdefault(name, []).append(leaf.time(command, kind, move.addresses))
    return samples


def add(benchmark: Benchmark, run: Run, measure: Measure, announce_with: str = "route") -> Run:
    """Run one trial, unless the report has it. It has several rounds on the same node."""
    report, options = benchmark.report, benchmark.options
    if run not in report.samples and run not in report.failures:
        program = benchmark.program(run.program, run.driver)
        program = replace(program, exposes_tenants=run.family == "ipv6")
        if run.program != "peer":
            program = replace(program, steering="table", announce_with=announce_with)
        rounds = 1 if announce_with == "address" else 2 * options.repeats + 1
        cloud = benchmark.gateway_cloud(run.size, run.family)
        benchmark.once(run, Trial(measure, cloud, program, options.timeout, rounds))
    return run


def ours(benchmark: Benchmark, driver: str, family: str, size: int) -> Run:
    return add(benchmark, Run("at_peer", driver, "ours", size, family), with_program)


def at_peer(benchmark: Benchmark, driver: str) -> None:
    size, ratio = benchmark.options.failover, benchmark.report.ratio
    for family in FAMILIES:
        # The floor reads no database, so one run of it serves both drivers.
        floor = add(benchmark, Run("at_peer", "sb", "ip", size, family), with_ip_batch)
        large, small = (ours(benchmark, driver, family, it) for it in (size, size // 10))
        for direction in DIRECTIONS:
            ratio("failover_peer_floor", direction, (large, floor))
            ratio("failover_growth", direction, (large, small))
        ratio("vswitchd_growth", "vswitchd_cpu", (large, small))


def at_peer_compare(benchmark: Benchmark, driver: str) -> None:
    size = benchmark.options.failover // 10
    measure = partial(with_replaced_agent, benchmark.options.peer_limit)
    # Without a real VRF the gateway's address is local, and IPv6 refuses the agent's routes via it.
    for family in "ipv4", "ipv6-nat":
        peer = add(benchmark, Run("at_peer", driver, "peer", size, family), measure)
        runs = peer, ours(benchmark, driver, family, size)
        # The peer has one round, so it is compared with our first.
        benchmark.report.ratio("failover_peer", "arrive", runs, lambda rounds: rounds[0])


def at_peer_by_address(benchmark: Benchmark, driver: str) -> None:
    for family in FAMILIES:
        run = Run("at_peer", driver, "address", benchmark.options.failover, family)
        add(benchmark, run, with_program, announce_with="address")
