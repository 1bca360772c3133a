"""`check` and `status` against the real APIs."""

import json

import pytest
from scenarios import VIP
from world import WEB_1

pytestmark = pytest.mark.full


def problems(reconciler, *more, status):
    checks = json.loads(reconciler.run("check", "--format=json", *more, status=status))["checks"]
    return {check["check"]: check["text"] for check in checks if check["verdict"] != "ok"}


def test_check_tells_an_administrator_from_a_member_of_one_project(tenant, reconciler, tmp_path):
    assert problems(reconciler, status=0) == {}

    member = tmp_path / "member.conf"
    text = reconciler.config.read_text()
    for option in ("username", "project_name"):
        text = text.replace(f"{option} = admin", f"{option} = tenant")
    member.write_text(text)
    admin, reconciler.config = reconciler.config, member
    try:
        found = problems(reconciler, status=1)
    finally:
        reconciler.config = admin
    assert found == dict.fromkeys(
        ("octavia", "neutron"), "the credentials cannot see every project"
    )


def test_status_shows_the_leader_and_its_load_balancers(tenant, reconciler, finish):
    balancer = tenant.balancer(VIP, tenant.service_of("TCP", 80, WEB_1))
    state = f"/proc/{reconciler.leader().process.pid}/root/run/ovn-reconciler-octavia"
    status = json.loads(reconciler.run("status", "--format=json", "--state-dir", state))
    shown = status["load_balancers"]
    assert (shown["leader"], shown["count"], status["node"]) == (True, 1, None)
    assert {source["name"] for source in shown["sources"]} >= {"octavia", "neutron", "northbound"}
    finish(balancer)
