"""Pings from the leaf, and the times at which a move passes each of its stages."""

import contextlib
import re
import select
import socket
import threading
import time
from collections.abc import Iterator

from rig.host import Host, connect
from rig.node import Node
from rig.ovsdb import Database, message
from rig.ping import Ping
from rig.wait import until

from .site import Site

RTMGRP_IPV4_IFADDR, RTMGRP_IPV4_ROUTE = 0x10, 0x40
BGP_UPDATE = re.compile(rb"\xff{16}..\x02", re.DOTALL)
#: A stream has recovered once it has been answered for this many seconds without a gap.
RECOVERED = 0.5


def _monitor(database: Database, table: str, column: str) -> socket.socket:
    connection = connect(database.path)
    request = {table: {"columns": [column], "select": {"initial": False}}}
    connection.sendall(message("monitor", database.name, 0, request))
    connection.recv(1 << 16)
    return connection


def _tcp_segments(host: Host) -> socket.socket:
    return host.call(lambda: socket.socket(socket.AF_INET, socket.SOCK_RAW, socket.IPPROTO_TCP))


def _netlink(host: Host, groups: int) -> socket.socket:
    connection = host.call(lambda: socket.socket(socket.AF_NETLINK, socket.SOCK_RAW))
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 22)
    connection.bind((0, groups))
    return connection


class Recording:
    """One thread sends the pings, and notes when each source of events last spoke."""

    def __init__(self, site: Site, old: Node, new: Node, interval: float) -> None:
        central = site.lab.central
        self._interval = interval
        self._pings = [Ping(site.leaf.host, address) for address in site.pinged]
        self._sources = {
            _monitor(central.nb, "HA_Chassis", "priority"): "committed",
            _monitor(central.sb, "HA_Chassis", "priority"): "northd",
            _monitor(central.sb, "Port_Binding", "chassis"): "claimed",
            _netlink(old.host, RTMGRP_IPV4_IFADDR): "old node",
            _netlink(new.host, RTMGRP_IPV4_IFADDR): "new node",
            _tcp_segments(site.leaf.host): "BGP update",
            _netlink(site.leaf.host, RTMGRP_IPV4_ROUTE): "leaf",
        }
        self._events: dict[str, float] = {}
        self._sent: list[float] = []
        self._done = threading.Event()

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """Record from before the block until every stream has recovered after it."""
        thread = threading.Thread(target=self._record)
        thread.start()
        try:
            until("the first replies", lambda: all(ping.answered for ping in self._pings))
            yield
            end = len(self._sent)
            until("the pings to recover", lambda: self._has_recovered(end), pause=0.1)
        finally:
            self._done.set()
            thread.join()
        time.sleep(RECOVERED / 5)
        for ping in self._pings:
            ping.collect()
            ping.close()
        for source in self._sources:
            source.close()

    def _record(self) -> None:
        due = time.monotonic()
        while not self._done.is_set():
            ready = select.select(list(self._sources), [], [], max(due - time.monotonic(), 0))[0]
            for source in ready:
                stage, now, data = self._sources[source], time.monotonic(), source.recv(1 << 18)
                if stage != "BGP update" or BGP_UPDATE.search(data):
                    self._events[stage] = now
            # A ping that is sent late is still sent, so that a stall hides no loss.
            if time.monotonic() >= due:
                due += self._interval
                self._sent.append(time.monotonic())
                for ping in self._pings:
                    ping.send()
                    ping.collect()

    def _has_recovered(self, since: int) -> bool:
        last = len(self._sent) - round(0.1 / self._interval) - 1
        numbers = range(last - round(RECOVERED / self._interval), last + 1)
        is_whole = all(number in ping.answered for ping in self._pings for number in numbers)
        return numbers.start >= since and is_whole

    def _lost(self) -> list[list[int]]:
        """List each stream's unanswered requests, from its first answer on."""
        return [
            [n for n in range(min(ping.answered), ping.sent + 1) if n not in ping.answered]
            for ping in self._pings
        ]

    def loss(self) -> float:
        """Return the lost pings of the stream that lost most, in seconds."""
        return max(map(len, self._lost())) * self._interval

    def stages(self) -> dict[str, float]:
        """Return the seconds from the commit to the end of each stage."""
        times = dict(self._events)
        if lost := [self._sent[number - 1] for stream in self._lost() for number in stream]:
            times |= {"first loss": min(lost), "last loss": max(lost)}
        start = times.pop("committed")
        return {stage: at - start for stage, at in times.items()}
