"""A gateway that is cut off gives up its addresses, and one that has only lost OVN does not."""

import pytest

from rig.fleet import ON_GATEWAY
from rig.wait import until

from .faults import Line, await_problem, await_ready, cut_tunnels, reload, status, suspended


@pytest.fixture
def local_vm(fleet, undo):
    """Give the active gateway a VM of its own, and return its address."""
    port = fleet.cloud.port("on the gateway", fleet.public, "203.0.113.12")
    undo(fleet.cloud.delete_port, port)
    undo(fleet.lab.boot(port, fleet.active).destroy)
    return port.ips[0]


def test_a_gateway_that_loses_ovn_and_its_tunnels_is_fenced(fleet, agents, local_vm):
    agent, with_vm = agents[fleet.active], {local_vm: fleet.active}
    fleet.expect_service(with_vm)
    with Line(agent, with_controller=True) as line:
        with line.silent(), cut_tunnels(fleet, fleet.active), fleet.withdrawals() as withdrawn:
            with fleet.lossless(local_vm):
                fleet.expect_service(with_vm | dict.fromkeys(ON_GATEWAY, fleet.standby))
            # In a slow guest, a flap of BFD can move the gateway before the fence does.
            until("the cause in the log", lambda: "its gateway is fenced" in agent.log())
        assert withdrawn == set(ON_GATEWAY)
        fleet.settle()
        fleet.expect_service(with_vm)
        await_ready(agent)


@pytest.mark.full
def test_a_gateway_that_loses_ovn_and_whose_ovs_vswitchd_hangs_is_fenced(fleet, agents):
    with Line(agents[fleet.active], with_controller=True) as line:
        with line.silent(), suspended(fleet.active.host, "ovs-vswitchd"):
            fleet.expect_service(dict.fromkeys(ON_GATEWAY, fleet.standby))
        fleet.settle()
        fleet.expect_service()


@pytest.mark.full
def test_an_outage_alone_fences_nothing_and_a_reload_can_set_max_stale_age(fleet, agents):
    agent = agents[fleet.active]
    with Line(agent) as line:
        with line.silent():
            with fleet.withdrawals() as withdrawn, fleet.lossless(*ON_GATEWAY):
                await_problem(agent, "source", "no answer")
            assert withdrawn == set()
            assert reload(agent, "[DEFAULT]\n", "[DEFAULT]\nmax_stale_age = 5\n") is None
            fleet.leaf.expect(fleet.routes(dict.fromkeys(ON_GATEWAY)))
        fleet.expect_service()


@pytest.mark.full
def test_max_stale_age_counts_from_the_last_message(fleet, agents, undo):
    agent = agents[fleet.active]
    assert reload(agent, "[DEFAULT]\n", "[DEFAULT]\nmax_stale_age = 10\n") is None
    with Line(agent) as line, line.silent():
        undo(fleet.cloud.schedule, fleet.router, fleet.active, fleet.standby)
        fleet.cloud.schedule(fleet.router, fleet.standby, fleet.active)
        fleet.expect_service(dict.fromkeys(ON_GATEWAY, fleet.standby))
        # The connection has not timed out, so the age cannot have counted from its loss.
        assert line.relay.ended == 0
        assert status(agent)["node"]["counters"]["withdrawals"] == len(ON_GATEWAY)
