"""Find out with packets on which chassis OVN takes each IPv4 address in.

The chassis's provider bridges are not joined to each other, just as under a routed fabric.
So a packet that is put on one of them arrives only if that chassis can deliver it.
"""

import ipaddress
import socket
import struct
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from cloud_api import NEUTRON, Json, Lab

SENDER = bytes.fromhex("020000000001")
SOURCE = socket.inet_aton("198.18.0.1")
ARP, IPV4, VLAN = b"\x08\x06", b"\x08\x00", b"\x81\x00"
FIRST_SEQUENCE = 1_000_000
LIST_INTERFACES = ("ovs-vsctl", "--bare", "--columns=name", "list", "Interface")


class Wire(NamedTuple):
    """An interface of a chassis, and the VLAN tag of a frame on it."""

    chassis: str
    interface: str
    tag: int | None

    def __str__(self) -> str:
        return f"{self.chassis}:{self.interface}" + (f".{self.tag}" if self.tag else "")


def checksum(data: bytes) -> bytes:
    total = sum(struct.unpack(f"!{len(data) // 2}H", data))
    return struct.pack("!H", -total % 0xFFFF)


def arp_request(address: str, cidr: str) -> bytes:
    asker = ipaddress.ip_network(cidr)[-4].packed
    header = ARP + bytes.fromhex("0001080006040001")
    return header + SENDER + asker + bytes(6) + socket.inet_aton(address)


def syn(address: str, port: int, number: int) -> bytes:
    """The probe's number is in the sequence number, which NAT leaves alone."""
    ends = SOURCE + socket.inet_aton(address)
    tcp = struct.pack("!HHIIBBH", 10000 + number, port, FIRST_SEQUENCE + number, 0, 0x50, 2, 1000)
    tcp += checksum(ends + struct.pack("!HH", socket.IPPROTO_TCP, 20) + tcp) + bytes(2)
    ip = struct.pack("!BBHHHBB", 0x45, 0, 40, 0, 0, 64, socket.IPPROTO_TCP)
    return IPV4 + ip + checksum(ip + ends) + ends + tcp


def mac_of(port: Json) -> bytes:
    return bytes.fromhex(port["mac_address"].replace(":", ""))


class Probe:
    """Sends frames into the provider bridges, and captures what leaves every switch port."""

    def __init__(self, lab: Lab, directory: Path) -> None:
        self.lab = lab
        self.subnets = {subnet["id"]: subnet for subnet in lab.get(f"{NEUTRON}/subnets")}
        self.segments = lab.get(f"{NEUTRON}/segments")
        self.tags = {
            row["name"]: row["tag"] or None for row in lab.rows("nb", "Logical_Switch_Port")
        }
        ports = lab.get(f"{NEUTRON}/ports")
        self.addresses = {
            fixed["ip_address"]: (port, self.subnets[fixed["subnet_id"]])
            for port in ports
            for fixed in port["fixed_ips"]
            if "." in fixed["ip_address"] and port["device_owner"] != "network:distributed"
        }
        fips = lab.get(f"{NEUTRON}/floatingips")
        self.floating = {fip["floating_ip_address"]: fip["router_id"] for fip in fips}
        self.bridges: dict[str, dict[str, str]] = {}
        self.captures: dict[Wire, Path] = {}
        names = {f"tap{port['id'][:11]}": port["name"] for port in ports}
        for row in lab.rows("sb", "Chassis"):
            chassis, mappings = row["name"], row["other_config"]["ovn-bridge-mappings"]
            self.bridges[chassis] = dict(pair.split(":") for pair in mappings.split(","))
            command = ["ovs-vsctl"]
            for name in lab.control("on", chassis, *LIST_INTERFACES).split():
                if name in names or name in self.bridges[chassis].values():
                    file = directory / f"{chassis}-{name}"
                    self.captures[Wire(chassis, names.get(name, name), None)] = file
                    command += ["--", "set", "Interface", name, f"options:tx_pcap={file}"]
            lab.control("on", chassis, *command)

    def wires(self, address: str) -> Iterator[Wire]:
        """List each place where the address's network meets a bridge, tagged as OVN tags it."""
        network = self.addresses[address][1]["network_id"]
        for segment in (s for s in self.segments if s["network_id"] == network):
            for chassis, bridges in self.bridges.items():
                if bridge := bridges.get(segment["physical_network"]):
                    yield Wire(chassis, bridge, self.tags[f"provnet-{segment['id']}"])

    def send(self, frames: list[tuple[Wire, bytes, bytes]]) -> None:
        """Send each (wire, destination MAC, payload) twice: a tunnel can lose its first packet."""
        queues = defaultdict(list)
        for wire, mac, payload in frames:
            tag = VLAN + struct.pack("!H", wire.tag) if wire.tag else b""
            queues[wire.chassis, wire.interface].append((mac + SENDER + tag + payload).hex())
        for _ in range(2):
            for (chassis, bridge), queue in queues.items():
                for start in range(0, len(queue), 40):
                    receive = ("ovs-appctl", "netdev-dummy/receive", bridge)
                    self.lab.control("on", chassis, *receive, *queue[start : start + 40])
            time.sleep(1)

    def captured(self) -> Iterator[tuple[Wire, bytes]]:
        """Every frame so far, without its VLAN header."""
        for wire, file in self.captures.items():
            data = file.read_bytes()[24:]
            while len(data) >= 16:
                end = 16 + struct.unpack_from("I", data, 8)[0]
                frame, data = data[16:end], data[end:]
                if frame[12:14] == VLAN:
                    tag = int.from_bytes(frame[14:16]) & 0xFFF
                    yield wire._replace(tag=tag), frame[:12] + frame[16:]
                else:
                    yield wire, frame

    def arp_answers(self) -> dict[str, dict[Wire, bytes]]:
        """Map each address to the wires on which OVN answers for it, with the MAC that it gives."""
        self.send(
            [
                (wire, b"\xff" * 6, arp_request(address, subnet["cidr"]))
                for address, (_, subnet) in self.addresses.items()
                for wire in self.wires(address)
            ]
        )
        answers: dict[str, dict[Wire, bytes]] = defaultdict(dict)
        for wire, frame in self.captured():
            if frame[:6] == SENDER and frame[12:14] == ARP:
                answers[socket.inet_ntoa(frame[28:32])][wire] = frame[6:12]
        return answers

    def gateways(self, router: str | None) -> Iterator[str]:
        for address, (port, _) in self.addresses.items():
            if port["device_id"] == router and port["device_owner"] == "network:router_gateway":
                yield address

    def ways_in(self, address: str, macs: set[bytes]) -> Iterator[tuple[Wire, bytes, str]]:
        """Name each wire and MAC that a node could send the address's packets to."""
        # A floating IP is tried on each of its router's networks, as a node may pick any.
        for neighbour in (address, *self.gateways(self.floating.get(address))):
            yield from ((wire, mac, f"{wire}") for wire in self.wires(neighbour) for mac in macs)
        for port, subnet in self.addresses.values():
            if subnet == self.addresses[address][1] and "interface" in port["device_owner"]:
                for hop in self.gateways(port["device_id"]):
                    mac = mac_of(self.addresses[hop][0])
                    yield from ((wire, mac, f"{wire} via {hop}") for wire in self.wires(hop))

    def deliveries(self, answers: dict[str, dict[Wire, bytes]]) -> dict[str, set[str]]:
        """Map each address to the ways on which a SYN to port 80 got through, and to its end."""
        ways: list[tuple[str, str]] = []
        frames = []
        for address, (port, _) in self.addresses.items():
            for wire, mac, way in self.ways_in(address, {mac_of(port), *answers[address].values()}):
                frames.append((wire, mac, syn(address, 80, len(ways))))
                ways.append((address, way))
        self.send(frames)
        found = defaultdict(set)
        for wire, frame in self.captured():
            if frame[12:14] == IPV4 and frame[23] == socket.IPPROTO_TCP:
                number = int.from_bytes(frame[38:42]) - FIRST_SEQUENCE
                if number in range(len(ways)):
                    address, way = ways[number]
                    found[address].add(f"SYN on {way} reaches {wire}")
        return found


def record(lab: Lab, target: Path) -> None:
    """Write a line for each thing that happened to each address, or one that says "nothing"."""
    with tempfile.TemporaryDirectory(dir=lab.state / "tmp") as directory:
        probe = Probe(lab, Path(directory))
        answers = probe.arp_answers()
        deliveries = probe.deliveries(answers)
    with target.open("w") as file:
        for address in sorted(probe.addresses, key=socket.inet_aton):
            events = {f"ARP on {wire} is answered" for wire in answers[address]}
            for event in sorted(events | deliveries[address]) or ["nothing"]:
                print(f"{address:<15} {event}", file=file)
