"""Terraform itself, and the requests that Kubernetes' two controllers send with their defaults.

The requests follow pkg/openstack/loadbalancer.go of cloud-provider-openstack, and
pkg/cloud/services/loadbalancer of cluster-api-provider-openstack, as of July and August 2026.
"""

import json
import os
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest
from observe import assert_all_active, assert_nothing_left
from world import WEB_1, WEB_2, eventually

from cloud_api import Refused

TERRAFORM = Path(sys.prefix).with_name("terraform")
FRONT, BACK = "10.0.1.0/24", "10.0.2.0/24"
NODES = {"web-1": WEB_1, "web-2": WEB_2}

both_names = pytest.mark.parametrize("provider", ["ovn", "ovn-reconciler"])


@pytest.fixture(autouse=True)
def leaves_nothing(world, tenant):
    def filters():
        tables = ("Port_Group", "Address_Set", "ACL")
        return {table: {row["_uuid"] for row in world.rows("nb", table)} for table in tables}

    before = filters()
    yield
    eventually(lambda: assert_nothing_left(world))
    assert filters() == before


def await_members(client, vip, names, protocol="TCP", port=80):
    """Wait until exactly these members answer and no flow is lost. Return how often each does."""

    def check():
        found = Counter()
        while found.total() < 100 and None not in found:
            found[client.ask(protocol, vip, port)] += 1
        assert set(found) == set(names), found
        return found

    return eventually(check)


def assert_shut_out(world, client, vip, protocol="TCP", port=80):
    world.await_flows()
    assert client.ask(protocol, vip, port) is None


class Terraform:
    """Runs as the tenant's own user, who is no administrator."""

    def __init__(self, directory):
        assert TERRAFORM.exists(), "Terraform is missing: put micromamba on PATH, and run again"
        self.directory = directory
        shutil.copy(Path(__file__).with_name("terraform") / "main.tf", directory)
        self.run("init", f"-plugin-dir={TERRAFORM}/plugins")

    def run(self, command, *args):
        user = {"OS_USERNAME": "tenant", "OS_PROJECT_NAME": "tenant"}
        done = subprocess.run(
            [TERRAFORM / "bin/terraform", command, "-no-color", *args],
            cwd=self.directory,
            # The first variable keeps Terraform from asking its maker for a newer version.
            env={**os.environ, "CHECKPOINT_DISABLE": "1", "TF_INPUT": "0", **user},
            capture_output=True,
            text=True,
            check=False,
            timeout=600,
        )
        assert done.returncode == 0, f"{command}:\n{done.stdout[-4000:]}{done.stderr[-4000:]}"
        return done.stdout

    def apply(self, variables):
        """Apply, and fail unless a second plan is empty."""
        (self.directory / "terraform.tfvars.json").write_text(json.dumps(variables))
        output = self.run("apply", "-auto-approve")
        self.run("plan", "-detailed-exitcode")
        return output


@pytest.mark.full
@both_names
def test_terraform_creates_changes_and_destroys(world, reconciler, tmp_path, provider):
    terraform = Terraform(tmp_path)
    members = {
        "web-1": {"address": WEB_1, "weight": 4, "subnet_id": world.subnets[BACK]["id"]},
        "web-2": {"address": WEB_2, "weight": 1},
    }
    variables = {
        "provider_name": provider,
        "vip_subnet_id": world.subnets[FRONT]["id"],
        "allowed_cidrs": [FRONT],
        "members": members,
    }
    assert "6 added" in terraform.apply(variables)
    vip = terraform.run("output", "-raw", "vip")
    assert assert_all_active(world)["loadbalancers"][0]["provider"] == provider
    await_members(world.client, vip, NODES)
    # The expected share is 80 of 100, with a standard deviation of 4.
    assert await_members(world.client, vip, NODES)["web-1"] > 62
    assert_shut_out(world, world.web_1, vip)

    members["web-1"]["weight"] = 0
    assert "0 added, 2 changed, 0 destroyed" in terraform.apply(
        variables | {"allowed_cidrs": [BACK]}
    )
    await_members(world.web_1, vip, ["web-2"])
    assert_shut_out(world, world.client, vip)
    eventually(reconciler.nothing_to_do)

    assert "6 destroyed" in terraform.run("destroy", "-auto-approve")


class Service:
    """A Kubernetes Service on TCP and UDP port 80, as cloud-provider-openstack asks for it."""

    NAME = "kube_service_kubernetes_default_web"

    def __init__(self, tenant, provider, *, affinity=False, monitor=False, local=False):
        self.tenant, self.provider = tenant, provider
        self.affinity, self.monitor = affinity, monitor
        # The controller turns several features off for this one name.
        self.limited = provider == "ovn"
        self.probes_http = monitor and local and not self.limited

    def members(self, *nodes):
        more = {"monitor_port": 32000} if self.probes_http else {}
        return [self.tenant.member_of(NODES[node], name=node, **more) for node in nodes]

    def pool(self, index, protocol, nodes):
        pool = {
            "name": f"pool_{index}_{self.NAME}",
            "protocol": protocol,
            "lb_algorithm": "ROUND_ROBIN",
            "members": self.members(*nodes),
        }
        if self.affinity:
            pool["session_persistence"] = {"type": "SOURCE_IP"}
        if self.monitor:
            probe = {"type": "UDP-CONNECT" if protocol == "UDP" else protocol}
            if self.probes_http:
                probe = {"type": "HTTP", "url_path": "/healthz"}
                probe |= {"http_method": "GET", "expected_codes": "200"}
            timers = {"delay": 5, "timeout": 3, "max_retries": 1, "max_retries_down": 3}
            pool["healthmonitor"] = {"name": f"monitor_{index}_{self.NAME}", **probe, **timers}
        return pool

    def listener(self, index, protocol, nodes):
        listener = {
            "name": f"listener_{index}_{self.NAME}",
            "protocol": protocol,
            "protocol_port": 80,
            "connection_limit": -1,
            "tags": [self.NAME],
            "default_pool": self.pool(index, protocol, nodes),
        }
        if not self.limited:
            listener |= {
                "timeout_client_data": 50000,
                "timeout_member_connect": 5000,
                "timeout_member_data": 50000,
                "timeout_tcp_inspect": 0,
                "allowed_cidrs": ["0.0.0.0/0"],
            }
        return listener

    def create(self, *nodes):
        """Create the whole tree in one call, and give it a floating IP."""
        world = self.tenant.world
        balancer = self.tenant.balancer(
            None,
            *(self.listener(index, each, nodes) for index, each in enumerate(("TCP", "UDP"))),
            name=self.NAME,
            description="Kubernetes external service default/web from cluster kubernetes",
            provider=self.provider,
            tags=[self.NAME],
            vip_subnet_id=world.subnets[FRONT]["id"],
        )
        self.floating_ip = world.floating_ip(None, balancer.fields["vip_port_id"])
        self.balancer = balancer
        return balancer.fields["vip_address"]

    def update_each(self, collection, suffix, body):
        for child in self.balancer.fields[collection]:
            self.balancer.send("PUT", f"{collection}/{child['id']}{suffix}", body)

    def set_nodes(self, *nodes):
        self.update_each("pools", "/members", {"members": self.members(*nodes)})

    def set_source_ranges(self, *ranges):
        self.update_each("listeners", "", {"listener": {"allowed_cidrs": ranges}})

    def delete(self):
        self.tenant.world.remove_floating_ip(self.floating_ip)
        self.balancer.cascade()


@both_names
@pytest.mark.parametrize(
    "monitor",
    [False, pytest.param(True, marks=pytest.mark.full)],
    ids=["defaults", "create-monitor"],
)
def test_service_follows_its_nodes(world, tenant, reconciler, provider, monitor):
    service = Service(tenant, provider, monitor=monitor)
    vip = service.create("web-1")
    for protocol in ("TCP", "UDP"):
        await_members(world.client, vip, ["web-1"], protocol)
    for nodes in (["web-1", "web-2"], ["web-2"]):
        service.set_nodes(*nodes)
        for protocol in ("TCP", "UDP"):
            await_members(world.client, vip, nodes, protocol)
    assert_all_active(world)
    eventually(reconciler.nothing_to_do)
    service.delete()


@pytest.mark.full
def test_service_changes_its_source_ranges(world, tenant):
    # Under the name `ovn` the controller sends no ranges to Octavia.
    service = Service(tenant, "ovn-reconciler")
    vip = service.create("web-2")
    service.set_source_ranges(BACK, "198.51.100.0/24")
    for protocol in ("TCP", "UDP"):
        await_members(world.web_1, vip, ["web-2"], protocol)
        assert_shut_out(world, world.client, vip, protocol)
    service.set_source_ranges("0.0.0.0/0")
    for protocol in ("TCP", "UDP"):
        await_members(world.client, vip, ["web-2"], protocol)
    service.delete()


@pytest.mark.full
@both_names
def test_service_with_client_ip_affinity_keeps_a_client_on_one_node(world, tenant, provider):
    service = Service(tenant, provider, affinity=True)
    vip = service.create(*NODES)
    world.await_flows()
    for protocol in ("TCP", "UDP"):
        first = world.client.ask(protocol, vip, 80)
        assert first in NODES
        assert all(world.client.ask(protocol, vip, 80) == first for _ in range(30))
    service.delete()


@pytest.mark.full
def test_service_with_local_traffic_and_a_monitor_needs_the_old_name(world, tenant):
    with pytest.raises(Refused, match=r"501.*monitor type HTTP\. Use TCP or UDP-CONNECT"):
        Service(tenant, "ovn-reconciler", monitor=True, local=True).create(*NODES)
    assert_nothing_left(world)
    # A node without a pod does not answer on the node port.
    world.web_1.stop()
    service = Service(tenant, "ovn", monitor=True, local=True)
    await_members(world.client, service.create(*NODES), ["web-2"])
    service.delete()


@pytest.mark.full
@both_names
def test_cluster_api_builds_its_balancer_piece_by_piece(world, tenant, provider):
    limited = provider == "ovn"
    balancer = tenant.balancer(None, provider=provider, vip_subnet_id=world.subnets[BACK]["id"])
    listener = balancer.listener("TCP", 6443, **({} if limited else {"allowed_cidrs": [FRONT]}))
    pool = balancer.pool(
        "TCP", listener, lb_algorithm="SOURCE_IP_PORT" if limited else "ROUND_ROBIN"
    )
    pool.monitor(delay=10, timeout=5, max_retries=5, max_retries_down=3)
    pool.member(WEB_2, subnet_id=None)
    vip = balancer.fields["vip_address"]
    await_members(world.client, vip, ["web-2"], port=6443)
    if not limited:
        assert_shut_out(world, world.web_1, vip, port=6443)
    balancer.cascade()
