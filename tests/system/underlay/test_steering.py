"""`steering = table`: one rule for each table and family carries every kind of address."""

import signal

import pytest

from rig import ping, recorder, state
from rig.wait import until_equal

from .site import DRIVERS, DRIVERS_NB_IF_FULL, KINDS


def rules(site):
    return {
        item.subject
        for item in state.read(site.node)
        if item.kind == "rule" and "pref 32000" in item.detail
    }


@pytest.mark.parametrize("driver", DRIVERS_NB_IF_FULL)
def test_switching_the_steering_either_way_loses_no_packet(site, driver):
    with site.agent(driver) as agent:
        site.expect_service()
        # The node may be served from an earlier test, and a daemon that is still starting
        # refuses a reload.
        site.probe()
        by_address, before = agent.config.read_text(), rules(site)
        by_table = by_address.replace("[DEFAULT]", "[DEFAULT]\nsteering = table")
        watched = (KINDS[kind] for kind in ("vm", "vlan-vm-ipv6", "tenant-vm"))
        with ping.lossless(site.leaf.host, *watched), recorder.updates(site.leaf) as updates:
            for text, expected in (by_table, {"0.0.0.0/0", "::/0"}), (by_address, before):
                agent.config.write_text(text)
                site.node.host.send(agent.daemon, signal.SIGHUP)
                until_equal("the rules", lambda: rules(site), expected)
                site.reach(*KINDS.values())
        assert updates == []


@pytest.mark.full
@pytest.mark.parametrize("driver", DRIVERS)
def test_a_new_node_serves_every_kind_of_address_with_two_rules(site, driver):
    site.wipe()
    with site.agent(driver, steering="table") as agent:
        site.expect_service()
        assert rules(site) == {"0.0.0.0/0", "::/0"}
        with site.silence():
            agent.stop(signal.SIGKILL)
            agent.start()
    site.agent(driver).command("apply")
