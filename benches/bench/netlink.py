"""Stopwatches that stop on the kernel's notification about an address, or about a route to it."""

import socket
import struct
import time
from collections.abc import Callable, Iterable

from rig.recorder import SO_RCVBUFFORCE

RTM_NEWADDR, RTM_DELADDR = 20, 21
MAIN_TABLE = 254


class Failed(Exception):
    """The program did not do its job."""


class TooSlow(Failed):
    """The program was still making progress when its time was up."""


def packed(address: str) -> bytes:
    return socket.inet_pton(socket.AF_INET6 if ":" in address else socket.AF_INET, address)


class Stopwatch:
    GROUPS = 0x110
    # The kind in nlmsghdr, and the family and the device in ifaddrmsg. IFA_ADDRESS comes next.
    NOTIFICATION = struct.Struct("4xH10xB3xI4x")

    def __init__(self, device: str, timeout: float) -> None:
        self.index = socket.if_nametoindex(device)
        self.timeout = timeout
        self.socket = socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, socket.NETLINK_ROUTE)
        self.socket.setsockopt(socket.SOL_SOCKET, SO_RCVBUFFORCE, 1 << 28)
        self.socket.bind((0, self.GROUPS))
        self.socket.settimeout(1)
        self.check_alive: Callable[[], None] = lambda: None

    def notification(self, kind: int, address: str) -> tuple[object, ...]:
        return kind, self.index, packed(address)

    def receive(self) -> tuple[object, ...]:
        message, start = self.socket.recv(256), self.NOTIFICATION.size
        kind, family, place = self.NOTIFICATION.unpack_from(message)
        return kind, place, message[start : start + (4 if family == socket.AF_INET else 16)]

    def time(self, action: Callable[[], object], kind: int, addresses: Iterable[str]) -> float:
        """Return the seconds from the action's start until the last address comes or goes."""
        awaited = {self.notification(kind, address) for address in addresses}
        start = now = progress = time.perf_counter()
        action()
        while awaited:
            if now - start > self.timeout:
                failure = TooSlow if now - progress < self.timeout / 2 else Failed
                raise failure(f"{len(awaited)} addresses were not done in {self.timeout:g} s")
            try:
                if (message := self.receive()) in awaited:
                    awaited.remove(message)
                    progress = now
            except TimeoutError:
                self.check_alive()
            now = time.perf_counter()
        return now - start


class RouteStopwatch(Stopwatch):
    """Times the routes of the main table."""

    GROUPS = 0x440
    # The kind in nlmsghdr, and the family and the table in rtmsg. RTA_DST follows RTA_TABLE.
    NOTIFICATION = struct.Struct("4xH10xB3xB7x8x4x")

    def notification(self, kind: int, address: str) -> tuple[object, ...]:
        # The kinds for routes come four after those for addresses.
        return kind + 4, MAIN_TABLE, packed(address)
