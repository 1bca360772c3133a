"""The list of scenarios, and those that need no module of their own."""

import math
from collections.abc import Callable
from dataclasses import replace

from . import (
    churn,
    control_plane,
    fabric,
    floors,
    growth,
    lb_growth,
    lb_lists,
    modes,
    offline,
    overview,
    routers,
    switch,
    trials,
)
from .benchmark import Benchmark
from .failover import at_peer, at_peer_by_address, at_peer_compare
from .report import Run
from .trials import Trial


def compare(benchmark: Benchmark, driver: str) -> None:
    peer, ours, floor = benchmark.runs("compare", driver, "peer", "ours", "floor")
    measures = {peer: trials.compute_node, ours: trials.compute_node, floor: floors.announce}
    benchmark.alternate(
        {run: benchmark.on_compute_node(measure, run) for run, measure in measures.items()}
    )
    for measure in "announce", "cold_start", "memory":
        benchmark.report.ratio(measure, measure, (peer, ours))
    benchmark.report.ratio("announce_floor", "announce", (ours, floor))


def audit(benchmark: Benchmark, driver: str) -> None:
    peer, ours = benchmark.runs("audit", driver, "peer", "ours")
    # For its first 10 s ours also polls FRR, in case that is starting too.
    intervals = {peer: benchmark.options.audit_interval // (2 if driver == "nb" else 1), ours: 12}
    benchmark.alternate(
        {
            run: replace(benchmark.on_compute_node(trials.audit, run), count=n)
            for run, n in intervals.items()
        }
    )
    benchmark.report.ratio("audit", "audit", (peer, ours))


def failover(benchmark: Benchmark, driver: str) -> None:
    floor, ours = (
        Run("failover", driver, who, benchmark.options.failover) for who in ("ip", "ours")
    )
    benchmark.alternate(
        {
            floor: benchmark.on_gateway(floors.failover, floor),
            ours: benchmark.on_gateway(trials.failover, ours),
        }
    )
    benchmark.report.ratio("failover_floor", "failover", (ours, floor))


def node_growth(benchmark: Benchmark, driver: str) -> None:
    sizes = benchmark.options.local, benchmark.options.failover
    small, large = (Run("node_growth", driver, "ours", size) for size in sizes)
    benchmark.alternate(
        {run: benchmark.on_gateway(trials.gateway, run, "table") for run in (small, large)}
    )
    benchmark.report.ratio("node_growth", "announce", (large, small))


def leaf(benchmark: Benchmark, driver: str) -> None:
    (ours,) = benchmark.runs("leaf", driver, "ours")
    trial = benchmark.on_compute_node(fabric.leaf, ours)
    benchmark.alternate({ours: replace(trial, count=math.ceil(trial.count / 10))})


def server_load(benchmark: Benchmark, driver: str) -> None:
    peer, ours, none = benchmark.runs("churn", driver, "peer", "ours", "none")
    measures = {peer: churn.with_program, ours: churn.with_program, none: churn.alone}
    benchmark.alternate(
        {run: benchmark.on_compute_node(measure, run) for run, measure in measures.items()}
    )


def files(benchmark: Benchmark, driver: str) -> None:
    runs = (Run("files", driver, "ours", benchmark.options.ports * times) for times in (1, 10))
    benchmark.alternate({run: benchmark.on_compute_node(offline.plan, run) for run in runs})


def stages(benchmark: Benchmark, driver: str) -> None:
    """Half of the ports are local, so that every stage has ten times the work."""
    program = benchmark.program("stages", driver)
    for ports in benchmark.options.ports // 5, benchmark.options.ports * 2:
        trial = Trial(
            offline.stages,
            benchmark.compute_cloud(ports, ports // 2),
            program,
            benchmark.options.timeout,
        )
        benchmark.report.add(Run("stages", driver, "ours", ports), trial.run())


def forwarding(benchmark: Benchmark) -> None:
    """The NB driver pins its neighbours, so no VM has to answer."""
    runs = (
        Run("forwarding", "nb", steering, benchmark.options.failover)
        for steering in ("address", "table")
    )
    benchmark.alternate(
        {run: benchmark.on_gateway(fabric.forwarding, run, run.program) for run in runs}
    )


PER_DRIVER: dict[str, Callable[[Benchmark, str], None]] = {
    "compare": compare,
    "audit": audit,
    "growth": growth.growth,
    "failover": failover,
    "at_peer": at_peer,
    "at_peer_compare": at_peer_compare,
    "at_peer_by_address": at_peer_by_address,
    "switch": switch.switch,
    "node_growth": node_growth,
    "leaf": leaf,
    "churn": server_load,
    "files": files,
    "stages": stages,
}
ONCE: dict[str, Callable[[Benchmark], None]] = {
    "forwarding": forwarding,
    "routers": routers.routers,
    "overlay_change": modes.overlay_change,
    "network_growth": modes.network_growth,
    "overview": overview.overview,
    "lb_create": control_plane.on_control_plane,
    "lb_rebuild": control_plane.on_control_plane,
    "lb_growth": lb_growth.lb_growth,
    "lb_lists": lb_lists.lb_lists,
}
WITHOUT_RATIO = {
    "lb_lists",
    "at_peer_by_address",
    "switch",
    "leaf",
    "churn",
    "files",
    "stages",
    "forwarding",
    "routers",
}
