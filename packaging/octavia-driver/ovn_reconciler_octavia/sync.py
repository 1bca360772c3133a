"""`octavia-ovn-db-sync-util`, on top of `ovn-reconciler apply`."""

import contextlib
import io
import logging
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from oslo_config import cfg
from oslo_log import log as oslo_log

from . import program
from .config_paths import config_paths

LOG = logging.getLogger(__name__)
BAD_VALUE = "A logging option in [DEFAULT] has a bad value, or an indented line follows it."


class SyncError(Exception):
    """The load balancers could not be brought in line."""


def apply(files: Sequence[Path]) -> int:
    """Run the program and return its exit status. Its progress goes straight to our stderr."""
    if not files:
        raise SyncError("Found no octavia.conf. Put it in /etc/octavia.")
    bundled = program.bundled()
    command = [
        str(bundled or program.NAME),
        "apply",
        *(f"--octavia-config={file}" for file in files),
    ]
    LOG.info("Running %s", " ".join(command))
    try:
        return subprocess.call(command)
    except OSError as error:
        missing = f"Cannot run {program.NAME}: {error.strerror}. Put it on PATH."
        raise SyncError(program.cannot_run(error) if bundled else missing) from error


def apply_or_raise(files: Sequence[Path]) -> None:
    if status := apply(files):
        raise SyncError(f"'{program.NAME} apply' ended with status {status}; its output says why.")


def configure(conf: cfg.ConfigOpts) -> None:
    """Parse the options, and hide oslo.config's errors: they may quote a password."""
    captured = io.StringIO()
    try:
        with contextlib.redirect_stderr(captured):
            conf(sys.argv[1:], project="octavia")
        oslo_log.setup(conf, "octavia_ovn_db_sync_util")
    except cfg.ConfigFileParseError as error:
        file = error.config_file
        raise SyncError(
            f"Cannot parse {file}. '{program.NAME} config --octavia-config {file}' names the line."
        ) from None
    except (cfg.ConfigFileValueError, cfg.NoSuchOptError):
        raise SyncError(BAD_VALUE) from None
    except SystemExit as stop:
        # argparse exits with 0 or 2. oslo.config has another status for a bad value in a file.
        if stop.code not in (0, 2):
            raise SyncError(BAD_VALUE) from None
        sys.stderr.write(captured.getvalue())
        raise


def main() -> int:
    conf = cfg.ConfigOpts()
    oslo_log.register_options(conf)
    try:
        configure(conf)
        return apply(config_paths(conf))
    except (cfg.Error, SyncError) as error:
        print(f"octavia-ovn-db-sync-util: {error}", file=sys.stderr)
        return 2
