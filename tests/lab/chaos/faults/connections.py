"""Faults of one daemon's connection to OVN."""

import socket
import threading

from rig import state
from rig.relay import Forwarder, unchanged
from rig.wait import until

from ..scene import Scene, fault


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


@fault("victim")
def cut_off_for_too_long(scene: Scene) -> None:
    """With `max_stale_age`, the announcements must go, and come back with the database."""
    daemon, text = scene.daemon, scene.daemon.config.read_text()
    scene.lose_addresses()
    with daemon.expect_log("reconciling this node"), daemon.dead():
        daemon.config.write_text(text.replace("[ovn]", "max_stale_age = 1\n[ovn]"))
    scene.expect_addresses()
    with daemon.cut_off():
        scene.lose_addresses()
        scene.checker.expect(
            lambda: [f"{each} has not expired" for each in scene.node_checker.announced]
        )
    scene.checker.expect(scene.node_checker.wrong_addresses)
    with daemon.dead():
        daemon.config.write_text(text)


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
