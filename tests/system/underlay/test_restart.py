"""A node that is right is left alone, whatever happens to the daemon."""

import signal

import pytest

from rig import ping, recorder, state
from rig.ovsdb import set_keys
from rig.wait import until_equal

from .site import DRIVERS, GATEWAY_KINDS, KINDS


@pytest.fixture(params=DRIVERS)
def agent(site, form, request):
    site.agent(request.param).command("apply")
    with site.agent(request.param) as agent:
        site.probe()
        site.leaf.expect(site.routes())
        yield agent


def test_killing_and_restarting_the_daemon_writes_and_announces_nothing(site, agent):
    with ping.lossless(site.leaf.host, KINDS["vm"], KINDS["vlan-vm-ipv6"]), site.silence():
        agent.stop(signal.SIGKILL)
        agent.start()


def test_stopping_the_daemon_of_an_active_gateway_removes_nothing(site, agent):
    with ping.lossless(site.leaf.host, *(KINDS[kind] for kind in GATEWAY_KINDS)), site.silence():
        assert agent.stop(signal.SIGTERM) == 0
        agent.start()


def test_neutrons_heartbeat_writes_nothing(site, agent):
    with site.silence():
        for beat in range(5):
            key = {"neutron:liveness_check_at": f"2026-01-01 00:00:0{beat}"}
            site.lab.central.nb.transact(set_keys("NB_Global", None, "external_ids", key))
            site.lab.central.settle()


def test_an_address_released_while_the_daemon_was_down_goes_and_nothing_else_moves(site, agent):
    before = state.read(site.node)
    address = "203.0.113.150"
    site.cloud.floating_ip(site.router, address, site.vms["tenant"].port, distributed=True)
    try:
        site.leaf.expect(site.routes({address: site.node}))
        agent.stop(signal.SIGKILL)
    finally:
        site.cloud.delete_floating_ip(site.router, address)
    site.lab.central.settle()
    with recorder.writes(site.node) as writes, recorder.updates(site.leaf) as updates:
        agent.start()
        site.leaf.expect(site.routes())
        until_equal("its objects to go", lambda: state.read(site.node), before)
    assert {(w.subject.removesuffix("/32"), w.detail) for w in writes} == {(address, "delete")}
    assert updates == [("withdraw", f"{address}/32")]
