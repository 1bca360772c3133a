"""With no change in OVN and no periodic pass, the daemon undoes damage to the host."""

import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from rig import state
from rig.ovsdb import update
from rig.wait import until, until_equal

from .site import DRIVERS_NB_IF_FULL, KINDS


@pytest.fixture(scope="module", params=DRIVERS_NB_IF_FULL)
def agent(site, form, request):
    site.agent(request.param).command("apply")
    with site.agent(request.param) as agent:
        site.probe()
        site.expect_service()
        yield agent


@pytest.fixture
def good(site, agent):
    return state.read(site.node)


def expect_repair(site, good):
    until_equal("the repair", lambda: state.read(site.node), good)
    site.expect_service()


def with_ofport(good, old, new):
    return {
        item._replace(detail=item.detail.replace(f"in_port={old} ", f"in_port={new} "))
        for item in good
    }


@pytest.mark.parametrize("kind", ["address", "rule", "route", "neighbour", "flow"])
def test_deleted_objects_come_back(site, good, kind):
    ours = {item for item in good - site.pristine if item.kind == kind}
    assert len(ours) > 1
    state.remove(site.node, ours)
    expect_repair(site, good)


@pytest.mark.parametrize("device", ["bgp-vrf", "bgp-nic", "br-ex.101"])
def test_a_deleted_device_comes_back(site, good, device):
    site.node.host.ip(f"link del {device}")
    expect_repair(site, good)


def test_proxy_sysctls_that_were_turned_off_come_back(site, good):
    state.remove(site.node, {item for item in good if item.kind == "sysctl"})
    expect_repair(site, good)


def test_a_bridge_taken_down_and_up_is_wired_again(site, good):
    site.node.host.ip("link set br-ex down", "link set br-ex up")
    expect_repair(site, good)


def test_frr_is_configured_again_after_its_restart(site, good):
    site.node.frr.stop()
    site.leaf.expect({})
    site.node.frr.start()
    expect_repair(site, good)


@pytest.mark.full
def test_addresses_whose_device_joins_the_vrf_as_zebra_starts_are_advertised(site, agent, good):
    host = site.node.host

    def resume():
        until("zebra to start", lambda: host.running("zebra"))
        host.send(agent.daemon, signal.SIGCONT)

    site.node.frr.stop()
    host.send(agent.daemon, signal.SIGSTOP)
    host.ip("link del bgp-nic", "link del bgp-vrf")
    site.leaf.expect({})
    with ThreadPoolExecutor() as pool:
        pool.submit(resume)
        site.node.frr.start()
    expect_repair(site, good)


def test_flows_come_back_after_a_restart_of_ovs_vswitchd(site, good):
    site.node.switch.stop()
    site.node.switch.start()
    expect_repair(site, good)


def test_flows_follow_a_renumbered_patch_port(site, good):
    switch, patch = site.node.switch, site.public.patch_port
    old = switch.ofport(patch)
    switch.change(update("Interface", patch, ofport_request=old + 50))
    expect_repair(site, with_ofport(good, old, old + 50))


def test_a_network_waits_for_its_late_patch_port(site, agent, good):
    node, patch = site.node, site.vlan.patch_port
    old = node.switch.ofport(patch)
    agent.stop()
    node.control_controller("debug/pause")
    try:
        node.switch.delete_port(patch)
        agent.start()
        site.leaf.expect(site.routes(dict.fromkeys([KINDS["vlan-vm"], KINDS["vlan-vm-ipv6"]])))
    finally:
        node.control_controller("debug/resume")
    node.control_controller("inc-engine/recompute")
    new = until("the patch port", lambda: node.switch.ofport(patch))
    expect_repair(site, with_ofport(good, old, new))
