"""Draws cost against cloud size: python -m bench.plot RESULTS.json PICTURE.svg"""

import json
import sys
from pathlib import Path

from matplotlib import pyplot, ticker

PANELS = {
    "announce": ("Commit to kernel, ms", 1000),
    "cold_start": ("Cold start, s", 1),
    "memory": ("Peak memory, MiB", 2**-20),
}
PROGRAMS = {"peer": ("ovn-bgp-agent", "#b3541e"), "ours": ("ovn-reconciler", "#1f5fa8")}
DRIVERS = {"sb": "o-", "nb": "x--"}


def main() -> None:
    results, picture = sys.argv[1:]
    rows = json.loads(Path(results).read_text())["results"]
    rows = sorted(
        (r for r in rows if r["scenario"] in ("compare", "growth")), key=lambda r: r["size"]
    )
    pyplot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "", "font.size": 9})
    figure, panels = pyplot.subplots(1, len(PANELS), figsize=(9, 3.2), layout="constrained")
    for panel, (measure, (title, scale)) in zip(panels, PANELS.items(), strict=True):
        for program, (name, colour) in PROGRAMS.items():
            for driver, style in DRIVERS.items():
                key = measure, program, driver
                own = [r for r in rows if (r["measure"], r["program"], r["driver"]) == key]
                points = [r["size"] for r in own], [r["median"] * scale for r in own]
                panel.loglog(*points, style, color=colour, label=f"{name}, {driver.upper()}")
        panel.set(title=title, xlabel="Ports in the cloud")
        panel.yaxis.set_major_locator(ticker.LogLocator(subs=(1, 3)))
        for axis in panel.xaxis, panel.yaxis:
            axis.set_major_formatter("{x:,g}")
        panel.grid(color="#dddddd")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=4)
    figure.savefig(
        picture, metadata={"Date": None, "Creator": None} if picture.endswith("svg") else {}
    )


if __name__ == "__main__":
    main()
