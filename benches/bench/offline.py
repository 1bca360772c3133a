"""Measurements on database files, with no daemon."""

import json
import subprocess
import time
from pathlib import Path

from .netlink import Failed, Stopwatch
from .program import Agent
from .trials import Samples, Trial

PLANS = 5


def files(trial: Trial) -> tuple[Path, Path]:
    """Return the files of the OVN database and of the node's own."""
    ovs = Path("/run/ovs-backup.db")
    ovs.write_bytes(subprocess.check_output(["ovsdb-client", "backup"]))
    return trial.cloud.folder / f"{trial.program.driver}.db", ovs


def output_of(*command: str | Path) -> str:
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        raise Failed(f"it exited with status {done.returncode}: {done.stderr[-500:]}")
    return done.stdout


def plan(trial: Trial, _: Stopwatch) -> Samples:
    (ovn, ovs), peak = files(trial), Path("/run/peak")
    inputs = f"--{trial.program.driver}={ovn}", f"--ovs={ovs}", "--blank-host"
    configuration = f"--config-file={Agent(trial.program).configuration}"
    command = "time", "-f%M", "-o", str(peak), trial.program.command[0], "plan", configuration
    samples: Samples = {"plan": [], "memory": [], "input_bytes": [ovn.stat().st_size]}
    for _run in range(PLANS):
        started = time.perf_counter()
        text = output_of(*command, *inputs)
        samples["plan"].append(time.perf_counter() - started)
        if (count := text.count("/32 dev bgp-nic")) != len(trial.cloud.local):
            raise Failed(f"it planned {count} addresses, not {len(trial.cloud.local)}")
        samples["memory"].append(int(peak.read_text()) * 1024)
    return samples


def stages(trial: Trial, _: Stopwatch) -> Samples:
    samples: Samples = json.loads(
        output_of(*trial.program.command, trial.program.driver, *files(trial))
    )
    return samples
