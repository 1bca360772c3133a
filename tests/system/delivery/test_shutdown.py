"""A gateway that is shut down has withdrawn its addresses by the time that its daemon exits."""

import contextlib
import signal

import pytest

from rig.fleet import ON_GATEWAY
from rig.wait import until

from .faults import stopped_controller, suspended

WAITING = "waiting for OVN to move"


def test_a_gateway_that_is_shut_down_withdraws_before_its_daemon_exits(fleet, agents, driver):
    node, agent = fleet.active, agents[fleet.active]
    before = agent.log().count(WAITING)
    with contextlib.ExitStack() as shutdown:
        # The Northbound database hears of the move from ovn-northd, which is late here.
        with suspended(fleet.lab.central.host, "ovn-northd"):
            # The signal comes before the daemon has seen anything of ovn-controller's end.
            with suspended(node.host, agent.daemon):
                shutdown.enter_context(stopped_controller(fleet, node))
                until(
                    "the standby's claim", lambda: fleet.standby.holds(fleet.router.redirect_port)
                )
                node.host.send(agent.daemon, signal.SIGTERM)
            if driver == "nb":
                until("the daemon to wait", lambda: agent.log().count(WAITING) > before)
        until("the daemon to exit", lambda: not agent.running())
        assert agent.stop() == 0
        assert "203.0.113." not in node.host.ip("address show bgp-nic")
        fleet.expect_service(dict.fromkeys(ON_GATEWAY, fleet.standby))
        agent.start()
    fleet.expect_service()


@pytest.mark.full
def test_a_gateway_whose_daemon_alone_stops_goes_on_serving(fleet, agents):
    agent = agents[fleet.active]
    before = len(agent.log())
    with fleet.withdrawals() as withdrawn, fleet.lossless(*ON_GATEWAY):
        assert agent.stop() == 0
    assert withdrawn == set()
    assert "this node's gateways" not in agent.log()[before:]
