"""Faults of Open vSwitch, OVN's daemons and FRR."""

from rig import NATIVE
from rig.frr import DAEMONS
from rig.ovsdb import set_keys, update
from rig.wait import until

from ..model import prefix
from ..scene import Scene, fault, unattended_fault
from ..site import frozen


@fault()
def local_ovsdb_restarted(scene: Scene) -> None:
    scene.churn()
    database = scene.node.switch.db
    database.host.stop(database.name)
    until("the daemon to miss it", lambda: scene.daemon.reports('"kind": "source"'))
    database.start()
    scene.node.switch.change()


@unattended_fault()
def vswitchd_restarted(scene: Scene) -> None:
    scene.node_checker.damage.foreign = {"flow", "neighbour"}
    scene.node.switch.stop()
    scene.churn(only_rows=True)
    scene.node.switch.start()


@unattended_fault()
def bridges_made_anew(scene: Scene) -> None:
    """The bridge's device comes back with another index, and with nothing on it."""
    scene.node_checker.damage.wiring = True
    scene.node_checker.damage.foreign = {"flow", "neighbour", "route"}
    node = scene.node
    node.switch.stop()
    if NATIVE:
        node.host.ip("link del br-ex")
    else:
        node.host.run("ovs-dpctl", "del-if", "ovs-system", "br-ex")
    node.switch.start()


@fault()
def mapping_removed(scene: Scene) -> None:
    """The second bridge is unmapped for a while, which must not disturb the first."""
    node, model, key = scene.node, scene.world.model, "ovn-bridge-mappings"
    mappings = node.switch.db.get("Open_vSwitch", "external_ids")[key]
    exposures = model.exposures(node.name)
    unmapped = (each for each in exposures if model.segments[each.network].bridge == "br-two")
    scene.node_checker.damage.addresses |= {prefix(each.address) for each in unmapped}

    def routes() -> list[str]:
        lines = node.host.ip("route show table 201").splitlines()
        return [f"{node.name} keeps the route {line}" for line in lines]

    node.switch.change(set_keys("Open_vSwitch", None, "external_ids", {key: "physnet1:br-ex"}))
    scene.checker.expect(routes)
    node.switch.change(set_keys("Open_vSwitch", None, "external_ids", {key: mappings}))


@fault("victim")
def vswitchd_hung(scene: Scene) -> None:
    with frozen(scene.node.host, "ovs-vswitchd"):
        scene.churn(only_rows=True)
        scene.expect_addresses()


def _patch_port(scene: Scene) -> str:
    return scene.world.anchors[scene.node.name].network.patch_port


@unattended_fault()
def patch_port_renumbered(scene: Scene) -> None:
    switch, patch = scene.node.switch, _patch_port(scene)
    switch.change(update("Interface", patch, ofport_request=9000 + (switch.ofport(patch) == 9000)))


@fault("victim")
def patch_port_deleted(scene: Scene) -> None:
    """Its network's addresses rightly wait until ovn-controller has made it again."""
    scene.lose_addresses()
    scene.node.switch.delete_port(_patch_port(scene))
    scene.node.control_controller("inc-engine/recompute")
    until("the patch port", lambda: scene.node.switch.ofport(_patch_port(scene)))


@fault("victim")
def controller_restarted(scene: Scene) -> None:
    scene.node.stop_controller(unregister=False)
    scene.churn()
    scene.node.start_controller()


@fault()
def northd_restarted(scene: Scene) -> None:
    scene.site.central.host.stop("ovn-northd")
    scene.churn()
    scene.site.central.start_northd()


def _crash(scene: Scene, daemon: str) -> None:
    scene.node_checker.damage.session = True
    scene.node.host.stop(daemon)
    scene.churn()
    scene.expect_addresses()
    # watchfrr restarts them all for the sake of zebra.
    if daemon == "zebra":
        for other in filter(scene.node.host.running, DAEMONS):
            scene.node.host.stop(other)
    scene.node.frr.start()


@fault("victim")
def bgpd_killed(scene: Scene) -> None:
    _crash(scene, "bgpd")


@fault("victim")
def zebra_killed(scene: Scene) -> None:
    _crash(scene, "zebra")


@fault("victim", when="mgmtd" in DAEMONS)
def mgmtd_killed(scene: Scene) -> None:
    _crash(scene, "mgmtd")


@unattended_fault()
def frr_restarted(scene: Scene) -> None:
    scene.node_checker.damage.session = True
    scene.node.frr.stop()
    scene.node.frr.start()


@fault()
def frr_hung(scene: Scene) -> None:
    daemon = scene.random.choice(["bgpd", "zebra"])
    scene.note(daemon)
    with frozen(scene.node.host, daemon):
        scene.churn()
        scene.expect_addresses()


@fault("victim")
def uplink_flap(scene: Scene) -> None:
    scene.node_checker.damage.session = True
    leaf, name = scene.site.leaf.host, scene.node.name
    route = leaf.ip(f"route show {scene.node.loopback}").strip()
    leaf.ip(f"link set {name} down")
    scene.churn()
    leaf.ip(f"link set {name} up", f"route add {route.removesuffix(' linkdown')}")
