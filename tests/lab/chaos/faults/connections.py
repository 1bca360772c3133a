"""Faults of one daemon's connection to OVN."""

import signal
import socket
import threading

from rig import NATIVE, state
from rig.relay import Forwarder, unchanged
from rig.wait import until

from ..scene import Scene, fault
from ..site import CONNECTION_TIMEOUT

#: Long enough for a database that answers to be heard from.
STALE_AGE = 3 if NATIVE else 20


@fault()
def cut_off(scene: Scene) -> None:
    with scene.daemon.cut_off():
        scene.churn(2)


@fault()
def started_while_cut_off(scene: Scene) -> None:
    with (
        scene.daemon.cut_off(),
        scene.daemon.expect_log("reconciling this node"),
        scene.daemon.dead(),
    ):
        scene.churn()


@fault("victim")
def damaged_while_cut_off(scene: Scene) -> None:
    """The repair must not wait for the database."""
    rules = sorted(item for item in scene.node_checker.ours() if item.kind == "rule")
    scene.node_checker.damage.wiring = True
    scene.checker.expect(scene.node_checker.wrong_objects)
    with scene.daemon.cut_off():
        state.remove(scene.node, scene.random.sample(rules, 2))
        scene.checker.expect(scene.node_checker.wrong_objects)


def _outlast_stale_age(scene: Scene, *, silent: bool, set_late: bool = False) -> None:
    """With `max_stale_age`, the announcements must go, and come back with the database.

    The connection's own timeout is the default, which is too long to help.
    """
    daemon = scene.daemon
    daemon.restart(max_stale_age=None if set_late else STALE_AGE, ovsdb_connection_timeout=None)
    scene.expect_addresses()
    with daemon.silenced() if silent else daemon.cut_off():
        scene.expire()
        if set_late:
            daemon.configure(max_stale_age=STALE_AGE)
            daemon.signal(signal.SIGHUP)
        scene.checker.expect_announcements()
    scene.world.model.expired.clear()
    scene.checker.expect_announcements()
    daemon.restart(max_stale_age=None, ovsdb_connection_timeout=CONNECTION_TIMEOUT)


@fault("victim")
def cut_off_for_too_long(scene: Scene) -> None:
    _outlast_stale_age(scene, silent=False)


@fault("victim")
def silent_for_too_long(scene: Scene) -> None:
    _outlast_stale_age(scene, silent=True)


@fault("victim")
def stale_age_set_during_outage(scene: Scene) -> None:
    """The reload comes before the daemon can have noticed the silence."""
    _outlast_stale_age(scene, silent=True, set_late=True)


def _spoil_update(scene: Scene, spoil: Forwarder) -> None:
    """Tamper with the next update, while the cloud changes."""
    relay, spoilt = scene.daemon.relay, threading.Event()

    def tamper(data: bytes, daemon: socket.socket) -> bool:
        if b'"update3"' not in data:
            return unchanged(data, daemon)
        relay.to_client = unchanged
        spoilt.set()
        return spoil(data, daemon)

    relay.to_client = tamper
    scene.churn()
    # A daemon that happens to be reconnecting gets its news in the reply instead.
    while not spoilt.is_set():
        scene.expect_addresses()


@fault()
def cut_in_mid_message(scene: Scene) -> None:
    share = scene.random.random()

    def cut(data: bytes, daemon: socket.socket) -> bool:
        return not unchanged(data[: 1 + int(share * (len(data) - 2))], daemon)

    _spoil_update(scene, cut)


@fault()
def message_garbled(scene: Scene) -> None:
    """The damage never leaves valid JSON, as no client could notice that."""
    _spoil_update(scene, lambda data, daemon: unchanged(data.replace(b'":', b'"\0', 3), daemon))


@fault()
def message_in_crumbs(scene: Scene) -> None:
    size = scene.random.randint(1, 7)

    def crumble(data: bytes, daemon: socket.socket) -> bool:
        return all(unchanged(data[at : at + size], daemon) for at in range(0, len(data), size))

    _spoil_update(scene, crumble)


@fault()
def cut_while_loading(scene: Scene) -> None:
    """A new daemon loses several connections, each after a few messages."""
    relay = scene.daemon.relay
    verdicts = [n > 0 for _ in range(4) for n in range(scene.random.randint(0, 5), -1, -1)]

    def tamper(data: bytes, daemon: socket.socket) -> bool:
        whole = verdicts.pop(0) if verdicts else True
        return unchanged(data if whole else data[: len(data) // 2], daemon) and whole

    with scene.daemon.dead():
        relay.to_client = tamper
        scene.churn()
    scene.expect_addresses()
    relay.to_client = unchanged


@fault()
def half_open(scene: Scene) -> None:
    for client in until("a connection", lambda: scene.daemon.relay.clients[:]):
        client.muted = True
    scene.churn()
