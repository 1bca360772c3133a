"""Replacing ovn-bgp-agent on a live node, and going back."""

import signal

import pytest

from rig import ping, recorder
from rig.agent import Peer
from rig.cloud import host_prefix

from .site import DRIVERS_NB_IF_FULL, KINDS, PROBE


@pytest.mark.parametrize("driver", DRIVERS_NB_IF_FULL)
def test_takeover_and_rollback_lose_no_packet_and_withdraw_nothing(site, driver):
    site.wipe()
    # The old agent's Northbound driver announces nothing, so it always runs the Southbound one.
    with site.agent("sb", Peer) as old:
        old.wait_for_syncs(1)
        old.wait_for_syncs(1, "frr_sync")
        site.expect_service()
        with ping.lossless(site.leaf.host, *KINDS.values()), recorder.updates(site.leaf) as updates:
            old.stop(signal.SIGKILL)
            with recorder.writes(site.node) as writes, site.agent(driver) as new:
                site.probe()
                new.command("plan", "--check", "--no-daemon")
                new.stop()
            old.start()
            old.wait_for_syncs(1)
            site.expect_a_new_vm_to_be_announced()
    assert {prefix for _, prefix in updates} == {host_prefix(PROBE)}
    if driver == "sb":
        # The old agent makes no NDP proxy for a subnet that has only VMs.
        proxy = site.vlan.gateways[1]
        assert {write.subject.removesuffix("/32") for write in writes} == {PROBE, proxy}
