"""ovn-reconciler, and the agent that it replaces, on a node."""

import itertools
import re
import subprocess
from pathlib import Path
from signal import SIGHUP, SIGKILL, SIGTERM
from typing import Self

from . import NATIVE
from .leaf import NODE_AS
from .node import Node
from .wait import until

DRIVERS = {"sb": "ovn_bgp_driver", "nb": "nb_ovn_bgp_driver"}
PEER = "/opt/peer/bin/ovn-bgp-agent"
#: The options that the packaged file sets, and those that undo them.
WITH_ROUTES = {"announce_with": "route", "steering": "table"}
WITH_ADDRESSES = {"announce_with": "address", "steering": "address"}

_serial = itertools.count(1)


class Agent:
    """ovn-reconciler with an INI file. As a context manager, it runs the daemon.

    `driver` is `sb`, `nb` or a driver's name, and `options` go in `[DEFAULT]`. The periodic
    passes are an hour apart, so nothing that a test waits for can be their work.
    """

    daemon = "ovn-reconciler"

    def __init__(self, node: Node, driver: str, **options: object) -> None:
        self.node = node
        defaults = {
            "driver": DRIVERS.get(driver, driver),
            "bgp_AS": NODE_AS,
            "ovsdb_connection": "unix:/run/openvswitch/db.sock",
            "reconcile_interval": 3600,
            "frr_reconcile_interval": 3600,
        }
        self.config = node.host.directory / f"bgp-agent-{next(_serial)}.conf"
        #: Once it has rules, they are in this second file.
        self.rules = self.config.with_suffix(".toml")
        self.config.write_text(
            "[DEFAULT]\n"
            + "".join(f"{key} = {value}\n" for key, value in (defaults | options).items())
            + f"[ovn]\novn_nb_connection = {node.central.nb.remote}\n"
            + f"ovn_sb_connection = {node.central.sb.remote}\n"
        )

    def configure(self, **options: object) -> None:
        """Change options of `[DEFAULT]` in its file. None removes one."""
        text = self.config.read_text()
        for key, value in options.items():
            line = "" if value is None else f"{key} = {value}\n"
            text = re.sub(rf"(?m)^{key} = .*\n", "", text).replace("[ovn]", f"{line}[ovn]")
        self.config.write_text(text)

    def set_rules(self, text: str) -> None:
        """Write its rules. A daemon reads them only if it was started with some text."""
        self.rules.write_text(text)

    def reload(self, **options: object) -> None:
        self.configure(**options)
        known = len(self.log())

        def reloaded() -> bool:
            """It may refuse while it is between two servers."""
            if "reloaded the configuration" in self.log()[known:]:
                return True
            self.signal(SIGHUP)
            return False

        until(f"{self.node.name} to reload", reloaded, pause=None if NATIVE else 1)

    def signal(self, number: int) -> None:
        self.node.host.send(self.daemon, number)

    def arguments(self, *arguments: str) -> list[str]:
        files = [self.config, *[self.rules] * self.rules.exists()]
        flags = (word for path in files for word in ("--config-file", str(path)))
        return ["ovn-reconciler", *arguments, *flags]

    def command(self, *arguments: str, check: bool = True) -> subprocess.CompletedProcess[str]:
        return self.node.host.run(*self.arguments(*arguments), check=check)

    def start(self) -> None:
        self.node.host.spawn(self.daemon, *self.arguments("run"))

    def stop(self, number: int = SIGTERM) -> int:
        return self.node.host.stop(self.daemon, number)

    def running(self) -> bool:
        return self.node.host.running(self.daemon)

    def log(self) -> str:
        return self.node.host.log(self.daemon).read_text(errors="replace")

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self.running():
            self.stop(SIGKILL)


class Peer(Agent):
    """ovn-bgp-agent 7.0.0."""

    daemon = "ovn-bgp-agent"

    def start(self) -> None:
        # It logs the end of a sync only as the release of a lock.
        locks = self.config.with_name("log-locks.conf")
        locks.write_text("[DEFAULT]\ndefault_log_levels = oslo_concurrency.lockutils=DEBUG\n")
        # It needs one of the two files, and Debian 12 has only the one that a host's /etc hides.
        if not Path("/usr/share/iproute2/rt_tables").exists():
            self.node.host.path("/etc/iproute2/rt_tables").touch()
        self.node.host.log(self.daemon).write_text("")
        self.node.host.spawn(
            self.daemon, PEER, f"--config-file={self.config}", f"--config-file={locks}"
        )

    def wait_for_syncs(self, count: int, method: str = "sync") -> None:
        """Wait until its driver's `sync`, or `frr_sync`, has ended `count` times."""
        end = re.compile(rf'"released" by .*Driver\.{method}"')

        def synced() -> bool:
            if not self.running():
                raise RuntimeError(f"ovn-bgp-agent ended\n{self.log()}")
            return len(end.findall(self.log())) >= count

        until(f"{method} {count} of ovn-bgp-agent", synced, timeout=400)
