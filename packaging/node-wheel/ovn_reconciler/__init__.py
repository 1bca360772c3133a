"""Starts the binary of this wheel, which cannot hold a link to give it a second name."""

import os
import sys
from pathlib import Path


def main() -> None:
    """Become the binary, which chooses its command line by the name that it was started under."""
    binary = Path(__file__).with_name("bin") / "ovn-reconciler"
    try:
        os.execv(binary, sys.argv)
    except OSError as error:
        advice = "install the wheel that packaging/build-node-wheel makes for this platform"
        print(f"error: cannot run {binary}: {error.strerror}; {advice}", file=sys.stderr)
        sys.exit(2)
