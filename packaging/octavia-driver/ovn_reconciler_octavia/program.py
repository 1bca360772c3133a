"""Finds the binary that a platform wheel carries, and runs it as the command `ovn-reconciler`."""

from __future__ import annotations

import os
import signal
import sys
from pathlib import Path

NAME = "ovn-reconciler"
BUNDLED = Path(__file__).with_name("bin") / NAME


def bundled() -> Path | None:
    """Return the binary. A package that was installed from its source has none."""
    return BUNDLED if BUNDLED.is_file() else None


def cannot_run(error: OSError) -> str:
    return (
        f"Cannot run {BUNDLED}: {error.strerror}. Install this platform's wheel of "
        "ovn-reconciler-octavia again, on a file system that allows programs."
    )


def main() -> int:
    """Become the binary. This returns only if that fails."""
    # Python ignores these two, and a program that it executes would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execv(BUNDLED, [NAME, *sys.argv[1:]])
    except OSError as error:
        print(f"{NAME}: {cannot_run(error)}", file=sys.stderr)
        return 2
