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
        self, expected: list[str], steering: str = "address", stale_routes: Sequence[str] = ()
    ) -> None:
        """Fail unless exactly these addresses are announced, each with its rule and its route."""
        lines = self.host.ip(f"address show {NIC}", options=("-4", "-oneline")).splitlines()
        shown = self.host.ip(
            f"rule show table {TABLE}", f"route show table {TABLE}", options=("-4", "-json")
        )
        rules, routes = map(json.loads, shown.splitlines())
        ignored = {"default", *stale_routes}
        found = {
            "addresses": [line.split()[3].removesuffix("/32") for line in lines],
            "rules": [rule.get("dst", "all") for rule in rules],
            "routes": [route["dst"] for route in routes if route["dst"] not in ignored],
        }
        for kind, addresses in found.items():
            wanted = ["all"] if (kind, steering) == ("rules", "table") else expected
            if sorted(addresses) != sorted(wanted):
                wrong = sorted(set(addresses) ^ set(wanted))[:3]
                raise Failed(f"it left {len(addresses)} {kind}, not {len(wanted)}; wrong: {wrong}")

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
