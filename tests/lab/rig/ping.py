"""ICMP echo from a host, once or continuously."""

import contextlib
import select
import socket
import struct
import threading
from collections.abc import Iterator

from .host import Host
from .wait import until, until_equal

INTERVAL = 0.25


class Ping:
    """One stream of echo requests. `device` binds it to a VRF, and `source` to an address."""

    def __init__(self, host: Host, address: str, device: str = "", source: str = "") -> None:
        self.address = address
        self.sent = 0
        self.answered: set[int] = set()
        self._type, family, protocol = (
            (128, socket.AF_INET6, socket.IPPROTO_ICMPV6)
            if ":" in address
            else (8, socket.AF_INET, socket.IPPROTO_ICMP)
        )
        self._socket = host.call(lambda: socket.socket(family, socket.SOCK_DGRAM, protocol))
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, device.encode())
        self._socket.bind((source, 0))

    def send(self) -> None:
        self.sent += 1
        # A request that has no route counts as lost.
        with contextlib.suppress(OSError):
            request = struct.pack("!BBHHH", self._type, 0, 0, 0, self.sent)
            self._socket.sendto(request, (self.address, 0))

    def collect(self) -> int:
        """Take in the replies that have arrived, and return how many there have been."""
        while select.select([self._socket], [], [], 0)[0]:
            self.answered.add(struct.unpack_from("!H", self._socket.recv(64), 6)[0])
        return len(self.answered)

    def lost(self) -> list[int]:
        """Return the sequence numbers that have no reply."""
        self.collect()
        return [number for number in range(1, self.sent + 1) if number not in self.answered]

    def close(self) -> None:
        self._socket.close()


def reach(host: Host, *addresses: str, device: str = "", source: str = "") -> None:
    """Wait until each address answers a ping."""
    with contextlib.ExitStack() as sockets:
        pings = [Ping(host, address, device, source) for address in addresses]
        for ping in pings:
            sockets.callback(ping.close)

        def unanswered() -> set[str]:
            for ping in pings:
                if not ping.collect():
                    ping.send()
            return {ping.address for ping in pings if not ping.collect()}

        until_equal(f"answers to the pings of {host.name}", unanswered, set[str]())


@contextlib.contextmanager
def lossless(
    host: Host,
    *addresses: str,
    device: str = "",
    source: str = "",
    grace: float = 20,
    interval: float = INTERVAL,
    but: int = 0,
) -> Iterator[list[Ping]]:
    """Ping throughout the block, and fail unless all is answered within `grace` seconds of it.

    Each address may leave as many requests unanswered as `but` says.
    """
    reach(host, *addresses, device=device, source=source)
    pings = [Ping(host, address, device, source) for address in addresses]
    done = threading.Event()

    def keep_sending() -> None:
        last = False
        while not last:
            last = done.wait(interval)
            for ping in pings:
                ping.send()
                ping.collect()

    sender = threading.Thread(target=keep_sending)
    sender.start()
    with contextlib.ExitStack() as sockets:
        for ping in pings:
            sockets.callback(ping.close)
        try:
            yield pings
        finally:
            done.set()
            sender.join()

        def losses() -> list[str]:
            return [f"{p.address} lost {p.lost()} of {p.sent}" for p in pings if p.lost()[but:]]

        with contextlib.suppress(TimeoutError):
            until("the last replies", lambda: not losses(), grace)
        if lost := losses():
            raise AssertionError("; ".join(lost))
