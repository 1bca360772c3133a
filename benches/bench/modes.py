"""The passes of every mode, timed on a host in memory, since many kernels lack VRF devices."""

import json
import os
import sys

from .benchmark import Benchmark
from .netlink import Failed
from .offline import output_of
from .report import Run
from .trials import Samples

ADDRESSES = 9_500
NETWORKS = 100, 1_000
# The modes that can serve each shape of node: VMs, or gateways with tenant hosts or subnets.
SHAPES = {
    "vms": ("vrf", "l2vni", "dynamic", "ovn"),
    "hosts": ("vrf", "dynamic", "ovn", "ovn_evpn_driver"),
    "subnets": ("vrf", "dynamic", "ovn", "ovn_evpn_driver", "stretched"),
}
# A port elsewhere goes down and up, or is deleted and created.
CHANGES = "up", "new"
EVPN_MODES = "vrf", "l2vni", "dynamic", "ovn_evpn_driver"
PHASES = "building", "idle", "audit", "emptying"


def passes(mode: str, shape: str, size: int) -> Samples | str:
    """Return the samples, or a sentence that says how the program failed."""
    print("passes", mode, shape, size, file=sys.stderr)
    try:
        samples: Samples = json.loads(output_of(os.environ["PASSES"], mode, shape, str(size)))
    except Failed as failure:
        return str(failure)
    return samples


def overlay_change(benchmark: Benchmark) -> None:
    for shape, modes in SHAPES.items():
        outcomes = {mode: passes(mode, shape, ADDRESSES) for mode in ("underlay", *modes)}
        for change in CHANGES:
            runs = {
                mode: Run("overlay_change", f"{mode}/{shape}/{change}", "ours", ADDRESSES)
                for mode in outcomes
            }
            for mode, outcome in outcomes.items():
                benchmark.report.add(
                    runs[mode], outcome if isinstance(outcome, str) else {"pass": outcome[change]}
                )
            for mode in modes:
                key = "overlay_change" if mode == "vrf" else "other_modes_change"
                benchmark.report.ratio(key, "pass", (runs[mode], runs["underlay"]))


def network_growth(benchmark: Benchmark) -> None:
    for mode in EVPN_MODES:
        small, large = NETWORKS
        # The sizes take turns, since the machine's speed drifts.
        for size in [small, large, small] * benchmark.options.repeats:
            outcome = passes(mode, "networks", size)
            for phase in PHASES:
                benchmark.report.add(
                    Run("network_growth", f"{mode}/{phase}", "ours", size),
                    outcome if isinstance(outcome, str) else {"time": outcome[phase]},
                )
        for phase in PHASES:
            few, many = (Run("network_growth", f"{mode}/{phase}", "ours", n) for n in NETWORKS)
            benchmark.report.ratio("network_growth", "time", (many, few))
