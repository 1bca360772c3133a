"""Collects samples, and prints medians, spreads and ratios."""

import json
import math
import os
import platform
import re
import statistics
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any, NamedTuple

from .trials import Samples

SHOWN = {"bytes": ("MiB", 2**-20), "seconds": ("ms", 1000), "requests": ("", 1)}


class Run(NamedTuple):
    scenario: str
    driver: str
    program: str
    size: int
    family: str = "ipv4"


def p99(values: list[float]) -> float:
    return sorted(values)[math.ceil(len(values) * 0.99) - 1]


def unit_of(measure: str) -> str:
    if measure.endswith(("memory", "bytes")):
        return "bytes"
    return "requests" if measure.endswith("requests") else "seconds"


def machine() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    processor = model[1] if model else platform.machine()
    return f"{os.cpu_count()} cores of {processor}, Linux {platform.release()}"


class Report:
    def __init__(self) -> None:
        self.samples: dict[Run, Samples] = {}
        self.failures: dict[Run, str] = {}
        self.ratios: dict[str, dict[str, float | None]] = {}
        self.lower_is_worse: set[str] = set()
        #: Sentences that a scenario has put to the test, and whether each held.
        self.claims: dict[str, bool] = {}

    def add(self, run: Run, outcome: Samples | str) -> None:
        """One failure voids the run's other repeats too."""
        if isinstance(outcome, str):
            self.failures[run] = outcome
            self.samples.pop(run, None)
        elif run not in self.failures:
            for name, values in outcome.items():
                self.samples.setdefault(run, {}).setdefault(name, []).extend(values)

    def ratio(
        self,
        key: str,
        measure: str,
        runs: tuple[Run, Run],
        statistic: Callable[[list[float]], float] = statistics.median,
    ) -> None:
        top, bottom = runs
        value = None
        if top in self.samples and bottom in self.samples:
            value = statistic(self.samples[top][measure]) / statistic(self.samples[bottom][measure])
        if top.program != "ours":
            self.lower_is_worse.add(key)
        drivers = self.ratios.setdefault(key, {})
        drivers[top.driver] = self.worst(key, [value, drivers.get(top.driver, value)])

    def worst(self, key: str, ratios: Collection[float | None]) -> float | None:
        """Return the worst of a key's ratios, or None if a run that they need has failed."""
        values = [value for value in ratios if value is not None]
        if len(values) < len(ratios):
            return None
        return min(values) if key in self.lower_is_worse else max(values)

    def rows(self) -> list[dict[str, Any]]:
        return [
            run._asdict()
            | {"measure": name, "unit": unit_of(name)}
            | {"median": statistics.median(values), "min": min(values), "max": max(values)}
            | {"p99": p99(values), "samples": len(values)}
            for run, samples in self.samples.items()
            for name, values in samples.items()
        ]

    def json(self) -> str:
        document = {
            "format": 1,
            "machine": machine(),
            "ratios": {key: self.worst(key, it.values()) for key, it in self.ratios.items()},
            "ratios_by_driver": self.ratios,
            "claims": self.claims,
            "results": self.rows(),
            "failures": [run._asdict() | {"why": why} for run, why in self.failures.items()],
        }
        return json.dumps(document, indent=2)

    def text(self) -> str:
        line = "{:20}{:30}{:9}{:>7}  {:9}{:19}{:>12}{:>12}{:>12}{:>12} {:4}{:>8}"
        figures = "median", "min", "p99", "max"
        lines = [machine(), "", line.format(*Run._fields, "measure", *figures, "", "samples")]
        for row in self.rows():
            unit, scale = SHOWN[row["unit"]]
            values = (f"{row[figure] * scale:.3f}" for figure in figures)
            names = (row[name] for name in (*Run._fields, "measure"))
            lines.append(line.format(*names, *values, unit, row["samples"]))
        lines += [f"FAILED {' '.join(map(str, run))}: {why}" for run, why in self.failures.items()]
        lines.append("")
        for key, drivers in self.ratios.items():
            for driver, value in drivers.items():
                lines.append(f"{key:21}{driver}  {'failed' if value is None else f'{value:.2f}'}")
        lines += [claim if held else f"FAILED: {claim}" for claim, held in self.claims.items()]
        return "\n".join(lines)
