"""The scenarios that need Keystone, Neutron and Octavia."""

import json
import os
import subprocess
import sys
from pathlib import Path

from .benchmark import Benchmark
from .report import Run

CONTROL_PLANE = Path(__file__).resolve().parents[2] / "tests/lab/control-plane.sh"


def lb_create(benchmark: Benchmark) -> None:
    on_control_plane(benchmark, "lb_create", 100)


def lb_rebuild(benchmark: Benchmark) -> None:
    on_control_plane(benchmark, "lb_rebuild", benchmark.options.balancers)


def on_control_plane(benchmark: Benchmark, scenario: str, size: int) -> None:
    work = benchmark.folder / "control-plane"
    limits = benchmark.options.timeout, benchmark.options.sync_limit * size
    arguments = map(str, (scenario, size, benchmark.options.repeats, *limits))
    environment = os.environ | {"GUNICORN_CMD_ARGS": "--access-logfile -"}
    try:
        subprocess.check_call([CONTROL_PLANE, "up", work], stdout=sys.stderr, env=environment)
        command = [
            str(CONTROL_PLANE),
            "exec",
            str(work),
            "python",
            "-m",
            "bench.balancers",
            *arguments,
        ]
        outcomes = json.loads(subprocess.check_output(command, env=environment))
    finally:
        subprocess.check_call([CONTROL_PLANE, "down", work], stdout=sys.stderr)
    peer, ours = (Run(scenario, "lb", who, size) for who in ("peer", "ours"))
    for run in peer, ours:
        benchmark.report.add(run, outcomes[run.program])
    benchmark.report.ratio(scenario, scenario, (peer, ours))
