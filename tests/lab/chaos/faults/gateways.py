"""Faults of an active gateway that has a standby, with BFD between them.

The victim's VMs must stay announced, and so must a gateway that has no standby.
"""

import contextlib
from collections.abc import Callable, Iterator

from rig.fleet import bfd_states
from rig.wait import until

from ..checker import Violation
from ..model import prefix
from ..scene import Scene, fault
from ..site import frozen, other
from .databases import member_in_use, partitioned
from .holds import stopped_controller


def _fail_over(scene: Scene) -> None:
    """What has happened until now was no reason to withdraw the gateway's addresses."""
    scene.checker.review()
    scene.world.note_gateway(other(scene.node.name))


def _allow_contest(scene: Scene) -> None:
    """As BFD returns, both ovn-controllers can claim the gateway in turn. Only the end counts."""
    scene.checker.review()
    ways = (way for way in scene.world.model.ways() if way.router == scene.world.roaming)
    addresses = {prefix(way.address) for way in ways}
    for checker in scene.checker.nodes.values():
        checker.damage.addresses |= addresses


def _await_lost_bfd(scene: Scene) -> None:
    until("BFD to be down", lambda: "up" not in bfd_states(scene.node))


@contextlib.contextmanager
def _left_with_a_lone_member(scene: Scene) -> Iterator[None]:
    """The daemon's server still answers, but has lost its cluster."""
    daemon, member = scene.daemon, member_in_use(scene)
    daemon.relay.targets = [member.path] * 3
    with partitioned(scene, member):
        yield
    daemon.reconnect()


@contextlib.contextmanager
def _without_database(scene: Scene) -> Iterator[None]:
    ways: dict[str, Callable[[], contextlib.AbstractContextManager[None]]] = {
        "closed": scene.daemon.cut_off,
        "silent": scene.daemon.silenced,
        "with a lone member": lambda: _left_with_a_lone_member(scene),
    }
    way = scene.random.choice(sorted(ways))
    scene.note(way)
    with scene.site.controller_cut_off(scene.node), ways[way]():
        yield


@fault()
def gateway_isolated(scene: Scene) -> None:
    """It loses OVN and its tunnels, and keeps BGP. The database is back first."""
    with scene.active_gateway():
        with contextlib.ExitStack() as tunnels:
            with _without_database(scene):
                _fail_over(scene)
                tunnels.enter_context(scene.site.tunnels_cut(scene.node))
                scene.checker.expect_announcements()
            scene.world.history.confirm(scene.node.name)
            scene.expect_addresses()
            _allow_contest(scene)
        scene.world.note_gateway(scene.node.name)


@fault()
def gateway_isolated_until_bfd_returns(scene: Scene) -> None:
    """OVN fails back as soon as the tunnels work, so the victim must not wait for the database."""
    with scene.active_gateway(), _without_database(scene):
        _fail_over(scene)
        with scene.site.tunnels_cut(scene.node):
            scene.checker.expect_announcements()
        scene.world.note_gateway(scene.node.name)
        scene.checker.expect_announcements()


@fault()
def gateway_cut_off(scene: Scene) -> None:
    """With its tunnels up, it stays the active one."""
    with scene.active_gateway(), scene.site.controller_cut_off(scene.node), scene.daemon.cut_off():
        pass


@fault()
def tunnels_down(scene: Scene) -> None:
    """The database answers, so the gateway stays until the ovn-controllers have moved it."""
    with scene.active_gateway():
        with contextlib.ExitStack() as tunnels:
            with contextlib.ExitStack() as late:
                for node in scene.site.nodes:
                    late.enter_context(frozen(node.host, "ovn-controller"))
                tunnels.enter_context(scene.site.tunnels_cut(scene.node))
                _await_lost_bfd(scene)
                scene.expect_addresses()
                _fail_over(scene)
            scene.checker.expect_announcements()
            _allow_contest(scene)
        scene.world.note_gateway(scene.node.name)


@fault("victim")
def gateway_controller_stopped(scene: Scene) -> None:
    with scene.active_gateway():
        _fail_over(scene)
        with stopped_controller(scene):
            scene.checker.expect_announcements()
            _allow_contest(scene)
        scene.world.note_gateway(scene.node.name)


@fault()
def gateway_drained(scene: Scene) -> None:
    """`drain` ends with 1, because the victim's VMs stay. A new daemon moves nothing back."""

    def command(name: str, status: int) -> None:
        result = scene.daemon.command(name, check=False)
        if result.returncode != status:
            raise Violation(f"{name} ended with {result.returncode}: {result.stderr}")
        scene.checker.settle()

    with scene.active_gateway():
        _fail_over(scene)
        command("drain", 1)
        with scene.daemon.dead():
            scene.churn()
        scene.checker.settle()
        scene.world.note_gateway(scene.node.name)
        command("undrain", 0)
