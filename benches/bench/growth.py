"""How a compute node's costs grow with the cloud."""

from . import trials
from .benchmark import Benchmark
from .report import Run, p99


def growth(benchmark: Benchmark, driver: str) -> None:
    sizes = benchmark.options.ports // 10, benchmark.options.ports * 10
    small, large = (Run("growth", driver, "ours", size) for size in sizes)
    beside = (small, large) if benchmark.options.peers_grow else (small,)
    peers = [run._replace(program="peer") for run in beside]
    benchmark.alternate(
        {run: benchmark.on_compute_node(trials.compute_node, run) for run in (small, large, *peers)}
    )
    benchmark.report.ratio("cloud_growth", "announce", (large, small), p99)
    if driver == "sb":
        benchmark.report.ratio("sb_memory_growth", "memory", (large, small))
