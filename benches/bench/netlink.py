"""Stopwatches that stop on the kernel's notification about an address, or about a route to it."""

import socket
import struct
import time
from collections.abc import Callable, Iterable

from rig.recorder import SO_RCVBUFFORCE

RTM_NEWADDR, RTM_DELADDR = 20, 21


class Failed(Exception):
    """The program did not do its job."""


class Stopwatch:
    GROUP = 0x10
    # nlmsghdr, ifaddrmsg, and the first attribute, which is IFA_ADDRESS.
    NOTIFICATION = struct.Struct("4xH10x4xI4x4s")

    def __init__(self, device: str, timeout: float) -> None:
        self.index = socket.if_nametoindex(device)
        self.timeout = timeout
        self.socket = socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, socket.NETLINK_ROUTE)
        self.socket.setsockopt(socket.SOL_SOCKET, SO_RCVBUFFORCE, 1 << 28)
        self.socket.bind((0, self.GROUP))
        self.socket.settimeout(1)
        self.check_alive: Callable[[], None] = lambda: None

    def notification(self, kind: int, address: str) -> tuple[object, ...]:
        return kind, self.index, socket.inet_aton(address)

    def time(self, action: Callable[[], object], kind: int, addresses: Iterable[str]) -> float:
        """Return the seconds from the action's start until the last address comes or goes."""
        awaited = {self.notification(kind, address) for address in addresses}
        start = now = time.perf_counter()
        action()
        while awaited:
            if now - start > self.timeout:
                raise Failed(f"{len(awaited)} addresses were not done in {self.timeout:g} s")
            try:
                awaited.discard(self.NOTIFICATION.unpack_from(self.socket.recv(256)))
            except TimeoutError:
                self.check_alive()
            now = time.perf_counter()
        return now - start


class RouteStopwatch(Stopwatch):
    GROUP = 0x40
    # nlmsghdr, rtmsg, RTA_TABLE and RTA_DST.
    NOTIFICATION = struct.Struct("4xH10x12x8x4x4s")

    def notification(self, kind: int, address: str) -> tuple[object, ...]:
        # The kinds for routes come four after those for addresses.
        return kind + 4, socket.inet_aton(address)
