"""Times ovn-reconciler beside its peers and the floors. See docs/performance.md."""

import argparse
import sys
import tempfile
import time
from pathlib import Path

from rig.agent import DRIVERS

from .benchmark import Benchmark
from .scenarios import ONCE, PER_DRIVER, WITHOUT_RATIO

SCENARIOS = [*PER_DRIVER, *ONCE]
EPILOG = "As the first argument, drain measures the loss of drains, and has options of its own."


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("benches/run", description=__doc__, epilog=EPILOG)
    parser.add_argument(
        "scenarios", nargs="*", help=f"of {', '.join(SCENARIOS)} (default: those that give a ratio)"
    )
    parser.add_argument("--driver", action="append", choices=DRIVERS, help="default: both")
    parser.add_argument("--json", action="store_true", help="print one JSON document")
    parser.add_argument(
        "--peer-growth",
        dest="peers_grow",
        action=argparse.BooleanOptionalAction,
        help="in growth, run the peers in both clouds, or only in the smaller (default: neither)",
    )
    parser.add_argument("--check-usage", action="store_true", help=argparse.SUPPRESS)
    for flag, default, meaning in (
        ("--ports", 10_000, "VM ports in the cloud; growth takes a tenth and ten times as many"),
        ("--local", 200, "how many of them are on the node"),
        ("--failover", 10_000, "addresses of the large gateway"),
        ("--balancers", 5, "load balancers that both programs rebuild; the peer needs 15 s each"),
        ("--balancers-alone", 40, "load balancers that ours also rebuilds, if that is more"),
        ("--monitored", 5000, "load balancers in lb_growth, which also takes a tenth as many"),
        ("--repeats", 2, "new nodes per program"),
        ("--peer-repeats", 1, "at most so many for ovn-bgp-agent"),
        ("--peer-limit", 40, "seconds after which ovn-bgp-agent's failover counts as done"),
        ("--samples", 200, "announcements per repeat; the peer gets a twentieth"),
        ("--audit-interval", 80, "seconds between the SB peer's passes, and twice the NB peer's"),
        ("--timeout", 300, "seconds after which a program has failed"),
        ("--sync-limit", 20, "likewise for a rebuild, per load balancer"),
    ):
        parser.add_argument(flag, type=int, default=default, help=f"{meaning} (default: {default})")
    options = parser.parse_args()
    options.scenarios = options.scenarios or [it for it in SCENARIOS if it not in WITHOUT_RATIO]
    if unknown := set(options.scenarios) - set(SCENARIOS):
        parser.error(f"{unknown.pop()} is not one of {', '.join(SCENARIOS)}")
    for name in "repeats", "peer_repeats", "samples", "balancers", "sync_limit":
        if getattr(options, name) < 1:
            parser.error(f"--{name.replace('_', '-')} must be at least 1")
    if options.monitored < 10:
        parser.error("--monitored must be at least 10")
    if min(options.local, options.failover) < 2:
        parser.error("--local and --failover must be at least 2")
    if options.local > options.ports // (10 if "growth" in options.scenarios else 1):
        parser.error("--local is more than the smallest cloud has ports: raise --ports")
    return options


def main() -> int:
    options = arguments()
    if options.check_usage:
        return 0
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        benchmark = Benchmark(options, Path(folder))
        report = benchmark.report
        try:
            for scenario in options.scenarios:
                start = time.monotonic()
                if scenario in ONCE:
                    ONCE[scenario](benchmark)
                else:
                    for driver in options.driver or DRIVERS:
                        PER_DRIVER[scenario](benchmark, driver)
                print(f"{scenario} took {time.monotonic() - start:.0f} s", file=sys.stderr)
        finally:
            print(report.json() if options.json else report.text())
    # A peer that cannot keep up with a large cloud is a result, not a fault of the run.
    return int(any((run.scenario, run.program) != ("growth", "peer") for run in report.failures))


if __name__ == "__main__":
    sys.exit(main())
