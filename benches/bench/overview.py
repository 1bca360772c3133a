"""`overview` of a whole cloud beside one node's `plan`, both from database files."""

import json
import os
import sys
import tempfile
import time
from itertools import product
from pathlib import Path
from typing import Any

from rig.agent import DRIVERS

from .benchmark import Benchmark
from .cloud import ALPHA, CHASSIS, Builder
from .database_file import DatabaseFile
from .netlink import Failed
from .offline import output_of
from .report import Run
from .trials import Samples

FORMATS = "text", "json", "html"


def switch_file(folder: Path) -> Path:
    """Write the Open vSwitch database of the node, from that of a node of cloud alpha."""
    database = DatabaseFile(ALPHA / "ovs/cmp-2.db")
    database.tables = json.loads(json.dumps(database.tables).replace("cmp-2", CHASSIS))
    database.write(folder / "ovs.db")
    return folder / "ovs.db"


def timed(*arguments: str) -> tuple[str, Samples]:
    """Run the program, and return its output, its time and its peak memory."""
    with tempfile.NamedTemporaryFile("r") as peak:
        started = time.perf_counter()
        text = output_of("time", "-f%M", "-o", peak.name, os.environ["OURS"], *arguments)
        return text, {"time": [time.perf_counter() - started], "memory": [int(peak.read()) * 1024]}


def overview(benchmark: Benchmark) -> None:
    """The commands take turns, since the machine's speed drifts."""
    ports, local = benchmark.options.ports * 10, benchmark.options.local
    folder, provider = benchmark.folder / "overview", (ports - local) // 10
    cloud = Builder(centralized=False, spread=True).build(
        folder, local, provider, ports - local - provider
    )
    files = {name: f"--{name}={folder / name}.db" for name in DRIVERS}
    node = f"--ovs={switch_file(folder)}", "--blank-host"
    drivers = benchmark.options.driver or DRIVERS
    for driver, exposed in product(drivers, (False, True)):
        configuration = folder / "agent.conf"
        configuration.write_text(
            f"[DEFAULT]\ndriver = {DRIVERS[driver]}\nexpose_tenant_networks = {exposed}\n"
        )
        inputs = f"--config-file={configuration}", files[driver]
        whole = "overview", *inputs, *([files["sb"]] if driver == "nb" else [])
        commands = {"plan": ("plan", *inputs, *node)} | {
            form: (*whole, f"--format={form}") for form in FORMATS
        }
        label = f"{driver}/tenants" if exposed else driver
        runs = {name: Run("overview", f"{label}/{name}", "ours", ports) for name in commands}
        for _repeat, (name, command) in product(range(benchmark.options.repeats), commands.items()):
            print(*runs[name], file=sys.stderr)
            try:
                text, samples = timed(*command)
                if name == "json":
                    check(json.loads(text), cloud.local, ports if exposed else provider)
                benchmark.report.add(runs[name], samples)
            except Failed as failure:
                benchmark.report.add(runs[name], str(failure))
        for name in FORMATS:
            benchmark.report.ratio("overview", "time", (runs[name], runs["plan"]))


def check(document: dict[str, Any], local: list[str], fewest: int) -> None:
    prefixes = {chassis["name"]: chassis["prefixes"] for chassis in document["chassis"]}
    if set(prefixes[CHASSIS]) != {f"{address}/32" for address in local}:
        raise Failed(f"it gave the node {len(prefixes[CHASSIS])} prefixes, not its {len(local)}")
    if (count := sum(map(len, prefixes.values()))) < fewest:
        raise Failed(f"it found {count} prefixes in the cloud, which has at least {fewest}")
