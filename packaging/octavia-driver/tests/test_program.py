"""The command `ovn-reconciler`, with another program in the place of the binary."""

import signal
import subprocess
import sys

MAIN = """
import pathlib, sys
from ovn_reconciler_octavia import program
program.BUNDLED = pathlib.Path(sys.argv.pop(1))
sys.exit(program.main())
"""


def run(*words):
    command = [sys.executable, "-c", MAIN, *words]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def test_binary_gets_the_arguments_and_ignores_no_signal_of_pythons():
    done = run("/bin/sh", "-c", "grep SigIgn /proc/$$/status; exit 3")
    ignored = int(done.stdout.split()[1], 16)
    assert done.returncode == 3
    assert not any(ignored >> (number - 1) & 1 for number in (signal.SIGPIPE, signal.SIGXFSZ))


def test_missing_binary_is_named(tmp_path):
    done = run(tmp_path / "absent", "status")
    assert done.returncode == 2
    assert f"Cannot run {tmp_path}/absent: No such file" in done.stderr
