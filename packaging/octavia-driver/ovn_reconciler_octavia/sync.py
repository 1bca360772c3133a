"""`octavia-ovn-db-sync-util`, on top of `ovn-reconciler apply`."""

import logging
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from oslo_config import cfg
from oslo_log import log as oslo_log

LOG = logging.getLogger(__name__)
PROGRAM = "ovn-reconciler"


class SyncError(Exception):
    """The load balancers could not be brought in line."""


def files_of(conf: cfg.ConfigOpts) -> list[Path]:
    """The files that oslo.config read; later ones win."""
    files = [Path(name).expanduser() for name in conf.config_file]
    for directory in conf.config_dirs:
        files += sorted(Path(directory).glob("*.conf"))
    return files


def apply(files: Sequence[Path]) -> int:
    """The program's exit status. Its progress goes straight to our stderr."""
    if not files:
        raise SyncError("Found no octavia.conf. Put it in /etc/octavia.")
    command = [PROGRAM, "apply", *(f"--octavia-config={file}" for file in files)]
    LOG.info("Running %s", " ".join(command))
    try:
        return subprocess.call(command)
    except OSError as error:
        raise SyncError(f"Cannot run {PROGRAM}: {error.strerror}. Put it on PATH.") from error


def apply_or_raise(files: Sequence[Path]) -> None:
    if status := apply(files):
        raise SyncError(f"'{PROGRAM} apply' ended with status {status}; its output says why.")


def main() -> int:
    conf = cfg.ConfigOpts()
    oslo_log.register_options(conf)
    try:
        conf(sys.argv[1:], project="octavia")
        oslo_log.setup(conf, "octavia_ovn_db_sync_util")
        return apply(files_of(conf))
    except (cfg.Error, SyncError) as error:
        print(f"octavia-ovn-db-sync-util: {error}", file=sys.stderr)
        return 2
