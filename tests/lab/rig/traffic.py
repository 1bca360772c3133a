"""Services that answer with their names, and the clients that reach them through a balancer."""

import contextlib
import itertools
import socket
import struct
import threading
import time
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from ipaddress import ip_address, ip_network
from typing import Self

from . import NATIVE
from .host import Namespace
from .relay import background
from .wait import until

SERVICE_PORT = 8080
#: A client gives up after this many seconds.
PATIENCE = 5 if NATIVE else 20
#: This is the offset of `tcpi_total_retrans` in the kernel's `tcp_info`.
TOTAL_RETRANSMISSIONS = 100
KINDS = {"TCP": socket.SOCK_STREAM, "UDP": socket.SOCK_DGRAM}

#: Counts flows by the service that answered. Those that failed are under None.
Tally = Counter[str | None]

# No flow takes the port of a recent one, which connection tracking may still remember.
_source_ports = itertools.cycle(range(10000, 32000))


def _socket(namespace: Namespace, address: str, protocol: str) -> socket.socket:
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    made = namespace.call(lambda: socket.socket(family, KINDS[protocol]))
    made.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    return made


class Service:
    """Answers each datagram with its name. On a connection, it says its name and then echoes."""

    def __init__(
        self, namespace: Namespace, name: str, address: str = "::", port: int = SERVICE_PORT
    ) -> None:
        self.namespace, self.name, self.address, self.port = namespace, name, address, port
        self.connections: set[socket.socket] = set()
        #: The source address and the size of each datagram that has arrived.
        self.datagrams: set[tuple[str, int]] = set()
        self._servers: list[socket.socket] = []

    def start(self) -> None:
        if self._servers:
            return
        self._servers = [_socket(self.namespace, self.address, protocol) for protocol in KINDS]
        for server in self._servers:
            server.bind((self.address, self.port))
        tcp, udp = self._servers
        tcp.listen()
        background(self._accept, tcp)
        background(self._answer, udp)

    def stop(self) -> None:
        """Close the service and its connections. The kernel then refuses, as after a crash."""
        for each in (*self._servers, *self.connections):
            with contextlib.suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
        for server in self._servers:
            server.close()
        self._servers = []

    def _accept(self, server: socket.socket) -> None:
        while True:
            background(self._echo, server.accept()[0])

    def _echo(self, peer: socket.socket) -> None:
        self.connections.add(peer)
        try:
            peer.sendall(self.name.encode())
            while data := peer.recv(100):
                peer.sendall(data)
        finally:
            self.connections.remove(peer)
            peer.close()

    def _answer(self, server: socket.socket) -> None:
        while (received := server.recvfrom(1 << 16))[1]:
            data, peer = received
            self.datagrams.add((peer[0].removeprefix("::ffff:"), len(data)))
            server.sendto(self.name.encode(), peer)


class Flow:
    """A TCP connection, or one UDP datagram and its answer. It is never tried twice."""

    def __init__(
        self,
        namespace: Namespace,
        protocol: str,
        target: str,
        port: int,
        source: str = "",
        datagram: bytes = b"who",
    ) -> None:
        #: The name of the service that answered, or None.
        self.member: str | None = None
        self._socket = _socket(namespace, target, protocol)
        self._socket.settimeout(PATIENCE)
        self._socket.bind((source, next(_source_ports)))
        with contextlib.suppress(OSError):
            self._socket.connect((target, port))
            if protocol == "UDP":
                self._socket.send(datagram)
            self.member = self._socket.recv(100).decode() or None

    def echoes(self) -> bool:
        """Return true if the connection still carries data both ways."""
        try:
            self._socket.sendall(b".")
            return self._socket.recv(1) == b"."
        except OSError:
            return False

    def retransmissions(self) -> int:
        info = self._socket.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 256)
        return int(struct.unpack_from("I", info, TOTAL_RETRANSMISSIONS)[0])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._socket.close()


@dataclass(frozen=True)
class Path:
    """One way to a load balancer: a machine, its clients' addresses, and the address they use."""

    name: str
    namespace: Namespace
    sources: Sequence[str]
    target: str

    def only(self, *sources: str) -> Self:
        return replace(self, sources=sources)

    def split(self, ranges: Iterable[str]) -> tuple[Self, Self]:
        """Return the clients that are in any of these ranges, and the others."""
        networks = [ip_network(each) for each in ranges]
        within = [s for s in self.sources if any(ip_address(s) in n for n in networks)]
        return self.only(*within), self.only(*(s for s in self.sources if s not in within))

    def open(self, source: str, port: int = 80, protocol: str = "TCP") -> Flow:
        return Flow(self.namespace, protocol, self.target, port, source)

    def ask(self, source: str, port: int = 80, protocol: str = "TCP") -> str | None:
        with self.open(source, port, protocol) as flow:
            return flow.member

    def in_turn(self, count: int) -> Iterable[str]:
        """Return this many sources, starting over when each has had its turn."""
        return itertools.islice(itertools.cycle(self.sources), count)

    def tally(self, count: int, port: int = 80, protocol: str = "TCP") -> Tally:
        """Make this many flows. The first failure ends the count, because each is a long wait."""
        found = Tally()
        for source in self.in_turn(count):
            found[self.ask(source, port, protocol)] += 1
            if None in found:
                break
        return found


class Load:
    """Opens one flow after another on each path, for as long as it is entered.

    A connection is in use for `seconds`, and counts as failed if it breaks meanwhile.
    """

    def __init__(
        self, paths: Sequence[Path], port: int = 80, protocol: str = "TCP", seconds: float = 0
    ) -> None:
        self._port, self._protocol, self._seconds = port, protocol, seconds
        self._answers: dict[str, list[str | None]] = {path.name: [] for path in paths}
        self._ending = threading.Event()
        self._threads = [threading.Thread(target=self._run, args=[path]) for path in paths]

    def _run(self, path: Path) -> None:
        for source in itertools.cycle(path.sources):
            with path.open(source, self._port, self._protocol) as flow:
                self._answers[path.name].append(flow.member if self._lasts(flow) else None)
            if self._ending.wait(0.05):
                return

    def _lasts(self, flow: Flow) -> bool:
        end = time.monotonic() + self._seconds
        while flow.member and time.monotonic() < end:
            time.sleep(0.2)
            if not flow.echoes():
                return False
        return True

    def tallies(self) -> dict[str, Tally]:
        return {name: Tally(list(answers)) for name, answers in self._answers.items()}

    def await_more(self, count: int) -> None:
        """Wait until each path has ended this many more flows, or one has failed."""
        goals = [(answers, len(answers) + count) for answers in self._answers.values()]
        until("more flows", lambda: all(len(a) >= goal or None in a for a, goal in goals))

    def __enter__(self) -> Self:
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._ending.set()
        for thread in self._threads:
            thread.join()
