"""Follows the changes of a host's addresses, routes and rules, as the kernel reports them."""

import contextlib
import socket
import struct
from collections.abc import Iterator
from typing import NamedTuple

from rig.host import Host
from rig.recorder import SO_RCVBUFFORCE, netlink_write

#: The netlink multicast groups of each kind, for IPv4 and IPv6.
GROUPS = {"address": (5, 9), "route": (7, 11), "rule": (8, 19)}


class Event(NamedTuple):
    kind: str
    prefix: str
    added: bool
    #: Only a route or a rule has a table.
    table: int


def subscribe(host: Host, *groups: int) -> socket.socket:
    kind = socket.SOCK_RAW | socket.SOCK_NONBLOCK
    listener = host.call(lambda: socket.socket(socket.AF_NETLINK, kind, socket.NETLINK_ROUTE))
    listener.setsockopt(socket.SOL_SOCKET, SO_RCVBUFFORCE, 64 << 20)
    listener.bind((0, sum(1 << group - 1 for group in groups)))
    return listener


class KernelMonitor:
    """Routes of the `ignored` protocols are left out. An overrun is an error, never a gap."""

    def __init__(self, host: Host, ignored: set[str]) -> None:
        self._socket = subscribe(host, *(group for pair in GROUPS.values() for group in pair))
        self._ignored = ignored

    def events(self) -> Iterator[Event]:
        """Yield each change since the last call."""
        with contextlib.suppress(BlockingIOError):
            while message := self._socket.recv(1 << 16):
                length, number = struct.unpack_from("IH", message)
                if event := netlink_write(number, message[16:length], {}, self._ignored):
                    yield Event(event.kind, event.subject, event.detail == "add", message[20])
