"""Records every write to a node, even one that changes nothing, and BGP updates at the leaf."""

import contextlib
import os
import re
import socket
import struct
from collections.abc import Iterator
from pathlib import Path

from .frr import DAEMONS, Frr
from .host import libc
from .leaf import Leaf
from .node import Node
from .state import DERIVED_PROTOCOLS, Item, proxy_sysctls

ETH_P_ALL, SO_RCVBUFFORCE, SOL_PACKET, PACKET_STATISTICS = 3, 33, 263, 6
NLM_F_REQUEST, IN_MODIFY, IN_MOVED_TO = 1, 0x2, 0x80
# The first rtnetlink message type of each kind, and the size of its fixed header.
KINDS = {
    16: ("link", 16),
    20: ("address", 8),
    24: ("route", 12),
    28: ("neighbour", 12),
    32: ("rule", 12),
}
VERBS = {0: "add", 1: "delete", 3: "set"}
# ovn-controller speaks OpenFlow 1.5, to br-int.
FLOW_MOD = re.compile(r"(?:OFPT|NXT)_FLOW_MOD (?!\(OF1\.5\)).*?: (.*)")
FRR_COMMAND = re.compile(r"vty\[\d+\]@\S*?\(config[^)]*\)# *(.*)")
BGP_UPDATE = re.compile(r"rcvd (?:UPDATE about )?(\S+/\d+) IPv[46] unicast(.*)")


class _Tail:
    """Reads the text that a file gains from now on."""

    def __init__(self, path: Path) -> None:
        self._path, self._start = path, path.stat().st_size

    def read(self) -> str:
        return self._path.read_bytes()[self._start :].decode(errors="replace")


@contextlib.contextmanager
def writes(node: Node) -> Iterator[list[Item]]:
    """Yield a list that holds the writes of the block once it has ended.

    A kernel write is `KIND SUBJECT VERB`, with the subject as in `state`. The others are
    `flow - FLOW_MOD`, `frr DAEMON COMMAND`, `sysctl PATH set` and `table - set`.
    """
    found: list[Item] = []
    host = node.host
    switch_log = _Tail(host.log("ovs-vswitchd"))
    frr_logs = {daemon: _Tail(host.log(daemon)) for daemon in DAEMONS}
    node.switch.control("vlog/disable-rate-limit", "vconn")
    node.switch.control("vlog/set", "vconn:console:dbg")
    files, watches = host.call(_watch_files)
    # By the end, a device that was deleted has no name.
    devices = dict(host.call(socket.if_nameindex))
    with host.call(_tap_netlink) as tap:
        try:
            yield found
            found += _netlink_writes(tap, devices | dict(host.call(socket.if_nameindex)))
            found += _file_writes(files, watches)
        finally:
            os.close(files)
            node.switch.control("vlog/set", "vconn:console:info")
    found += [Item("flow", "-", text) for text in FLOW_MOD.findall(switch_log.read())]
    for daemon, log in frr_logs.items():
        found += [Item("frr", daemon, text) for text in FRR_COMMAND.findall(log.read())]


@contextlib.contextmanager
def updates(leaf: Leaf) -> Iterator[list[tuple[str, str]]]:
    """Yield a list that holds `("announce" | "withdraw", prefix)` once the block has ended."""
    found: list[tuple[str, str]] = []
    log = _Tail(leaf.host.log("bgpd"))
    before = _sessions(leaf.frr)
    yield found
    # A session that drops takes its routes with it, without any update.
    if (after := _sessions(leaf.frr)) != before:
        raise AssertionError(f"BGP sessions changed from {before} to {after}")
    for prefix, rest in BGP_UPDATE.findall(log.read()):
        found.append(("withdraw" if "withdrawn" in rest else "announce", prefix))


@contextlib.contextmanager
def withdrawals(frr: Frr) -> Iterator[list[str]]:
    """Yield a list that holds each prefix that was withdrawn from this FRR, by unicast or EVPN."""
    found: list[str] = []
    frr.configure("debug bgp updates in")
    log, before = _Tail(frr.host.log("bgpd")), _sessions(frr)
    yield found
    if (after := _sessions(frr)) != before:
        raise AssertionError(f"BGP sessions changed from {before} to {after}")
    for line in re.findall(r"rcvd UPDATE about (.*) -- withdrawn", log.read()):
        evpn = re.search(r"\[5\]:\[\d+\]:\[(\d+)\]:\[(.*?)\]", line)
        found.append(f"{evpn[2]}/{evpn[1]}" if evpn else line.split()[0])


def _sessions(frr: Frr) -> set[tuple[str, int]]:
    return {(peer, row["portForeign"]) for peer, row in frr.show("bgp neighbors").items()}


def _tap_netlink() -> socket.socket:
    """Open a socket on the node's nlmon device, which carries a copy of each netlink message."""
    tap = socket.socket(socket.AF_PACKET, socket.SOCK_RAW | socket.SOCK_NONBLOCK)
    tap.setsockopt(socket.SOL_SOCKET, SO_RCVBUFFORCE, 256 << 20)
    tap.bind(("nlmon", ETH_P_ALL))
    return tap


def _netlink_writes(tap: socket.socket, devices: dict[int, str]) -> Iterator[Item]:
    if struct.unpack("II", tap.getsockopt(SOL_PACKET, PACKET_STATISTICS, 8))[1]:
        raise RuntimeError("the netlink recording overflowed")
    with contextlib.suppress(BlockingIOError):
        while True:
            packet, (_, family, *_) = tap.recvfrom(1 << 16)
            while family == socket.NETLINK_ROUTE and len(packet) >= 16:
                length, number, flags = struct.unpack_from("IHH", packet)
                if not flags & NLM_F_REQUEST:
                    break
                if write := netlink_write(number, packet[16:length], devices):
                    yield write
                packet = packet[max(16, (length + 3) & ~3) :]


def netlink_write(
    number: int, body: bytes, devices: dict[int, str], ignored: set[str] = DERIVED_PROTOCOLS
) -> Item | None:
    """Decode a request or a notification. Routes of the `ignored` protocols give None."""
    if number & ~3 not in KINDS or number & 3 not in VERBS:
        return None
    (kind, header), verb = KINDS[number & ~3], VERBS[number & 3]
    if kind == "route" and str(body[5]) in ignored:
        return None
    attributes, rest = {}, body[header:]
    while len(rest) >= 4:
        length, attribute = struct.unpack_from("HH", rest)
        attributes[attribute] = rest[4:length]
        rest = rest[max(4, (length + 3) & ~3) :]
    if kind == "link":
        [index] = struct.unpack_from("i", body, 4)
        name = attributes.get(3, b"").rstrip(b"\0").decode()
        # A request that names no device can only ask whether writing is permitted.
        if not (name or index):
            return None
        return Item(kind, name or devices.get(index, f"#{index}"), verb)
    packed = attributes.get(1) or bytes(16 if body[0] == socket.AF_INET6 else 4)
    if kind == "address":
        packed = attributes.get(2, packed)
    address = socket.inet_ntop(socket.AF_INET6 if len(packed) == 16 else socket.AF_INET, packed)
    return Item(kind, address if kind == "neighbour" else f"{address}/{body[1]}", verb)


def _watch_files() -> tuple[int, dict[int, Item]]:
    watched = {Path("/proc/sys", key): Item("sysctl", key, "set") for key in proxy_sysctls()}
    watched[Path("/etc/iproute2")] = Item("table", "-", "set")
    files = libc("inotify_init1", os.O_NONBLOCK | os.O_CLOEXEC)
    return files, {
        libc("inotify_add_watch", files, bytes(path), IN_MODIFY | IN_MOVED_TO): item
        for path, item in watched.items()
    }


def _file_writes(files: int, watches: dict[int, Item]) -> Iterator[Item]:
    with contextlib.suppress(BlockingIOError):
        events = os.read(files, 1 << 20)
        while events:
            watch, mask, _, length = struct.unpack_from("iIII", events)
            if mask & (IN_MODIFY | IN_MOVED_TO):
                yield watches[watch]
            events = events[16 + length :]
