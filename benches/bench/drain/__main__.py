"""Measures the loss of drains and undrains, beside a hard kill. See docs/performance.md."""

import argparse
import json
import os
import random
import statistics
import subprocess
import sys
import time
from collections import defaultdict
from pathlib import Path
from typing import Any

from rig.agent import DRIVERS
from rig.host import ISOLATED, MS_BIND, hide_scratch_directories, libc
from rig.lab import Lab
from rig.wait import until

from ..report import machine
from .instruments import Recording
from .site import Site

STAGES = (
    *("northd", "claimed", "old node", "new node", "BGP update", "leaf"),
    *("first loss", "last loss"),
)


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("benches/run drain", description=__doc__)
    add = parser.add_argument
    add("--routers", type=int, action="append", help="repeatable (default: 1 and 100)")
    add("--moves", type=int, default=20, help="drains, and as many undrains (default: 20)")
    add("--kills", type=int, default=3, help="hard kills (default: 3)")
    add("--interval", type=float, default=50, help="milliseconds between pings (default: 50)")
    add("--driver", choices=DRIVERS, default="sb", help="(default: sb)")
    add("--json", action="store_true", help="print one JSON document")
    add("--check-usage", action="store_true", help=argparse.SUPPRESS)
    add("--isolated", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    options.routers = options.routers or [1, 100]
    if not all(1 <= count <= 250 for count in options.routers):
        parser.error("--routers must be from 1 to 250")
    if options.moves < 1 or options.kills < 0 or options.interval < 1:
        parser.error("--moves and --interval must be at least 1, and --kills at least 0")
    return options


def measure(site: Site, options: argparse.Namespace) -> dict[str, list[Recording]]:
    first, second, interval = site.first, site.second, options.interval / 1000
    recordings = defaultdict(list)
    for _ in range(options.moves):
        for command, old, new in ("drain", first, second), ("undrain", second, first):
            # A standby that takes over after weeks remembers no MAC address.
            new.host.ip("neighbour flush dev br-ex")
            recording = Recording(site, old, new, interval)
            with recording.running():
                # Without this, each move would meet the pings in the same phase.
                time.sleep(random.uniform(0, interval))
                site.agents[first].command(command)
            recordings[command].append(recording)
            site.await_service(new)
    for _ in range(options.kills):
        second.host.ip("neighbour flush dev br-ex")
        recording = Recording(site, first, second, interval)
        with recording.running():
            site.kill(first)
            until("the standby to take over", lambda: site.is_routed_to(second), pause=0.2)
        recordings["kill"].append(recording)
        site.revive(first)
        site.await_service(first)
    return recordings


def summary(routers: int, event: str, recordings: list[Recording]) -> dict[str, Any]:
    losses = [recording.loss() for recording in recordings]
    timelines = [recording.stages() for recording in recordings if event != "kill"]
    stages = {stage: [it[stage] for it in timelines if stage in it] for stage in STAGES}
    return {
        "routers": routers,
        "event": event,
        "median": statistics.median(losses),
        "mean": statistics.mean(losses),
        "worst": max(losses),
        "losses": losses,
        "stages": {stage: statistics.median(times) for stage, times in stages.items() if times},
    }


def text(results: list[dict[str, Any]]) -> str:
    line = "{:>7}  {:8}{:>8}" + "{:>8}" * 3 + "  |" + "{:>11}" * len(STAGES)
    figures = "median", "mean", "worst"
    lines = [
        "Loss, and the median time from the commit to the end of each stage, in milliseconds:",
        line.format("routers", "event", "samples", *figures, *STAGES),
    ]
    for row in results:
        seconds = [*(row[figure] for figure in figures), *map(row["stages"].get, STAGES)]
        shown = ("" if value is None else f"{value * 1000:.0f}" for value in seconds)
        lines.append(line.format(row["routers"], row["event"], len(row["losses"]), *shown).rstrip())
    return "\n".join(lines)


def main() -> int:
    options = arguments()
    if options.check_usage:
        return 0
    if not options.isolated:
        again = [sys.executable, "-u", "-m", "bench.drain", *sys.argv[1:], "--isolated"]
        return subprocess.run([*ISOLATED, *again], check=False).returncode
    hide_scratch_directories()
    # The rig takes the schemas from their usual place.
    for folder in "usr/share/ovn", "usr/share/openvswitch":
        source = Path(os.environ["OVN_ROOT"], folder)
        libc("mount", bytes(source), bytes(Path("/", folder)), None, MS_BIND, None)

    results = []
    for routers in options.routers:
        print(f"Measuring with {routers} routers", file=sys.stderr)
        with Lab() as lab:
            try:
                recordings = measure(Site(lab, routers, options.driver), options)
            except (AssertionError, RuntimeError, TimeoutError):
                for title, section in lab.report():
                    print(f"--- {title}\n{section}", file=sys.stderr)
                raise
        results += [summary(routers, event, each) for event, each in recordings.items()]
    setting = {"machine": machine(), "driver": options.driver, "interval": options.interval / 1000}
    if options.json:
        print(json.dumps({"format": 1, **setting, "results": results}, indent=2))
    else:
        print(f"{machine()}; driver {options.driver}; a ping every {options.interval:g} ms\n")
        print(text(results))
    return 0


if __name__ == "__main__":
    sys.exit(main())
