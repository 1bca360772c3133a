"""A stand-in for a VM: a kernel network stack of its own, wired to a chassis's port."""

import contextlib
import fcntl
import ipaddress
import os
import socket
import struct

from rig.host import Namespace, connect
from rig.relay import background

TUNSETIFF = 0x400454CA
IFF_TAP_NO_PI = 0x1002
SERVICE_PORT = 8080


class Machine:
    """Answers TCP and UDP on SERVICE_PORT with its name, and can ask others."""

    def __init__(self, name, port, wire_path):
        self.name, self.port, self.servers = name, port, []
        self.namespace = Namespace()
        self.tap = self.namespace.call(self._boot)
        self.wire = connect(wire_path, timeout=None)
        background(self._send_frames)
        background(self._receive_frames)
        self.start()

    def _boot(self):
        tap = os.open("/dev/net/tun", os.O_RDWR)
        fcntl.ioctl(tap, TUNSETIFF, struct.pack("16sH22x", b"eth0", IFF_TAP_NO_PI))
        lines = [f"link set eth0 address {self.port['mac_address']} mtu 1400 up"]
        for entry in self.port["fixed_ips"]:
            ip = entry["ip_address"]
            address = ipaddress.ip_interface(f"{ip}/{64 if ':' in ip else 24}")
            lines.append(f"address add {address} dev eth0 {'nodad' * (':' in ip)}")
            lines.append(f"route add default via {address.network[1]}")
        # A probe that overtakes OVN's flows teaches us a wrong MAC for its source. Forget soon.
        for table in ("arp_cache", "ndisc_cache"):
            lines.append(
                f"ntable change name {table} dev eth0 base_reachable 2000 delay_probe 1000"
            )
        self.namespace.ip(*lines)
        return tap

    # Open vSwitch's dummy ports carry each frame behind a two-byte length.
    def _send_frames(self):
        while frame := os.read(self.tap, 2048):
            self.wire.sendall(struct.pack("!H", len(frame)) + frame)

    def _receive_frames(self):
        stream = self.wire.makefile("rb")
        while header := stream.read(2):
            os.write(self.tap, stream.read(int.from_bytes(header, "big")))

    def _socket(self, family, kind):
        return self.namespace.call(lambda: socket.socket(family, kind))

    def start(self):
        if self.servers:
            return
        tcp = self._socket(socket.AF_INET6, socket.SOCK_STREAM)
        udp = self._socket(socket.AF_INET6, socket.SOCK_DGRAM)
        self.servers = [tcp, udp]
        for server in self.servers:
            server.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            server.bind(("::", SERVICE_PORT))
        tcp.listen()
        background(self._answer_tcp, tcp)
        background(self._answer_udp, udp)

    def stop(self):
        """Close the service. The kernel then refuses, as after a crash."""
        for server in self.servers:
            with contextlib.suppress(OSError):
                server.shutdown(socket.SHUT_RDWR)
            server.close()
        self.servers = []

    def _answer_tcp(self, server):
        while True:
            peer, _ = server.accept()
            with peer, contextlib.suppress(OSError):
                peer.sendall(self.name.encode())

    def _answer_udp(self, server):
        while peer := server.recvfrom(100)[1]:
            server.sendto(self.name.encode(), peer)

    def ask(self, protocol, address, port):
        """Who answers one new flow, or None."""
        family = socket.AF_INET6 if ":" in address else socket.AF_INET
        kind = socket.SOCK_STREAM if protocol == "TCP" else socket.SOCK_DGRAM
        with self._socket(family, kind) as client:
            client.settimeout(5)
            try:
                client.connect((address, port))
                if protocol == "UDP":
                    client.send(b"who")
                return client.recv(100).decode()
            except OSError:
                return None
