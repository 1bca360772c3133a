"""OVN forgets a node whose flows go on working."""

import contextlib
import time
from collections.abc import Iterator

from rig.central import SCHEMAS
from rig.cloud import PORT
from rig.wait import until

from ..model import prefix
from ..scene import Scene, fault
from ..site import NODES, frozen

#: How much later than the daemons the ovn-controllers find a rebuilt database, at the least.
LATE_SECONDS = 1


@contextlib.contextmanager
def stopped_controller(scene: Scene) -> Iterator[None]:
    """Stop the victim's ovn-controller cleanly, as a package upgrade does."""
    scene.world.model.hold(scene.node.name)
    scene.world.history.note()
    scene.node.stop_controller(unregister=True)
    yield
    _end_holds(scene)
    scene.node.start_controller()


def _end_holds(scene: Scene) -> None:
    scene.checker.review()
    scene.world.remove_leftovers()
    scene.world.model.end_holds()
    scene.world.history.note()


def _gather(scene: Scene) -> None:
    scene.world.gather(scene.node.name, scene.random)
    scene.checker.settle()


def _pass_floating_ip_on(scene: Scene) -> None:
    """A daemon that withdraws it has also seen that OVN has forgotten the node."""
    model, nb = scene.world.model, scene.site.central.nb
    unbound = {port.id for port, node in model.node_of.items() if node in model.held}

    def are_down() -> bool:
        return unbound.isdisjoint(row["name"] for row in nb.select(PORT, "name", up=True))

    until("the Northbound database to have their ports down", are_down)
    scene.world.pass_floating_ip_on()
    scene.checker.expect_announcements()


def _scatter(scene: Scene) -> None:
    scene.world.scatter(scene.random)
    scene.checker.expect_announcements()


def _lossless(scene: Scene) -> contextlib.AbstractContextManager[None]:
    """This covers only the hold: an ovn-controller that comes back replaces the flows."""
    return scene.checker.lossless([scene.node.name], with_canaries=True)


@fault("victim")
def controller_stopped(scene: Scene) -> None:
    _gather(scene)
    with contextlib.ExitStack() as stop, _lossless(scene):
        stop.enter_context(stopped_controller(scene))
        _pass_floating_ip_on(scene)
        _scatter(scene)


@fault("victim")
def daemon_killed_during_hold(scene: Scene) -> None:
    _gather(scene)
    with stopped_controller(scene), _lossless(scene):
        _pass_floating_ip_on(scene)
        if scene.random.random() < 0.5:
            scene.note("while dead")
            with scene.daemon.dead():
                scene.world.scatter(scene.random)
            scene.checker.expect_announcements()
        else:
            scene.daemon.restart()
            _scatter(scene)


@fault("victim")
def hold_too_old(scene: Scene) -> None:
    """Nothing may come back before ovn-controller does, not even with a new daemon."""
    _gather(scene)
    with stopped_controller(scene):
        _pass_floating_ip_on(scene)
        scene.expire()
        if scene.random.random() < 0.5:
            scene.note("by a reload")
            scene.daemon.reload(max_hold_age=2)
        else:
            scene.daemon.restart(max_hold_age=2)
        scene.checker.expect_announcements()
        scene.daemon.restart(max_hold_age=None)
        scene.world.model.expired.clear()


@fault("victim")
def chassis_deleted(scene: Scene) -> None:
    """The row goes under a running ovn-controller, which is late to register again."""
    _gather(scene)
    with frozen(scene.node.host, "ovn-controller"), _lossless(scene):
        scene.world.model.hold(scene.node.name, with_gateways=True)
        scene.world.history.note()
        where = [["name", "==", scene.node.name]]
        scene.site.central.sb.transact({"op": "delete", "table": "Chassis", "where": where})
        _pass_floating_ip_on(scene)
        _scatter(scene)
        _end_holds(scene)
        # It claims each port while that is still up, and then takes it down to install its flows.
        scene.lose_addresses()


@contextlib.contextmanager
def _wiped_southbound(scene: Scene) -> Iterator[None]:
    """Start a new cluster that ovn-northd fills, while every ovn-controller is late."""
    site, central, model = scene.site, scene.site.central, scene.world.model
    with_standby = scene.random.random() < 0.5
    scene.note("with a standby" if with_standby else "with sole gateways")
    nodes = [*site.nodes, site.witness] if with_standby else site.nodes
    with scene.active_gateway() if with_standby else contextlib.nullcontext():
        _gather(scene)
        with contextlib.ExitStack() as late:
            for node in nodes:
                late.enter_context(frozen(node.host, "ovn-controller"))
            model.hold(*NODES, with_gateways=True)
            with scene.checker.lossless(NODES, with_canaries=True):
                central.host.stop("ovn-northd")
                for member in central.sb.members:
                    member.kill()
                central.sb.create(SCHEMAS / "ovn-sb.ovsschema")
                central.start_northd()
                until("ovn-northd to fill it", lambda: central.sb.select("Port_Binding", "_uuid"))
                yield
                time.sleep(LATE_SECONDS)
            _end_holds(scene)
            # A gateway has no tunnel to a tenant's VM until both chassis have registered. With BFD,
            # the sessions start again from "down", and the first chassis may take the gateway.
            for way in model.ways():
                is_tenants = way.port and way.address in way.port.ips
                if way.router and (with_standby or is_tenants):
                    for checker in scene.checker.nodes.values():
                        checker.damage.addresses.add(prefix(way.address))
        for node in nodes:
            node.control_controller("sb-cluster-state-reset")


@fault("all")
def southbound_wiped(scene: Scene) -> None:
    with _wiped_southbound(scene):
        _pass_floating_ip_on(scene)
        _scatter(scene)


@fault("all")
def daemon_started_on_wiped_southbound(scene: Scene) -> None:
    with _wiped_southbound(scene):
        _pass_floating_ip_on(scene)
        scene.world.model.unaware.add(scene.node.name)
        scene.daemon.restart()
        _scatter(scene)
