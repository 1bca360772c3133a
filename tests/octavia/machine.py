"""A stand-in for a VM: a kernel network stack of its own, wired to a chassis's port."""

import fcntl
import ipaddress
import os
import socket
import struct

from rig.host import Namespace, connect
from rig.relay import background
from rig.traffic import SERVICE_PORT, Flow, Service

TUNSETIFF = 0x400454CA
IFF_TAP_NO_PI = 0x1002


class Machine:
    """Answers TCP and UDP on SERVICE_PORT with its name, and can ask others."""

    def __init__(self, name, port, wire_path):
        self.name, self.port = name, port
        self.addresses = [entry["ip_address"] for entry in port["fixed_ips"]]
        self.namespace = Namespace()
        self.tap = self.namespace.call(self._boot)
        self.wire = connect(wire_path, timeout=None)
        background(self._send_frames)
        background(self._receive_frames)
        self.service = Service(self.namespace, name, port=SERVICE_PORT)
        self.start()

    def _boot(self):
        tap = os.open("/dev/net/tun", os.O_RDWR)
        fcntl.ioctl(tap, TUNSETIFF, struct.pack("16sH22x", b"eth0", IFF_TAP_NO_PI))
        self.namespace.ip(f"link set eth0 address {self.port['mac_address']} mtu 1400 up")
        self.add_addresses(*self.addresses)
        gateways = {on_subnet(ip).network[1] for ip in self.addresses}
        lines = [f"route add default via {ip}" for ip in gateways if str(ip) not in self.addresses]
        # A probe that overtakes OVN's flows teaches us a wrong MAC for its source. Forget soon.
        for table in ("arp_cache", "ndisc_cache"):
            lines.append(
                f"ntable change name {table} dev eth0 base_reachable 2000 delay_probe 1000"
            )
        self.namespace.ip(*lines)
        return tap

    def add_addresses(self, *addresses):
        lines = (f"address add {on_subnet(a)} dev eth0 {'nodad' * (':' in a)}" for a in addresses)
        self.namespace.ip(*lines)

    def take_over(self, address):
        """Add an IPv4 address and send a gratuitous ARP for it, as a VRRP router does."""
        self.add_addresses(address)
        mac = bytes.fromhex(self.port["mac_address"].replace(":", ""))
        header, ip = struct.pack("!HHHBBH", 0x0806, 1, 0x0800, 6, 4, 1), socket.inet_aton(address)
        self._send(b"\xff" * 6 + mac + header + mac + ip + bytes(6) + ip)

    # Open vSwitch's dummy ports carry each frame behind a two-byte length.
    def _send(self, frame):
        self.wire.sendall(struct.pack("!H", len(frame)) + frame)

    def _send_frames(self):
        while frame := os.read(self.tap, 2048):
            self._send(frame)

    def _receive_frames(self):
        stream = self.wire.makefile("rb")
        while header := stream.read(2):
            os.write(self.tap, stream.read(int.from_bytes(header, "big")))

    def start(self):
        self.service.start()

    def stop(self):
        """Close the service. The kernel then refuses, as after a crash."""
        self.service.stop()

    def ask(self, protocol, address, port):
        """Who answers one new flow, or None."""
        with Flow(self.namespace, protocol, address, port) as flow:
            return flow.member


def on_subnet(address):
    return ipaddress.ip_interface(f"{address}/{64 if ':' in address else 24}")
