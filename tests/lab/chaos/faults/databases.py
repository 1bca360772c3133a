"""Faults of the cluster that the victim's daemon reads."""

import contextlib
import functools
import json
import signal
from collections.abc import Iterator
from pathlib import Path

from rig.central import SCHEMAS, Central
from rig.cloud import Cloud
from rig.ovsdb import Database, Ref, insert, request, update
from rig.wait import until

from ..cluster import Member
from ..scene import Scene, fault
from ..site import NODES, Site, frozen


def member_in_use(scene: Scene) -> Member:
    [client, *_] = until("a connection", lambda: scene.daemon.relay.clients[:])
    return scene.daemon.cluster.members[client.index]


@contextlib.contextmanager
def _impaired(scene: Scene, member: Member) -> Iterator[None]:
    scene.daemon.cluster.wait_until_whole()
    member.impaired = True
    yield
    member.impaired = False


@contextlib.contextmanager
def partitioned(scene: Scene, member: Member) -> Iterator[None]:
    """Clients still reach it, but the other members do not."""
    with _impaired(scene, member):
        member.control("cluster/failure-test", "stop-raft-rpc")
        yield
        member.control("cluster/failure-test", "clear")


@contextlib.contextmanager
def _impostor(scene: Scene, source: Path) -> Iterator[Path]:
    """Yield the socket of a server that is no member of the cluster."""
    host = scene.site.central.host
    server = Database(host, "impostor", source, host.directory / "impostor.sock")
    yield server.path
    host.stop(server.name)
    server.file.unlink()


def _schema(scene: Scene, *, other: bool = False) -> Path:
    return SCHEMAS / f"ovn-{'nb' if (scene.daemon.driver == 'nb') != other else 'sb'}.ovsschema"


def _restart(scene: Scene, member: Member) -> None:
    with _impaired(scene, member):
        member.kill()
        scene.churn()
        scene.expect_addresses()
        member.start()


@fault()
def leader_killed(scene: Scene) -> None:
    _restart(scene, scene.daemon.cluster.leader())


@fault()
def member_killed(scene: Scene) -> None:
    _restart(scene, member_in_use(scene))


@fault()
def leader_partitioned(scene: Scene) -> None:
    with partitioned(scene, scene.daemon.cluster.leader()):
        scene.churn()
        scene.expect_addresses()


@fault()
def member_partitioned(scene: Scene) -> None:
    with partitioned(scene, member_in_use(scene)):
        scene.churn()
        scene.expect_addresses()


@fault()
def member_frozen(scene: Scene) -> None:
    """OVN's own clients would take long to leave it, so it thaws once the daemon has."""
    member, relay = member_in_use(scene), scene.daemon.relay
    ended = relay.ended
    scene.churn()
    with _impaired(scene, member), frozen(member.host, member.name):
        until("the daemon to give up on the member", lambda: relay.ended > ended)


@fault()
def member_stale(scene: Scene) -> None:
    """The daemon is sent to a member that lacks an address which it has announced."""
    cluster = scene.daemon.cluster
    unfit = cluster.leader(), member_in_use(scene)
    stale = next(member for member in cluster.members if member not in unfit)
    with partitioned(scene, stale):
        scene.expect_addresses()
        scene.world.history.confirm(scene.node.name)
        with scene.daemon.diverted(*[stale.path] * 3):
            pass


@fault()
def members_from_old_backup(scene: Scene) -> None:
    """Two of the daemon's three servers are no longer members, and serve an old copy."""
    daemon, backup = scene.daemon, scene.daemon.cluster.back_up()
    scene.churn()
    scene.checker.settle()
    with _impostor(scene, backup) as old:
        member, relay = member_in_use(scene), daemon.relay
        relay.targets = [m.path if m is member else old for m in daemon.cluster.members]
        relay.disconnect_clients()
        scene.expect_addresses()
        daemon.reconnect()


@fault()
def database_empty(scene: Scene) -> None:
    with _impostor(scene, _schema(scene)) as empty, scene.daemon.diverted(*[empty] * 3):
        scene.churn()


@fault()
def database_mistaken(scene: Scene) -> None:
    """Northbound answers where Southbound should, or the other way round."""
    with _impostor(scene, _schema(scene, other=True)) as wrong, scene.daemon.diverted(*[wrong] * 3):
        scene.churn()


@functools.cache
def _another_cloud(site: Site, node: str) -> Central:
    """Its provider network has the same physical name, and a VM on a chassis with this name."""
    central = Central(site.add_host(f"beside-{node}"))
    cloud, sb = Cloud(central), central.sb
    network = cloud.network("their network", "192.0.2.0/24", physnet="physnet1")
    port = cloud.port("their port", network, "192.0.2.7")
    cloud.bind(port, site.node(node))
    until("their port", lambda: sb.select("Port_Binding", "_uuid", logical_port=port.id))
    sb.transact(
        insert("Encap", "encap", type="geneve", ip="192.0.2.200", chassis_name=node),
        insert("Chassis", "it", name=node, hostname=site.node(node).hostname, encaps=Ref("encap")),
        insert("Chassis_Private", "private", name=node, chassis=Ref("it")),
        update("Port_Binding", None, chassis=Ref("it"), up=True)
        | {"where": [["logical_port", "==", port.id]]},
    )
    until("their port to be up", lambda: central.nb.get("Logical_Switch_Port", "up", name=port.id))
    central.host.stop("ovn-northd")
    return central


def _their_server(scene: Scene) -> Path:
    """In half of the faults, the other cloud knows no chassis of the victim's name."""
    known = scene.random.choice(NODES)
    scene.note(f"which has a {known}")
    central = _another_cloud(scene.site, known)
    return (central.nb if scene.daemon.driver == "nb" else central.sb).path


@fault()
def another_cloud_answers(scene: Scene) -> None:
    daemon, theirs = scene.daemon, _their_server(scene)
    daemon.relay.targets = [theirs] * 3
    if scene.random.random() < 0.5:
        scene.note("at the start")
        daemon.restart()
    else:
        daemon.relay.disconnect_clients()

    def unreported() -> list[str]:
        reported = daemon.reports('"kind": "mismatch"')
        return [] if reported else [f"{scene.node.name} does not report the wrong database"]

    scene.checker.expect(unreported, scene.node_checker.wrong_objects)
    scene.churn()
    daemon.reconnect()
    daemon.relay.disconnect_clients()


@fault()
def reloaded_with_another_cloud(scene: Scene) -> None:
    """A reload that is not refused leaves the daemon deaf to its own cloud."""
    daemon = scene.daemon
    daemon.use_remote(_their_server(scene))
    with daemon.expect_log(" reload"):
        daemon.signal(signal.SIGHUP)
    scene.churn()
    scene.expect_addresses()
    daemon.use_remote(*daemon.relay.paths)


@fault()
def cluster_restarted(scene: Scene) -> None:
    scene.churn()
    members = scene.daemon.cluster.members
    for member in members:
        member.kill()
    for member in scene.random.sample(members, len(members)):
        member.start()


@fault()
def compaction(scene: Scene) -> None:
    scene.churn(0)
    for member in scene.daemon.cluster.members:
        # It refuses if it has nothing new, or must hand over the lead first.
        with contextlib.suppress(RuntimeError):
            member.control("ovsdb-server/compact")
    scene.daemon.relay.disconnect_clients()
    scene.churn()


@fault()
def schema_upgrade(scene: Scene) -> None:
    cluster = scene.daemon.cluster
    schema = request(cluster.leader().path, "get_schema", cluster.name)
    major, minor, patch = map(int, schema["version"].split("."))
    schema["version"] = f"{major}.{minor}.{patch + 1}"
    schema.pop("cksum", None)
    table = "Logical_Switch_Port" if scene.daemon.driver == "nb" else "Port_Binding"
    schema["tables"][table]["columns"][f"added_{patch}"] = {"type": "string"}
    file = cluster.host.directory / "upgrade.ovsschema"
    file.write_text(json.dumps(schema))
    scene.churn()
    convert = "ovsdb-client", "convert", cluster.remote, str(file)
    until("the conversion", lambda: not cluster.host.run(*convert, check=False).returncode)
    scene.churn(0)


@fault("all")
def restored_from_old_backup(scene: Scene) -> None:
    """Both databases become new clusters, with floating IPs that had gone and without new ones."""
    central, model = scene.site.central, scene.world.model
    backups = {cluster: cluster.back_up() for cluster in (central.nb, central.sb)}
    floating = dict(model.floating)
    scene.churn(only_rows=True)
    scene.checker.settle()
    model.floating = floating
    scene.world.history.note()
    central.host.stop("ovn-northd")
    for cluster, backup in backups.items():
        for member in cluster.members:
            member.kill()
        cluster.create(backup)
    central.start_northd()
    for node in scene.site.nodes:
        node.control_controller("sb-cluster-state-reset")
