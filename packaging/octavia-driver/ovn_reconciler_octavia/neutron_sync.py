"""The load balancer step of `neutron-ovn-db-sync-util`."""

import logging
from pathlib import Path

from neutron_lib.ovn import db_sync
from oslo_config import cfg

from . import sync

LOG = logging.getLogger(__name__)
CONFIG_FILES = ("/etc/octavia/octavia.conf", "~/octavia.conf", "octavia.conf")


class Synchronizer(db_sync.BaseOvnDbSynchronizer):
    _required_mechanism_drivers = ["ovn-sync"]  # noqa: RUF012
    # Run after Neutron's own step, which restores the switches and routers that rows attach to.
    _sync_order = 100

    def do_sync(self) -> None:
        if self.mode in ("off", "log"):
            LOG.info("Load balancers are left alone. 'ovn-reconciler plan' shows their drift.")
            return
        candidates = (Path(name).expanduser() for name in CONFIG_FILES)
        files = [file for file in candidates if file.exists()][:1]
        directories = cfg.find_config_dirs(project="octavia", prog="octavia")[:1]
        sync.apply_or_raise(files + [Path(name) for name in directories])
