"""What the scenarios of one run share: its clouds, its programs and its report."""

import argparse
import math
import os
import sys
from dataclasses import replace
from functools import cache
from pathlib import Path

from .cloud import Cloud, compute_cloud, gateway_cloud
from .program import Program
from .report import Report, Run
from .trials import Measure, Trial


class Benchmark:
    """benches/run says in the environment where the programs are."""

    def __init__(self, options: argparse.Namespace, folder: Path) -> None:
        self.options, self.folder = options, folder
        self.report = Report()
        self._compute_cloud, self._gateway_cloud = cache(compute_cloud), cache(gateway_cloud)

    def compute_cloud(self, ports: int, local: int | None = None) -> Cloud:
        local = local or self.options.local
        return self._compute_cloud(self.folder / f"{ports}-{local}", ports, local)

    def gateway_cloud(self, size: int, family: str = "ipv4") -> Cloud:
        return self._gateway_cloud(self.folder / f"gateway-{size}-{family}", size, family)

    def program(self, who: str, driver: str) -> Program:
        if who == "peer":
            return Program((os.environ[f"PEER_{driver.upper()}"],), driver, 0.1, leaves_routes=True)
        if who in ("floor", "stages"):
            return Program((os.environ[who.upper()],), driver, 0.01)
        return Program((os.environ["OURS"], "run"), driver, 0.01)

    def on_compute_node(self, measure: Measure, run: Run) -> Trial:
        samples = math.ceil(self.options.samples / (20 if run.program == "peer" else 1))
        program = self.program(run.program, run.driver)
        return Trial(measure, self.compute_cloud(run.size), program, self.options.timeout, samples)

    def on_gateway(self, measure: Measure, run: Run, steering: str = "address") -> Trial:
        program = replace(self.program("ours", run.driver), steering=steering)
        cloud = self.gateway_cloud(run.size)
        return Trial(measure, cloud, program, self.options.timeout, self.options.samples)

    def runs(self, scenario: str, driver: str, *programs: str) -> list[Run]:
        return [Run(scenario, driver, who, self.options.ports) for who in programs]

    def alternate(self, runs: dict[Run, Trial]) -> None:
        for repeat in range(1, self.options.repeats + 1):
            for run, trial in runs.items():
                is_due = run.program != "peer" or repeat <= self.options.peer_repeats
                if is_due and run not in self.report.failures:
                    self.once(run, trial)

    def once(self, run: Run, trial: Trial) -> None:
        print(*run, file=sys.stderr)
        self.report.add(run, trial.run())
