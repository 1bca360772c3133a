"""A database that does not know the node, or is another cloud's, costs no packets."""

import contextlib
import re

import pytest

from rig import ping
from rig.central import Central
from rig.cloud import Cloud
from rig.fleet import DISTRIBUTED_FIP, ON_COMPUTE, ON_GATEWAY, PROVIDER_VM
from rig.wait import until

from .faults import (
    Line,
    await_problem,
    await_ready,
    reload,
    stopped_controller,
    wiped_southbound,
)


def test_a_stop_of_ovn_controller_costs_a_compute_node_no_ping(fleet, agents):
    agent = agents[fleet.compute]
    with fleet.withdrawals() as withdrawn:
        with contextlib.ExitStack() as outage, fleet.lossless(*ON_COMPUTE):
            outage.enter_context(stopped_controller(fleet, fleet.compute))
            await_problem(agent, "mismatch", "binds no chassis")
            # A daemon that starts meanwhile finds the same.
            agent.stop()
            agent.start()
            await_problem(agent, "mismatch", "binds no chassis")
        await_ready(agent)
        fleet.expect_service()
    assert withdrawn == set()


def test_a_wiped_southbound_database_withdraws_nothing(fleet, agents):
    gateway = agents[fleet.active]
    start = len(gateway.log())
    with fleet.withdrawals() as in_all:
        with (
            contextlib.ExitStack() as outage,
            fleet.withdrawals() as in_outage,
            fleet.lossless(*ON_COMPUTE, *ON_GATEWAY),
        ):
            outage.enter_context(wiped_southbound(fleet))
            await_problem(agents[fleet.compute], "mismatch", "binds no chassis")
            await_problem(gateway, "mismatch", "no chassis claims")
        await_ready(*agents.values())
        fleet.expect_service()
    assert in_outage == set()
    # The returning ovn-controllers make their tunnels anew. If the standby's BFD comes up in the
    # wrong order, it takes the gateway for a moment, and then the addresses must follow.
    causes = set(re.findall(r"withdrawn: ([^;]+)", gateway.log()[start:]))
    assert causes <= {"its gateway has moved to gw-2"}
    assert in_all <= set(ON_GATEWAY if causes else ())


@pytest.fixture(scope="package")
def other_cloud(fleet):
    """Another cloud, which has a VM of its own for a node of the same name."""
    central = Central(fleet.lab.add_host("other-cloud"))
    cloud = Cloud(central)
    network = cloud.network("theirs", "198.51.100.0/24", physnet="physnet1", tag=77)
    cloud.bind(cloud.port("their vm", network, "198.51.100.11"), fleet.compute)
    until("its Southbound rows", lambda: central.sb.select("Port_Binding", "_uuid"))
    return central


@pytest.mark.full
def test_another_clouds_database_is_refused_by_a_reload_and_held_against(
    fleet, agents, other_cloud
):
    agent, own = agents[fleet.compute], str(fleet.lab.central.host.directory)
    with fleet.withdrawals() as withdrawn, fleet.lossless(*ON_COMPUTE):
        theirs = str(other_cloud.host.directory)
        assert "another cloud's" in reload(agent, own, theirs)
        assert reload(agent, theirs, own) is None
        with Line(agent) as line:
            with line.leading_to(other_cloud.nb.path, other_cloud.sb.path):
                await_problem(agent, "mismatch", "another cloud's")
                assert "br-ex.77" not in fleet.compute.host.ip("link show")
            await_ready(agent)
    assert withdrawn == set()


@pytest.mark.full
def test_a_hold_ends_for_a_vm_that_is_deleted_or_migrates_and_a_floating_ip_that_moves(
    fleet, agents, undo
):
    cloud, lab, agent = fleet.cloud, fleet.lab, agents[fleet.compute]
    deleted, unplugged, migrating = addresses = [f"203.0.113.{host}" for host in (21, 22, 23)]
    vms = {it: lab.boot(cloud.port(it, fleet.public, it), fleet.compute) for it in addresses}
    heir = lab.boot(cloud.port("heir", fleet.private, "192.0.2.20"), fleet.standby)
    for vm in vms[unplugged], vms[migrating], heir:
        undo(cloud.delete_port, vm.port)
    undo(heir.destroy)
    undo(vms[deleted].destroy)
    places = dict.fromkeys(addresses, fleet.compute)
    fleet.expect_service(places)

    def give_floating_ip(vm):
        cloud.delete_floating_ip(fleet.router, DISTRIBUTED_FIP)
        cloud.floating_ip(fleet.router, DISTRIBUTED_FIP, vm.port, distributed=True)

    with stopped_controller(fleet, fleet.compute), fleet.lossless(PROVIDER_VM):
        await_problem(agent, "mismatch", "binds no chassis")
        cloud.delete_port(vms[deleted].port)
        vms[unplugged].destroy()
        # The old interface stays plugged in, so only the database can end this hold.
        undo(vms[migrating].destroy)
        undo(lab.boot(vms[migrating].port, fleet.standby).destroy)
        undo(give_floating_ip, fleet.vms["distributed"])
        give_floating_ip(heir)
        fleet.leaf.expect(fleet.routes(dict.fromkeys([migrating, DISTRIBUTED_FIP], fleet.standby)))
        ping.reach(fleet.leaf.host, migrating, DISTRIBUTED_FIP)

    log = agent.log().splitlines()
    causes = {deleted: "was deleted", unplugged: "unplugged", migrating: "moved to gw-2"}
    for address, cause in causes.items():
        [*_, line] = (it for it in log if "remove" in it and f"address {address}/32" in it)
        assert cause in line and f"last owner: VM port {vms[address].port.id}" in line


@pytest.mark.full
def test_a_hold_ends_at_max_hold_age(fleet, agents):
    agent = agents[fleet.compute]
    with stopped_controller(fleet, fleet.compute):
        await_problem(agent, "mismatch", "binds no chassis")
        assert reload(agent, "[DEFAULT]\n", "[DEFAULT]\nmax_hold_age = 8\n") is None
        fleet.leaf.expect(fleet.routes(dict.fromkeys(ON_COMPUTE)))
        assert "max_hold_age: 600 -> 8" in agent.log()
    fleet.expect_service()


@pytest.mark.full
def test_a_gateway_whose_ovn_controller_stops_is_not_held(fleet, agents):
    with stopped_controller(fleet, fleet.active):
        fleet.expect_service(dict.fromkeys(ON_GATEWAY, fleet.standby))
    fleet.expect_service()
