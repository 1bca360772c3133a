"""A chassis: Open vSwitch, ovn-controller and FRR, cabled to the leaf."""

import json
from pathlib import Path

from . import NATIVE
from .central import Central
from .frr import Frr
from .host import Host
from .leaf import NODE_AS, Leaf
from .ovsdb import Ref, Row, decode, request
from .switch import Switch
from .wait import until


class Node:
    """Chassis NAME, with the host name NAME.example.org. `frr` is added to its frr.conf."""

    def __init__(
        self,
        host: Host,
        number: int,
        central: Central,
        leaf: Leaf | None,
        mappings: str,
        frr: str,
    ) -> None:
        self.host, self.central = host, central
        self.name, self.hostname = host.name, f"{host.name}.example.org"
        #: Its router id and tunnel endpoint.
        self.loopback = f"198.19.255.{number}"
        host.forward()
        host.path("/run/ovn").mkdir()
        host.ip(
            "link set lo up",
            f"address add {self.loopback} dev lo",
            *([] if NATIVE else ["link add nlmon up type nlmon"]),
        )
        peering = leaf.connect(host, number, self.loopback) if leaf else ""
        self.switch = Switch(
            host,
            {
                "system-id": self.name,
                "hostname": self.hostname,
                "ovn-bridge-mappings": mappings,
                "ovn-remote": central.sb.remote,
                "ovn-nb-remote": central.nb.remote,
                "ovn-encap-type": "geneve",
                "ovn-encap-ip": self.loopback,
                "ovn-cms-options": "enable-chassis-as-gw",
            },
        )
        self.switch.add_bridge("br-int", f"02:00:00:00:{number:02x}:ff", fail_mode="secure")
        bridges = dict.fromkeys(item.split(":")[1] for item in mappings.split(",") if item)
        for index, bridge in enumerate(bridges, 1):
            self.switch.add_bridge(bridge, f"02:00:00:00:{number:02x}:{index:02x}")
        self.frr = Frr(
            host,
            f"router bgp {NODE_AS}\n bgp router-id {self.loopback}\n no bgp ebgp-requires-policy\n"
            f" no bgp default ipv4-unicast\n coalesce-time 0\n{peering}exit\n{frr}",
        )

    def start_controller(self) -> None:
        self.host.spawn("ovn-controller", "ovn-controller", "-vsyslog:off")
        until(f"chassis {self.name} to register", self.chassis)

    def stop_controller(self, *, unregister: bool) -> None:
        """Stop as for maintenance, which gives up its ports, or as for an upgrade."""
        if unregister:
            self.control_controller("exit")
            until("ovn-controller to end", lambda: not self.host.running("ovn-controller"))
        self.host.stop("ovn-controller")
        for stale in self.host.path("/run/ovn").glob("ovn-controller.*.ctl"):
            stale.unlink()

    def control_controller(self, command: str, *arguments: str) -> str:
        """Send ovn-controller a command of `ovn-appctl`."""
        [control] = self.host.path("/run/ovn").glob("ovn-controller.*.ctl")
        return str(request(control, command, *arguments))

    def chassis(self) -> Ref | None:
        found: Ref | None = self.central.sb.get("Chassis", "_uuid", name=self.name)
        return found

    def holds(self, port: str) -> bool:
        """Return true if a logical port is bound here, and up."""
        rows = self.central.sb.select("Port_Binding", "chassis", "up", logical_port=port)
        return rows == [{"chassis": self.chassis(), "up": True}]

    def copy_patch_ports(self, ovs_db: Path) -> None:
        """Stand in for ovn-controller: make the patch ports that a saved OVS database has."""
        query: list[Row] = [
            {"op": "select", "table": t, "where": []} for t in ("Bridge", "Port", "Interface")
        ]
        reply = self.host.run(
            "ovsdb-tool", "query", str(ovs_db), json.dumps(["Open_vSwitch", *query])
        )
        bridges, ports, interfaces = (result["rows"] for result in json.loads(reply.stdout))
        for interface in interfaces:
            if interface["type"] == "patch":
                [port] = [row for row in ports if row["name"] == interface["name"]]
                [bridge] = [row for row in bridges if port["_uuid"] in row["ports"][1]]
                self.switch.add_port(
                    bridge["name"],
                    port["name"],
                    {"external_ids": decode(port["external_ids"])},
                    type="patch",
                    options=decode(interface["options"]),
                    ofport_request=interface["ofport"],
                )
