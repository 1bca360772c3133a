"""Requests that are served as they are, refused outright, or large."""

import re
import time

import pytest
from observe import assert_all_active, assert_nothing_left
from scenarios import VIP
from world import WEB_1, WEB_2, eventually

from cloud_api import Refused, wait_for
from rig.expect import assert_served

from .common import BOTH, FIRST, OWN_NAME, SECOND, await_served, show

pytestmark = pytest.mark.full


@pytest.mark.parametrize("provider", ["ovn", OWN_NAME])
def test_security_groups_on_the_vip_are_refused(world, tenant, undo, finish, provider):
    group = world.create("security_group", name="nobody")
    undo(world.delete, "security-group", group)
    groups = {"vip_sg_ids": [group["id"]]}

    def assert_refused(*request):
        with pytest.raises(Refused, match="allowed_cidrs") as caught:
            tenant.submit(*request)
        assert caught.value.status == 501

    assert_refused("POST", "loadbalancers", tenant.balancer_of(VIP, provider=provider, **groups))
    assert_nothing_left(world)
    lb = tenant.balancer(VIP, provider=provider)
    assert_refused("PUT", lb.path, {"loadbalancer": groups})
    assert not lb.read()["vip_sg_ids"]
    assert_all_active(world)
    finish(lb)


def test_https_listener_passes_connections_through(world, tenant, publish, paths, finish):
    lb = publish(
        tenant.service_of("HTTPS", 443, *FIRST, *SECOND, monitored=True),
        tenant.service_of("TCP", 80, *SECOND),
        provider=OWN_NAME,
    )
    await_served(paths, BOTH, 443)
    assert_served(paths, {"web-2"})
    world.web_1.stop()
    await_served(paths, {"web-2"}, 443)
    assert_served(paths, {"web-2"}, 443)
    finish(lb)


@pytest.mark.parametrize("way", ["batch", "cascade"])
def test_deleting_300_members_is_reported_without_a_complaint(
    world, tenant, reconciler, publish, paths_4, finish, way
):
    many = [tenant.member_of(WEB_2, port) for port in range(9000, 9300)]
    lb = publish(tenant.service_of("TCP", 80, WEB_1, *many))
    _, pool = lb.nested(80)
    # On an idle machine, one report of all 300 would just fit into the default time.
    reconciler.stop()
    with reconciler.configured("[ovn_reconciler]\nreport_timeout = 15\n"):
        reconciler.start()
    logs = eventually(reconciler.leader).log, world.state / "log/octavia-driver-agent.log"
    sizes = [log.stat().st_size for log in logs]

    start = time.monotonic()
    if way == "batch":
        tenant.submit("PUT", f"{pool.path}/members", {"members": [tenant.member_of(WEB_1)]})
    else:
        tenant.submit("DELETE", f"{lb.path}?cascade=true")
    wait_for("the request to end", lambda: "PENDING" not in world.provisioning_status(lb.id), 2)
    show("seconds for the request", f"{time.monotonic() - start:.0f}")
    if way == "batch":
        assert len(assert_all_active(world)["members"]) == 1
        world.await_flows()
        assert_served(paths_4, {"web-1"})
        finish(lb)
    eventually(lambda: assert_nothing_left(world))

    daemon, agent = (
        log.read_bytes()[size:].decode() for log, size in zip(logs, sizes, strict=True)
    )
    assert lb.id in daemon and not re.findall(r".*\b(?:WARN|WARNING|ERROR) .*", daemon)
    assert not re.findall(r"(?i).*broken ?pipe.*", agent)
