"""Faults of OVN's control plane, each of which ends with its block."""

import contextlib
import json
import signal

from rig.central import SCHEMAS
from rig.ovsdb import set_keys
from rig.relay import Relay
from rig.switch import TOP
from rig.wait import until


def status(agent):
    def ask():
        return agent.command("status", "--format", "json", check=False).stdout

    return json.loads(until(f"the daemon of {agent.node.name} to answer", ask))


def await_problem(agent, kind, text=""):
    def is_listed():
        problems = status(agent)["problems"]
        return any(it["kind"] == kind and text in it["text"] for it in problems)

    until(f"{agent.node.name} to report {kind} {text}", is_listed)


def await_ready(*agents):
    for agent in agents:
        until(f"{agent.node.name} to be ready", lambda agent=agent: status(agent)["ready"])


def reload(agent, old, new):
    """Replace some text in the configuration, and return why the daemon refuses it, if it does."""

    def verdicts():
        return [line for line in agent.log().splitlines() if " reload" in line]

    before = len(verdicts())
    assert old in agent.config.read_text()
    agent.config.write_text(agent.config.read_text().replace(old, new))
    agent.node.host.send(agent.daemon, signal.SIGHUP)
    [verdict] = until("the reload", lambda: verdicts()[before:])
    return verdict if "refused" in verdict else None


@contextlib.contextmanager
def suspended(host, daemon):
    host.send(daemon, signal.SIGSTOP)
    try:
        yield
    finally:
        host.send(daemon, signal.SIGCONT)


@contextlib.contextmanager
def stopped_controller(fleet, node):
    """Stop ovn-controller cleanly, as a package upgrade does."""
    node.stop_controller(unregister=True)
    try:
        yield
    finally:
        node.start_controller()
        fleet.settle()


@contextlib.contextmanager
def wiped_southbound(fleet):
    """Replace the Southbound database with an empty one, while every ovn-controller is late."""
    sb = fleet.lab.central.sb
    for node in fleet.nodes:
        node.host.send("ovn-controller", signal.SIGSTOP)
    try:
        sb.host.stop(sb.name, signal.SIGTERM)
        sb.file.unlink()
        sb.host.run("ovsdb-tool", "create", str(sb.file), str(SCHEMAS / "ovn-sb.ovsschema"))
        sb.start()
        until("ovn-northd to refill it", lambda: sb.select("Port_Binding", "_uuid"))
        yield
    finally:
        # A standby that registered first would take the gateway, which is a real move.
        fleet.active.host.send("ovn-controller", signal.SIGCONT)
        until("the gateway to be claimed", lambda: fleet.active.holds(fleet.router.redirect_port))
        for node in fleet.nodes:
            node.host.send("ovn-controller", signal.SIGCONT)
        for vm in fleet.vms.values():
            until("the VMs to be claimed", lambda vm=vm: vm.node.holds(vm.port.id))
        fleet.settle()


class Line:
    """Leads a daemon to OVN through a relay, and with it the node's ovn-controller if asked to."""

    def __init__(self, agent, *, with_controller=False):
        self.agent, self.with_controller = agent, with_controller
        self.databases = agent.node.central.nb, agent.node.central.sb
        paths = [agent.node.host.directory / f"to-{db.name}.sock" for db in self.databases]
        self.relay = Relay(paths, [db.path for db in self.databases])

    def _point_controller(self, path):
        keys = {"ovn-remote": f"unix:{path}"}
        if self.with_controller:
            self.agent.node.switch.db.transact(set_keys(TOP, None, "external_ids", keys))

    def __enter__(self):
        text = self.agent.config.read_text()
        rerouted = text
        for db, path in zip(self.databases, self.relay.paths, strict=True):
            rerouted = rerouted.replace(str(db.path), str(path))
        assert reload(self.agent, text, rerouted) is None
        self._point_controller(self.relay.paths[1])
        until("the connections", lambda: len(self.relay.clients) == 1 + self.with_controller)
        self.agent.node.central.settle()
        return self

    def __exit__(self, *_):
        self._point_controller(self.databases[1].path)
        self.relay.disconnect_clients()
        self.relay.close()

    @contextlib.contextmanager
    def leading_to(self, *targets, silently=False):
        """Send new connections elsewhere. The open ones are closed, or else fall silent."""
        usual, self.relay.targets = self.relay.targets, targets
        for client in self.relay.clients:
            client.muted = silently
        if not silently:
            self.relay.disconnect_clients()
        try:
            yield
        finally:
            self.relay.targets = usual
            self.relay.disconnect_clients()

    def silent(self):
        return self.leading_to(None, None, silently=True)


@contextlib.contextmanager
def cut_tunnels(fleet, node):
    """Have the leaf drop Geneve from and to a node. Its BGP sessions and its own traffic go on."""
    rules = [f"{side} {node.loopback} ipproto udp dport 6081 blackhole" for side in ("from", "to")]
    fleet.leaf.host.ip(*(f"rule add {rule}" for rule in rules))
    try:
        yield
    finally:
        fleet.leaf.host.ip(*(f"rule del {rule}" for rule in rules))
