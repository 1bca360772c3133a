"""The image under crun, with the mounts and the command line that edpm-ansible gives the agent."""

import json
import signal

import pytest

from operations.conftest import ADDRESSES
from rig import ping, recorder
from rig.agent import Peer
from rig.cloud import host_prefix
from rig.wait import until

from . import container as runtime
from . import edpm

NEWCOMER = "203.0.113.12"


@pytest.fixture(scope="module")
def bundle(packages, tmp_path_factory):
    return runtime.unpack(packages / "bundle.tar", tmp_path_factory.mktemp("bundle"))


@pytest.fixture(scope="module")
def volumes(lab, control_groups, tmp_path_factory):
    return edpm.prepare(lab.nodes[0], tmp_path_factory.mktemp("edpm"))


@pytest.fixture
def container(node, bundle, volumes):
    return runtime.Container(node.host, bundle, volumes)


def until_ready(container):
    def is_ready():
        assert container.running(), container.log()
        return not container.exec("ovn-reconciler", "status", check=False).returncode

    until("the container to be ready", is_ready)


def until_it_says(container, text):
    until(
        f"the container to say {text!r}", lambda: text in container.log() or not container.running()
    )
    assert text in container.log()


def test_it_takes_over_from_the_agent_and_the_leaf_loses_no_ping(lab, node, container, packages):
    config = json.loads((packages / "docker-config.json").read_text())["config"]
    kind, *health_check = config["Healthcheck"]["Test"]
    assert kind == "CMD"
    # The old agent's Northbound driver announces nothing in this rig.
    with Peer(node, "sb") as old:
        old.wait_for_syncs(1)
        old.wait_for_syncs(1, "frr_sync")
        ping.reach(lab.leaf.host, *ADDRESSES)
        with ping.lossless(lab.leaf.host, *ADDRESSES), recorder.updates(lab.leaf) as updates:
            old.stop(signal.SIGKILL)
            with container:
                until_ready(container)
                container.exec(*health_check)
                container.exec("ovn-reconciler", "plan", "--check")
                container.exec("ovn-reconciler", "check")
                assert container.stop() == 0
            with container:
                port = lab.cloud.port("newcomer", lab.public, NEWCOMER)
                vm = lab.boot(port, node)
                ping.reach(lab.leaf.host, NEWCOMER)
                container.send(signal.SIGSTOP)
                assert container.exec(*health_check, check=False).returncode == 1
    vm.destroy()
    lab.cloud.delete_port(port)
    assert updates == [("announce", host_prefix(NEWCOMER))]


def test_it_takes_the_agents_command_line_in_place_of_its_own(lab, container):
    """OpenStack-Helm gives a command, and mounts neither Kolla's files nor /etc/iproute2."""
    source, _ = container.volumes.pop(f"{edpm.KOLLA}/src")
    del container.volumes[f"{edpm.KOLLA}/config.json"], container.volumes["/etc/iproute2"]
    container.volumes["/etc/ovn-bgp-agent"] = (source / "etc/ovn-bgp-agent", "ro")
    files = ("bgp-agent.conf", "10-neutron-ovn.conf")
    container.command = ["ovn-bgp-agent", *(f"--config-file=/etc/ovn-bgp-agent/{f}" for f in files)]
    with container:
        until_ready(container)
        ping.reach(lab.leaf.host, *ADDRESSES)


def without(place):
    return lambda container: container.volumes.pop(place)


def not_privileged(*capabilities):
    def change(container):
        container.capabilities = [*runtime.USUAL_CAPABILITIES, *capabilities]
        container.read_only = ["/proc/sys"]

    return change


def with_own_network(container):
    container.namespaces.append("network")


SLIPS = {
    "config.json": (
        without(f"{edpm.KOLLA}/config.json"),
        f"mount Kolla's {edpm.KOLLA}/config.json",
    ),
    "files": (without(f"{edpm.KOLLA}/src"), "/etc/ovn-bgp-agent/*, which is not in the container"),
    "key": (without(edpm.KEY), edpm.KEY),
    "frr": (without("/run/frr"), "in a container, mount /run/frr"),
    "openvswitch": (without("/run/openvswitch"), "in a container, mount /run/openvswitch"),
    "capability": (not_privileged(), "--cap-add NET_ADMIN"),
    "sysctls": (not_privileged("CAP_NET_ADMIN"), "--privileged"),
    "network": (with_own_network, "--network host"),
}


@pytest.mark.parametrize("slip", SLIPS)
def test_what_the_container_lacks_is_named(node, container, slip):
    change, message = SLIPS[slip]
    node.host.sysctl("net/ipv4/conf/br-ex/proxy_arp", "0")
    change(container)
    with container:
        until_it_says(container, message)
        # FRR may yet start, and the sysctls are only part of the work. For the rest it gives up.
        if slip not in ("frr", "sysctls"):
            until("the container to end", lambda: not container.running())
            assert container.stop() == 2
