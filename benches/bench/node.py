"""One node with real servers, and the checks of what a program has left on it."""

import json
import os
from collections.abc import Sequence
from pathlib import Path

from rig.frr import Frr
from rig.host import Host, hide_scratch_directories
from rig.leaf import NODE_AS
from rig.ovsdb import Connection, Database
from rig.switch import Switch

from .cloud import CHASSIS, PORTS, Cloud, host_name
from .netlink import Failed

NIC = "bgp-nic"
TABLE = 200
ANNOUNCING_METRIC = 16777216
LINK_LOCAL = "169.254.", "fe80:"
HOSTS = Path("/dev/shm")
OVN_SOCKET = HOSTS / "ovn.sock"
TCP_PORT = 6641


class Node:
    """Serves the driver's database itself. The trial's end takes all of its daemons down."""

    def __init__(self, cloud: Cloud, driver: str) -> None:
        if os.getpid() != 1:
            raise RuntimeError("a trial needs namespaces of its own: start it through benches/run")
        hide_scratch_directories()
        self.host = host = Host(CHASSIS, HOSTS)
        host.path("/etc/iproute2/rt_tables").write_text(f"{TABLE} br-ex\n")
        # These stand in for a VRF and a dummy device, whose kernel modules a host may lack.
        host.ip(
            "link set lo up",
            "link add bgp-vrf up type bridge",
            f"link add {NIC} up master bgp-vrf type veth peer name bgp-peer",
            "link set bgp-peer up",
        )
        self.ovn = Database(host, PORTS[driver][0], cloud.folder / f"{driver}.db", OVN_SOCKET)
        self.ovn.control("ovsdb-server/add-remote", f"ptcp:{TCP_PORT}:127.0.0.1")
        self.switch = Switch(
            host,
            {
                "system-id": CHASSIS,
                "hostname": host_name(CHASSIS),
                "ovn-bridge-mappings": "physnet1:br-ex",
                "ovn-remote": self.ovn.remote,
                "ovn-nb-remote": self.ovn.remote,
            },
        )
        self._add_bridges(cloud.localnet)
        config = f"router bgp {NODE_AS}\n bgp router-id 198.19.0.1\nexit\n"
        self.frr = Frr(host, config, log_commands=False)

    def _add_bridges(self, localnet: str) -> None:
        """Add both bridges, and the patch ports that ovn-controller would put between them."""
        self.switch.add_bridge("br-int", "02:00:00:00:00:ff", fail_mode="secure")
        self.switch.add_bridge("br-ex", "02:00:00:00:00:01")
        outer, inner = f"patch-{localnet}-to-br-int", f"patch-br-int-to-{localnet}"
        port = {"external_ids": {"ovn-localnet-port": localnet}}
        for bridge, name, peer in ("br-ex", outer, inner), ("br-int", inner, outer):
            self.switch.add_port(bridge, name, port, type="patch", options={"peer": peer})
        self.host.ip("link set br-ex up")

    def check_wiring(
        self,
        expected: list[str],
        steering: str = "address",
        stale_routes: Sequence[str] = (),
        routes: list[str] | None = None,
    ) -> None:
        """Fail unless exactly these addresses are announced, each with its rule and its route.

        `routes` has the destinations in the bridge's table, if those are not the addresses.
        """
        found: dict[str, list[str]] = {"announcements": [], "rules": [], "routes": []}
        for family in "-4", "-6":
            lines = self.host.ip(f"address show {NIC}", options=(family, "-oneline")).splitlines()
            addresses = (line.split()[3].partition("/")[0] for line in lines)
            found["announcements"] += (it for it in addresses if not it.startswith(LINK_LOCAL))
            commands = (
                f"route show dev {NIC} proto boot",
                f"rule show table {TABLE}",
                f"route show table {TABLE}",
            )
            shown = self.host.ip(*commands, options=(family, "-json")).splitlines()
            for destinations, objects in zip(found.values(), map(json.loads, shown), strict=True):
                destinations.extend(it.get("dst", "all") for it in objects)
        ignored = {"default", *stale_routes}
        found["routes"] = [to for to in found["routes"] if to not in ignored]
        wired = expected if routes is None else routes
        wanted = {"announcements": expected, "routes": wired}
        wanted["rules"] = ["all", "all"] if steering == "table" else wired
        for kind, have in found.items():
            if sorted(have) != sorted(wanted[kind]):
                wrong = sorted(set(have) ^ set(wanted[kind]))[:3]
                raise Failed(f"it left {len(have)} {kind}, not {len(wanted[kind])}; wrong: {wrong}")

    def uses_routes(self) -> bool:
        """Return true if no announced address is on the device."""
        lines = self.host.ip(f"address show {NIC}", options=("-oneline",)).splitlines()
        return all(line.split()[3].startswith(LINK_LOCAL) for line in lines)

    def has_bridge_flows(self) -> bool:
        flows = self.switch.flows("br-ex")
        return sum(flow.startswith("cookie=0x3e7,priority=900,") for flow in flows) == 2

    def imports_vrf(self) -> bool:
        return self.frr.command("show running-config").count("import vrf bgp-vrf") == 2


class Writer(Connection):
    """Updates rows of the node's OVN database."""

    def __init__(self) -> None:
        super().__init__(OVN_SOCKET, timeout=None)

    def confirm(self) -> None:
        """Wait for the last transaction, in which each operation must have changed one row."""
        results = self.receive()
        if not results or any(result != {"count": 1} for result in results):
            raise RuntimeError(f"a transaction failed: {str(results)[:500]}")
