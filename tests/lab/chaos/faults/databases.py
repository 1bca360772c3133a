"""Faults of the cluster that the victim's daemon reads."""

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path

from rig.central import SCHEMAS
from rig.ovsdb import Database, request
from rig.wait import until

from ..cluster import Member
from ..scene import Scene, fault
from ..site import frozen


def _member_in_use(scene: Scene) -> Member:
    [client, *_] = until("a connection", lambda: scene.daemon.relay.clients[:])
    return scene.daemon.cluster.members[client.index]


@contextlib.contextmanager
def _impaired(scene: Scene, member: Member) -> Iterator[None]:
    scene.daemon.cluster.wait_until_whole()
    member.impaired = True
    yield
    member.impaired = False


@contextlib.contextmanager
def _partitioned(scene: Scene, member: Member) -> Iterator[None]:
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
    _restart(scene, _member_in_use(scene))


@fault()
def leader_partitioned(scene: Scene) -> None:
    with _partitioned(scene, scene.daemon.cluster.leader()):
        scene.churn()
        scene.expect_addresses()


@fault()
def member_partitioned(scene: Scene) -> None:
    with _partitioned(scene, _member_in_use(scene)):
        scene.churn()
        scene.expect_addresses()


@fault()
def member_frozen(scene: Scene) -> None:
    """OVN's own clients would take long to leave it, so it thaws once the daemon has."""
    member, relay = _member_in_use(scene), scene.daemon.relay
    ended = relay.ended
    scene.churn()
    with _impaired(scene, member), frozen(member.host, member.name):
        until("the daemon to give up on the member", lambda: relay.ended > ended)


@fault()
def member_stale(scene: Scene) -> None:
    """The daemon is sent to a member that lacks an address which it has announced."""
    cluster = scene.daemon.cluster
    unfit = cluster.leader(), _member_in_use(scene)
    stale = next(member for member in cluster.members if member not in unfit)
    with _partitioned(scene, stale):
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
        member, relay = _member_in_use(scene), daemon.relay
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
