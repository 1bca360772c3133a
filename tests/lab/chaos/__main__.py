"""The command line of tests/chaos."""

import argparse
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from rig import NATIVE
from rig.host import ISOLATED, MS_BIND, hide_scratch_directories, libc

from .faults import FAULTS
from .run import run


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "tests/chaos",
        description="Exits 0 with no violation, 1 with one, and 2 if the rig itself fails.",
        epilog="As the first argument, --guest runs in the QEMU guest, "
        "and --balancers hands the others to tests/octavia/run --chaos.",
    )
    add = parser.add_argument
    add("--seed", type=int, default=1, metavar="N", help="the first seed (1)")
    add("--faults", type=int, default=20, metavar="N", help="faults for each seed (20)")
    add("--seeds", type=int, default=1, metavar="N", help="how many seeds (1)")
    add("--jobs", type=int, default=1, metavar="N", help="seeds to run side by side (1)")
    add("--kind", action="append", choices=FAULTS, metavar="NAME", help="only these kinds")
    add("--list", action="store_true", help="name the kinds of fault")
    add("--evidence", type=Path, required=True, help=argparse.SUPPRESS)
    add("--isolated", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if min(options.faults, options.seeds, options.jobs) < 1:
        parser.error("--faults, --seeds and --jobs must be at least 1")
    return options


def use_schemas_of(root: str) -> None:
    """Put the schemas of another OVN where the rig looks. Only this run's mounts change."""
    for directory in "/usr/share/ovn", "/usr/share/openvswitch":
        libc("mount", f"{root}{directory}".encode(), directory.encode(), None, MS_BIND, None)


def main() -> int:
    options = parse()
    if options.list:
        print(*FAULTS, sep="\n")
        return 0
    if options.isolated:
        hide_scratch_directories()
        if root := os.environ.get("OVN_ROOT"):
            use_schemas_of(root)
        return run(options.seed, options.faults, options.kind or sorted(FAULTS), options.evidence)

    def isolate(seed: int) -> int:
        again = [sys.executable, "-u", "-m", "chaos", *sys.argv[1:], f"--seed={seed}", "--isolated"]
        # Sets of strings are then in the same order each time.
        environment = os.environ | {"PYTHONHASHSEED": "0"}
        status = subprocess.run([*ISOLATED, *again], env=environment, check=False).returncode
        return status if status in (0, 1) else 2

    with ThreadPoolExecutor(options.jobs if NATIVE else 1) as pool:
        statuses = set(pool.map(isolate, range(options.seed, options.seed + options.seeds)))
    return 1 if 1 in statuses else max(statuses)


sys.exit(main())
