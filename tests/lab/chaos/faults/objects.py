"""Someone else deletes or alters what the daemon has made."""

import contextlib
from collections.abc import Callable

from rig import NATIVE, state
from rig.leaf import NODE_AS
from rig.ovsdb import set_keys
from rig.state import Item

from ..model import ANNOUNCING_TABLE
from ..scene import Scene, fault, unattended_fault

#: Objects that pass for the daemon's own, and that nothing calls for.
STRAYS = state.items(f"""
    address 203.0.113.250/32 dev bgp-nic scope 0
    address 2001:db8:1::250/128 dev bgp-nic scope 0
    {state.announcement("203.0.113.249/32", "route", ANNOUNCING_TABLE)}
    {state.announcement("2001:db8:1::249/128", "route", ANNOUNCING_TABLE)}
    route 203.0.113.251/32 dev br-ex table 200 proto 3 scope 253
    route 2001:db8:1::251/128 dev br-ex table 200 proto 3 metric 1024
    rule 203.0.113.252/32 pref 32000 table 201
    address 169.254.7.7/32 dev br-two scope 0
    flow br-ex cookie=0x3e7,priority=900,ip,in_port=999 actions=NORMAL
    frr bgp-vrf address-family ipv4 unicast / redistribute kernel
""")


def _some(scene: Scene, kind: str, fits: Callable[[Item], object] = bool) -> list[Item]:
    """Up to three of the daemon's objects."""
    ours = sorted(item for item in scene.node_checker.ours() if item.kind == kind and fits(item))
    return scene.random.sample(ours, min(len(ours), scene.random.randint(1, 3)))


def _is_announcement(item: Item) -> bool:
    return bool(state.announcements([item]))


@unattended_fault()
def addresses_deleted(scene: Scene) -> None:
    items = _some(scene, scene.world.model.form(scene.node.name), _is_announcement)
    scene.node_checker.damage.addresses |= {item.subject for item in items}
    state.remove(scene.node, items)


@unattended_fault()
def markers_deleted(scene: Scene) -> None:
    """With a device's last IPv4 address go its routes, and the kernel does not say so."""
    scene.node_checker.damage.foreign = {"route", "neighbour"}
    state.remove(scene.node, _some(scene, "address", lambda item: not _is_announcement(item)))


@unattended_fault()
def rules_deleted(scene: Scene) -> None:
    scene.node_checker.damage.wiring = True
    state.remove(scene.node, _some(scene, "rule"))


@unattended_fault()
def routes_deleted(scene: Scene) -> None:
    scene.node_checker.damage.wiring = True
    state.remove(scene.node, _some(scene, "route", lambda item: not _is_announcement(item)))


@unattended_fault()
def route_altered(scene: Scene) -> None:
    address = scene.world.anchors[scene.node.name].ips[0]
    scene.node.host.ip(f"route replace {address} via 203.0.113.253 dev br-ex table 200")


@unattended_fault()
def neighbours_deleted(scene: Scene) -> None:
    """Permanent entries and NDP proxies."""
    state.remove(scene.node, _some(scene, "neighbour"))


@unattended_fault()
def neighbour_altered(scene: Scene) -> None:
    """Where the driver makes no entry for the anchor, one for its address is the daemon's too."""
    address = scene.random.choice(scene.world.anchors[scene.node.name].ips)
    scene.node.host.ip(f"neighbour replace {address} dev br-ex lladdr 02:00:00:00:66:66")


@unattended_fault()
def flows_deleted(scene: Scene) -> None:
    state.remove(scene.node, _some(scene, "flow", lambda item: item.subject == "br-ex"))


@unattended_fault()
def flows_altered(scene: Scene) -> None:
    flows = _some(scene, "flow", lambda item: item.subject == "br-ex")
    matches = (flow.detail.partition(" ")[0] for flow in flows)
    state.add(scene.node, [Item("flow", "br-ex", f"{match} actions=drop") for match in matches])


@unattended_fault()
def sysctls_altered(scene: Scene) -> None:
    state.remove(scene.node, _some(scene, "sysctl"))


@unattended_fault("none")
def table_names_deleted(scene: Scene) -> None:
    scene.node.host.path("/etc/iproute2/rt_tables").unlink()


@unattended_fault()
def statements_deleted(scene: Scene) -> None:
    scene.node_checker.damage.session = True
    lines = _some(scene, "frr", lambda item: " / " in item.detail or item.subject == state.POLICY)
    state.remove(scene.node, lines)


@unattended_fault()
def router_id_altered(scene: Scene) -> None:
    scene.node_checker.damage.session = True
    scene.node.frr.configure(f"router bgp {NODE_AS} vrf bgp-vrf", "bgp router-id 192.0.2.99")


@unattended_fault("none")
def strays_added(scene: Scene) -> None:
    strays = scene.random.sample(sorted(STRAYS), 3)
    scene.node_checker.damage.addresses |= {item.subject for item in strays}
    state.add(scene.node, strays)


@unattended_fault()
def bridge_flap(scene: Scene) -> None:
    """Sometimes the daemon must bring it up itself."""
    scene.node_checker.damage.wiring = True
    scene.node_checker.damage.foreign = {"route", "neighbour"}
    steps = ["link set br-ex down", "link set br-ex up"]
    scene.node.host.ip(*steps[: scene.random.randint(1, 2)])


@unattended_fault()
def bridge_mac_changed(scene: Scene) -> None:
    """The userspace datapath takes the device down for this."""
    scene.node_checker.damage.wiring = NATIVE
    scene.node_checker.damage.foreign = {"neighbour", "route"} if NATIVE else {"neighbour"}
    mac = f"02:00:{scene.random.randbytes(4).hex(':')}"
    scene.node.switch.change(set_keys("Bridge", "br-ex", "other_config", {"hwaddr": mac}))


@unattended_fault()
def announcer_taken_down(scene: Scene) -> None:
    scene.lose_addresses()
    scene.node.host.ip("link set bgp-nic down")


@unattended_fault(when=not NATIVE)
def announcer_taken_from_vrf(scene: Scene) -> None:
    scene.lose_addresses()
    scene.node.host.ip("link set bgp-nic nomaster")


@unattended_fault(when=not NATIVE)
def device_deleted(scene: Scene) -> None:
    device = scene.random.choice(["bgp-vrf", "bgp-nic", "br-ex.101"])
    scene.note(device)
    if device.startswith("bgp"):
        scene.lose_addresses()
        scene.node_checker.damage.foreign = {"address"}
    else:
        scene.node_checker.damage.wiring = True
    scene.node.host.ip(f"link del {device}")


@fault("victim")
def rival_writer(scene: Scene) -> None:
    """It deletes a rule each time that it is back, until the daemon reports the fight."""
    rule = _some(scene, "rule")[:1]
    scene.node_checker.damage.wiring = True

    def unreported() -> list[str]:
        with contextlib.suppress(RuntimeError):
            state.remove(scene.node, rule)
        reported = scene.daemon.reports("undone each time")
        return [] if reported else [f"{scene.node.name} does not report that {rule} is undone"]

    scene.checker.expect(unreported)


@unattended_fault()
def node_wiped(scene: Scene) -> None:
    """Remove as much as a reboot would take from the kernel and the bridges."""
    scene.lose_addresses()
    scene.node_checker.damage.wiring = True
    kinds = ("address", "rule", "route", "neighbour", "flow", "sysctl")
    ours = (item for item in scene.node_checker.ours() if item.kind in kinds)
    state.remove(scene.node, [i for i in ours if i.kind != "address" or _is_announcement(i)])
