"""FRR on one host."""

import itertools
import json
import shutil
import signal
import socket
from pathlib import Path
from typing import Any

from .host import Host, connect

PROGRAMS = Path("/usr/lib/frr")
# Since FRR 9, zebra takes its configuration through mgmtd.
DAEMONS = [name for name in ("mgmtd", "zebra", "bgpd") if (PROGRAMS / name).exists()]
#: FRR's JSON has these names for a path's attributes, besides its next hops. `metric` is the MED.
ATTRIBUTES = (
    *("origin", "metric", "aspath", "locPrf", "atomicAggregate"),
    *("community", "largeCommunity", "extendedCommunity"),
)


class Frr:
    """Starts as the FRR service does: the daemons first, then `vtysh -b` loads frr.conf."""

    def __init__(self, host: Host, config: str, *, log_commands: bool = True) -> None:
        self.host = host
        self._options = ["--vty_port=0", "--log=stdout", *["--command-log-always"] * log_commands]
        self._observer: socket.socket | None = None
        host.path("/run/frr").mkdir()
        shutil.chown(host.path("/run/frr"), "frr", "frr")
        host.path("/etc/frr/vtysh.conf").write_text("service integrated-vtysh-config\n")
        host.path("/etc/frr/frr.conf").write_text(config)
        self.start()

    def start(self) -> None:
        """Start the daemons that are not running."""
        if self._observer and not self.host.running(DAEMONS[0]):
            self._observer.close()
            self._observer = None
        for daemon in itertools.filterfalse(self.host.running, DAEMONS):
            # FRR's own packages give zebra this netlink buffer.
            buffer = ["--nl-bufsize=90000000"] * (daemon == "zebra")
            self.host.spawn(daemon, str(PROGRAMS / daemon), *self._options, *buffer)
            self.host.wait_for_socket(daemon, self._socket(daemon))
        # Since FRR 9, vtysh would fork once for every daemon that FRR has, running or not.
        self.host.run("vtysh", "-b", *["--no-fork"] * ("mgmtd" in DAEMONS))

    def stop(self) -> None:
        for daemon in reversed(DAEMONS):
            self.host.stop(daemon, signal.SIGTERM)

    def _socket(self, daemon: str) -> Path:
        return self.host.path(f"/run/frr/{daemon}.vty")

    def _ask(self, daemon: str, vty: socket.socket, *lines: str) -> str:
        output = b""
        for line in lines:
            vty.sendall(line.encode() + b"\0")
            output = b""
            # A reply ends with three zero bytes and a status.
            while output[-4:-1] != b"\0\0\0":
                if not (chunk := vty.recv(1 << 16)):
                    raise ConnectionError(f"{self.host.name}: {daemon} hung up on: {line}")
                output += chunk
            if output[-1]:
                raise RuntimeError(f"{self.host.name}: {line}: {output[:-4].decode()}")
        return output[:-4].decode()

    def command(self, *lines: str, daemon: str = "bgpd") -> str:
        """Send commands over a daemon's vty socket, and return the output of the last."""
        with connect(self._socket(daemon)) as vty:
            return self._ask(daemon, vty, "enable", *lines)

    def ask_mgmtd(self, *lines: str) -> str:
        """Ask over one lasting session, as a session's end spoils other commits in mgmtd 10.3."""
        if not self._observer:
            self._observer = connect(self._socket(DAEMONS[0]))
            self._ask(DAEMONS[0], self._observer, "enable")
        try:
            return self._ask(DAEMONS[0], self._observer, *lines)
        except RuntimeError:
            # The next caller must not find the session in configuration mode.
            self._ask(DAEMONS[0], self._observer, "end")
            raise

    def zebra_config(self) -> str:
        return self.ask_mgmtd("show running-config")

    def configure(self, *lines: str) -> None:
        self.command("configure terminal", *lines, "end")

    def show(self, what: str, daemon: str = "bgpd") -> Any:
        return json.loads(self.command(f"show {what} json", daemon=daemon))

    def paths(self, vrf: str = "default") -> dict[str, list[dict[str, Any]]]:
        """Return the valid paths of each prefix in a BGP table, for both families."""
        found = {}
        for family in ("ipv4", "ipv6"):
            table = self.show(f"bgp vrf {vrf} {family} unicast").get("routes", {})
            for prefix, paths in table.items():
                if valid := [path for path in paths if path.get("valid")]:
                    found[prefix] = valid
        return found

    def attributes(self) -> dict[str, dict[str, Any]]:
        """Return the path attributes of each prefix in the default table. It must have one path."""
        found = {}
        for prefix in self.paths():
            shown = self.show(f"bgp {'ipv6' if ':' in prefix else 'ipv4'} unicast {prefix}")
            for path in shown.get("paths", []):
                found[prefix] = {key: path[key] for key in ATTRIBUTES if key in path}
                found[prefix]["nexthops"] = [hop["ip"] for hop in path["nexthops"]]
        return found
