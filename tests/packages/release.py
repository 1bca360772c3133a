"""The files that tests/packages/run has built, and a check that a binary works."""

import os
import shutil
import subprocess
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[2]
PACKAGES = Path(os.environ["PACKAGES"])
VERSION = tomllib.loads((ROOT / "Cargo.toml").read_text())["workspace"]["package"]["version"]
MACHINES = {"amd64": "x86_64", "arm64": "aarch64"}


def files(arch):
    """Return each piece of a release, by the name that the manual gives it."""
    platform = f"py3-none-manylinux_2_34_{MACHINES[arch]}"
    names = {
        "deb": f"ovn-reconciler_{VERSION}_{arch}.deb",
        "rpm": f"ovn-reconciler-{VERSION}-1.{MACHINES[arch]}.rpm",
        "wheel": f"ovn_reconciler_octavia-{VERSION}-{platform}.whl",
        "node-wheel": f"ovn_reconciler-{VERSION}-{platform}.whl",
        "docker": f"ovn-reconciler-{VERSION}-{arch}.docker.tar",
        "oci": f"ovn-reconciler-{VERSION}-{arch}.oci.tar",
    }
    return {kind: PACKAGES / name for kind, name in names.items()}


def run(*command, status=0, **options):
    """Return all that the command prints."""
    result = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    assert result.returncode == status, result.stdout + result.stderr
    return result.stdout if status == 0 else result.stdout + result.stderr


def expect_plan(directory, *program):
    """The program must print the golden plan of alpha's first compute node, from `directory`."""
    case, cloud = ROOT / "fixtures/cases/sb-compute", ROOT / "fixtures/clouds/alpha"
    for source in (case / "agent.conf", cloud / "sb.db", cloud / "ovs/cmp-1.db"):
        shutil.copy(source, directory)
    inputs = ("--config-file", "agent.conf", "--sb", "sb.db", "--ovs", "cmp-1.db")
    plan = run(*program, "plan", "--blank-host", *inputs, cwd=directory)
    assert plan == (case / "plan.txt").read_text()
