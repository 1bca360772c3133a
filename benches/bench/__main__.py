"""Times ovn-reconciler beside ovn-bgp-agent and beside `ip -batch`. See docs/performance.md."""

import argparse
import math
import os
import sys
import tempfile
from functools import cache
from pathlib import Path

from . import trials
from .cloud import Cloud, compute_cloud, gateway_cloud
from .program import DRIVERS, Program
from .report import Report, Run, p99
from .trials import Trial

SCENARIOS = "compare", "audit", "growth", "failover"


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("benches/run", description=__doc__)
    parser.add_argument("scenarios", nargs="*", help=f"of {', '.join(SCENARIOS)} (default: all)")
    parser.add_argument("--driver", action="append", choices=DRIVERS, help="default: both")
    parser.add_argument("--json", action="store_true", help="print one JSON document")
    parser.add_argument("--check-usage", action="store_true", help=argparse.SUPPRESS)
    for flag, default, meaning in (
        ("--ports", 10_000, "VM ports in the cloud; growth takes a tenth and ten times as many"),
        ("--local", 200, "how many of them are on the node"),
        ("--failover", 10_000, "addresses that arrive in one commit"),
        ("--repeats", 3, "new nodes per program"),
        ("--samples", 200, "announcements per repeat; the peer gets a twentieth"),
        ("--audit-interval", 120, "seconds between the peer's passes: more than its cold start"),
        ("--timeout", 300, "seconds after which a program has failed"),
    ):
        parser.add_argument(flag, type=int, default=default, help=f"{meaning} (default: {default})")
    options = parser.parse_args()
    options.scenarios = options.scenarios or SCENARIOS
    if unknown := set(options.scenarios) - set(SCENARIOS):
        parser.error(f"{unknown.pop()} is not one of {', '.join(SCENARIOS)}")
    if min(options.local, options.repeats, options.samples, options.failover - 1) < 1:
        parser.error("--local, --repeats and --samples must be at least 1, --failover at least 2")
    if options.local > options.ports // (10 if "growth" in options.scenarios else 1):
        parser.error("--local is more than the smallest cloud has ports: raise --ports")
    return options


class Benchmark:
    """A method per scenario. benches/run says in the environment where the programs are."""

    def __init__(self, options: argparse.Namespace, folder: Path) -> None:
        self.options = options
        self.report = Report()
        self.compute_cloud = cache(lambda n: compute_cloud(folder / str(n), n, options.local))
        self.gateway_cloud = cache(lambda: gateway_cloud(folder / "gateway", options.failover))

    def ours(self, driver: str) -> Program:
        return Program((os.environ["OURS"], "run"), driver, 0.01)

    def peer(self, driver: str) -> Program:
        return Program((os.environ[f"PEER_{driver.upper()}"],), driver, 0.1, leaves_routes=True)

    def alternate(self, runs: dict[Run, Trial]) -> None:
        for repeat in range(1, self.options.repeats + 1):
            for run, trial in runs.items():
                if run not in self.report.failures:
                    print(*run, f"({repeat} of {self.options.repeats})", file=sys.stderr)
                    self.report.add(run, trial.run())

    def compute_node(self, cloud: Cloud, program: Program, samples: int) -> Trial:
        return Trial(trials.compute_node, cloud, program, self.options.timeout, samples)

    def compare(self, driver: str) -> None:
        cloud, samples = self.compute_cloud(self.options.ports), self.options.samples
        peer, ours = (Run("compare", driver, who, self.options.ports) for who in ("peer", "ours"))
        self.alternate(
            {
                peer: self.compute_node(cloud, self.peer(driver), math.ceil(samples / 20)),
                ours: self.compute_node(cloud, self.ours(driver), samples),
            }
        )
        for measure in "announce", "cold_start", "memory":
            self.report.ratio(measure, measure, (peer, ours))

    def audit(self, driver: str) -> None:
        cloud, timeout = self.compute_cloud(self.options.ports), self.options.timeout
        peer, ours = (Run("audit", driver, who, self.options.ports) for who in ("peer", "ours"))
        interval = self.options.audit_interval
        self.alternate(
            {
                peer: Trial(trials.audit, cloud, self.peer(driver), timeout, interval),
                ours: Trial(trials.audit, cloud, self.ours(driver), timeout, 3),
            }
        )
        self.report.ratio("audit", "audit", (peer, ours))

    def growth(self, driver: str) -> None:
        sizes = self.options.ports * 10, self.options.ports // 10
        large, small = (Run("growth", driver, "ours", size) for size in sizes)
        program, samples = self.ours(driver), self.options.samples
        self.alternate(
            {
                run: self.compute_node(self.compute_cloud(run.size), program, samples)
                for run in (small, large)
            }
        )
        self.report.ratio("cloud_growth", "announce", (large, small), p99)
        if driver == "sb":
            self.report.ratio("sb_memory_growth", "memory", (large, small))

    def failover(self, driver: str) -> None:
        size, rest = self.options.failover, (self.ours(driver), self.options.timeout)
        ours, floor = (Run("failover", driver, who, size) for who in ("ours", "ip"))
        self.alternate(
            {
                floor: Trial(trials.failover_floor, self.gateway_cloud(), *rest),
                ours: Trial(trials.failover, self.gateway_cloud(), *rest),
            }
        )
        self.report.ratio("failover_floor", "failover", (ours, floor))


def main() -> int:
    options = arguments()
    if options.check_usage:
        return 0
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        benchmark = Benchmark(options, Path(folder))
        for scenario in options.scenarios:
            for driver in options.driver or DRIVERS:
                getattr(benchmark, scenario)(driver)
    report = benchmark.report
    print(report.json() if options.json else report.text())
    return 1 if report.failures else 0


if __name__ == "__main__":
    sys.exit(main())
