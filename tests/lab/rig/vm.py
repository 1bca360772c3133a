"""A VM: a network namespace whose one interface is plugged into a node's br-int."""

import socket
import struct

from .cloud import Port
from .host import Host
from .node import Node


class Vm:
    """Starts paused, as the destination of a live migration does."""

    def __init__(self, host: Host, port: Port, node: Node) -> None:
        self.host, self.port, self.node = host, port, node
        self.tap = f"tap{port.id[:11]}"
        node.host.ip(
            f"link add {self.tap} up type veth peer name eth0 address {port.mac} netns {host.netns}"
        )
        self.plug()

    def plug(self) -> None:
        self.node.switch.add_port("br-int", self.tap, external_ids={"iface-id": self.port.id})

    def unplug(self) -> None:
        self.node.switch.delete_port(self.tap)

    def resume(self) -> None:
        lines = ["link set eth0 up", *(f"address add {cidr} dev eth0" for cidr in self.port.cidrs)]
        for gateway in self.port.network.gateways:
            if ":" not in gateway:
                lines.append(f"route add default via {gateway}")
            elif any(":" in ip for ip in self.port.ips):
                # A router advertisement would teach it these.
                mac = self.port.network.router_mac
                lines.append(f"neighbour add fe80::1 lladdr {mac} dev eth0")
                lines.append("route add default via fe80::1 dev eth0")
        self.host.ip(*lines)

    def announce(self, address: str) -> None:
        """Send a gratuitous ARP, as a VRRP router does when it takes an address."""
        mac, ip = bytes.fromhex(self.port.mac.replace(":", "")), socket.inet_aton(address)
        header = struct.pack("!HHHBBH", 0x0806, 1, 0x0800, 6, 4, 1)
        with self.host.call(lambda: socket.socket(socket.AF_PACKET, socket.SOCK_RAW)) as wire:
            self.host.call(lambda: wire.bind(("eth0", 0)))
            wire.send(b"\xff" * 6 + mac + header + mac + ip + bytes(6) + ip)

    def destroy(self) -> None:
        self.unplug()
        self.node.host.ip(f"link del {self.tap}")


class Subport(Vm):
    """A VLAN device on a VM's interface. A namespace of its own gives it its own routes."""

    def __init__(self, host: Host, port: Port, parent: Vm, tag: int) -> None:
        self.host, self.port, self.node = host, port, parent.node
        device = f"eth0.{tag}"
        parent.host.ip(
            f"link add {device} link eth0 address {port.mac} type vlan id {tag}",
            f"link set {device} netns {host.netns} name eth0",
        )


class Machine(Vm):
    """A bare-metal server: it is on a VLAN of a node's provider bridge, outside br-int."""

    def __init__(self, host: Host, port: Port, node: Node, tag: int) -> None:
        self.tag = tag
        super().__init__(host, port, node)

    def plug(self) -> None:
        self.node.switch.add_port("br-ex", self.tap, {"tag": self.tag})
