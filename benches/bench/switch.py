"""A reload switches a gateway from addresses to routes and back, while a BGP peer watches."""

import signal
import time

from .benchmark import Benchmark
from .failover import FAMILIES, add, commit, start_beside_leaf
from .netlink import RTM_DELADDR, RTM_NEWADDR, Failed, Stopwatch
from .node import Writer
from .program import Agent
from .report import Run
from .trials import Samples, Trial


def longest_gap(leaf: Stopwatch, addresses: list[str], agent: Agent) -> float:
    """Return the longest time for which the leaf lacks a route, until the agent is idle."""
    lost = {leaf.notification(RTM_DELADDR, address): address for address in addresses}
    back = {leaf.notification(RTM_NEWADDR, address): address for address in addresses}
    since: dict[str, float] = {}
    longest, used = 0.0, agent.cpu_seconds()
    while True:
        try:
            message = leaf.receive()
        except TimeoutError:
            before, used = used, agent.cpu_seconds()
            if used - before < 0.02:
                break
            continue
        if message in lost:
            since[lost[message]] = time.perf_counter()
        elif back.get(message) in since:
            longest = max(longest, time.perf_counter() - since.pop(back[message]))
    if since:
        raise Failed(f"the leaf has lost {len(since)} routes")
    return longest


def there_and_back(trial: Trial, stopwatch: Stopwatch) -> Samples:
    leaf, agent = start_beside_leaf(trial, stopwatch)
    database, move = Writer(), trial.cloud.failover
    leaf.time(commit(trial, database, move, RTM_NEWADDR), RTM_NEWADDR, move.addresses)
    samples: Samples = {}
    for old, new in ("address", "route"), ("route", "address"):
        agent.await_quiet_servers(trial.timeout)
        text = agent.configuration.read_text()
        agent.configuration.write_text(text.replace(f"_with = {old}", f"_with = {new}"))
        started = time.monotonic()
        agent.process.send_signal(signal.SIGHUP)
        samples[f"gap_to_{new}"] = [longest_gap(leaf, move.addresses, agent)]
        samples[f"switch_to_{new}"] = [time.monotonic() - started]
        trial.node.check_wiring(move.addresses, "table", routes=[*move.routes])
        if trial.node.uses_routes() != (new == "route"):
            raise Failed(f"it did not switch to announce_with = {new}")
    return samples


def switch(benchmark: Benchmark, driver: str) -> None:
    for family in FAMILIES:
        run = Run("switch", driver, "ours", benchmark.options.failover, family)
        add(benchmark, run, there_and_back, announce_with="address")
