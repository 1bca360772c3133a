"""Follows a host's devices, addresses, routes and rules, as the kernel reports their changes."""

import contextlib
import fcntl
import os
import socket
import struct
from collections.abc import Iterator
from typing import NamedTuple

from rig.host import Host
from rig.recorder import SO_RCVBUFFORCE, netlink_write

#: The netlink multicast groups of each kind, for IPv4 and IPv6.
GROUPS = {"address": (5, 9), "route": (7, 11), "rule": (8, 19)}
LINK_GROUP, IFF_UP = 1, 1


class Event(NamedTuple):
    kind: str
    #: A link has its name here.
    prefix: str
    #: A link counts as added while it is up.
    added: bool
    #: Only a route or a rule has a table.
    table: int


def subscribe(host: Host, *groups: int) -> socket.socket:
    kind = socket.SOCK_RAW | socket.SOCK_NONBLOCK
    listener = host.call(lambda: socket.socket(socket.AF_NETLINK, kind, socket.NETLINK_ROUTE))
    listener.setsockopt(socket.SOL_SOCKET, SO_RCVBUFFORCE, 64 << 20)
    listener.bind((0, sum(1 << group - 1 for group in groups)))
    return listener


def tripwire(host: Host, group: int, daemon: str, number: int) -> socket.socket:
    """Have the kernel signal a daemon from inside each write that it reports to this group."""
    listener = subscribe(host, group)
    fcntl.fcntl(listener, fcntl.F_SETOWN, host.pid(daemon))
    fcntl.fcntl(listener, fcntl.F_SETSIG, number)
    fcntl.fcntl(listener, fcntl.F_SETFL, os.O_ASYNC)
    return listener


class KernelMonitor:
    """Routes of the `ignored` protocols are left out. An overrun is an error, never a gap."""

    def __init__(self, host: Host, ignored: set[str]) -> None:
        groups = (group for pair in GROUPS.values() for group in pair)
        self._socket = subscribe(host, LINK_GROUP, *groups)
        self._ignored = ignored

    def events(self) -> Iterator[Event]:
        """Yield each change since the last call."""
        with contextlib.suppress(BlockingIOError):
            while message := self._socket.recv(1 << 16):
                length, number = struct.unpack_from("IH", message)
                if event := netlink_write(number, message[16:length], {}, self._ignored):
                    is_down = event.kind == "link" and not message[24] & IFF_UP
                    added = event.detail == "add" and not is_down
                    yield Event(event.kind, event.subject, added, message[20])
