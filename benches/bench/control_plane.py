"""The scenarios that need Keystone, Neutron and Octavia. They share one control plane."""

import json
import os
import subprocess
import sys
from functools import cache
from pathlib import Path

from .benchmark import Benchmark
from .report import Run

CONTROL_PLANE = Path(__file__).resolve().parents[2] / "tests/lab/control-plane.sh"


@cache
def on_control_plane(benchmark: Benchmark) -> None:
    """Run each of these scenarios that was asked for. A second call does nothing."""
    work, options, report = benchmark.folder / "control-plane", benchmark.options, benchmark.report
    environment = os.environ | {"GUNICORN_CMD_ARGS": "--access-logfile -"}
    command = [str(CONTROL_PLANE), "exec", str(work), "python", "-m", "bench.balancers"]
    try:
        subprocess.check_call([CONTROL_PLANE, "up", work], stdout=sys.stderr, env=environment)
        output = subprocess.check_output([*command, json.dumps(vars(options))], env=environment)
    finally:
        subprocess.check_call([CONTROL_PLANE, "down", work], stdout=sys.stderr)
    for scenario, who, size, outcome in json.loads(output):
        report.add(Run(scenario, "lb", who, size), outcome)
        if who == "peer":
            peer, ours = (Run(scenario, "lb", it, size) for it in ("peer", "ours"))
            report.ratio(scenario, scenario, (peer, ours))
