"""The procedures of docs/maintenance.md, read from the page and typed as they stand."""

import time

import pytest

from rig.fleet import CENTRALISED_FIP, ON_COMPUTE, ON_GATEWAY
from rig.wait import TIMEOUT, until
from versions import NORTHBOUND_GATEWAYS

from .conftest import blocks

pytestmark = pytest.mark.full

#: For this many seconds after its start, the leaf tells its peers that it is restarting itself.
LEAF_STARTUP = 120
#: The page has zebra keep its predecessor's routes for this many seconds.
ZEBRA_RESTART = 60
COMPUTE_PEER = "100.64.3.2"
both_drivers = pytest.mark.parametrize(
    "driver", ["sb", pytest.param("nb", marks=NORTHBOUND_GATEWAYS)]
)


def test_a_gateway_stops_in_order_and_boots_while_ovn_is_down(site, fleet):
    site.use("sb")
    gateway = site.gateway
    gateway.control("reboot")
    gateway.await_active("reboot.target")
    for first, second in ("ovn-controller", "ovn-reconciler"), ("ovn-reconciler", "frr"):
        assert gateway.time_of(first, "InactiveEnter") <= gateway.time_of(second, "ActiveExit")
    assert "203.0.113." not in gateway.host.ip("address show bgp-nic", "route show vrf bgp-vrf")
    fleet.expect_service(dict.fromkeys(ON_GATEWAY, fleet.standby))

    with fleet.lab.central.unreachable():
        gateway.begin_boot()
        gateway.await_boot()
        assert "cannot connect" in gateway.types("ovn-reconciler status", status=1)
    fleet.settle()
    fleet.expect_service()


def test_a_drained_gateway_reboots_without_loss(site, fleet):
    """Open vSwitch runs on, so this does not show how soon BFD returns after a real boot."""
    site.use("sb")
    gateway, on_standby = site.gateway, dict.fromkeys(ON_GATEWAY, fleet.standby)
    leave, come_back = blocks("Rebooting a gateway")
    gateway.types("ovn-reconciler drain --dry-run")
    drain = leave.split("&&")[0]
    gateway.types(drain)
    fleet.expect_service(on_standby)
    with fleet.lossless(*ON_COMPUTE, *ON_GATEWAY):
        gateway.types(leave)
        gateway.await_active("reboot.target")
        gateway.begin_boot()
        gateway.await_boot()
        gateway.await_ready()
        fleet.expect_service(on_standby)
    gateway.types(come_back)
    fleet.expect_service()


def session(fleet):
    return fleet.leaf.frr.show(f"bgp neighbors {COMPUTE_PEER}")[COMPUTE_PEER]


def await_new_session(fleet, old):
    def is_new():
        now = session(fleet)
        return now["bgpState"] == "Established" and now["portForeign"] != old["portForeign"]

    until("a new BGP session", is_new)


def await_end_of_restart(fleet, old):
    """Wait for End-of-RIB, at which the leaf drops the routes that were not sent again."""
    await_new_session(fleet, old)
    until("End-of-RIB", lambda: session(fleet)["gracefulRestartInfo"]["endOfRibRecv"])


@pytest.fixture
def compute(site):
    time.sleep(max(0, site.started + LEAF_STARTUP - time.monotonic()))
    return site.compute


@both_drivers
def test_a_rolling_restart_of_a_compute_node_loses_no_ping(site, fleet, compute, driver):
    site.use(driver)

    def pids():
        files = ("/run/ovn/ovn-controller.pid", "/run/frr/bgpd.pid")
        daemon = compute.show("ovn-reconciler", "MainPID")
        return [*(compute.host.path(file).read_text() for file in files), daemon]

    before, old = pids(), session(fleet)
    with fleet.lossless(*ON_COMPUTE):
        with fleet.lossless(CENTRALISED_FIP):
            compute.types(*blocks("Restarting ovn-controller"))
            fleet.settle()
        compute.types(blocks("Restarting FRR")[0])
        await_end_of_restart(fleet, old)
        compute.types(*blocks("Restarting ovn-reconciler"))
        fleet.expect_service()
    assert all(old != new for old, new in zip(before, pids(), strict=True))
    # The service's user can ask the new ovn-controller, so a hang of it would show.
    assert "it answers, and follows" in compute.types("ovn-reconciler check || true")


@pytest.mark.needs("FRR", "10.3", "the test reads from it when zebra has swept its old routes")
def test_all_of_frr_restarts_without_loss_although_the_daemon_is_late(site, fleet, compute):
    site.use(site.driver)
    kill, wait = blocks("Restarting FRR")[1].splitlines()
    old = session(fleet)

    def has_swept():
        return "sweep happened" in fleet.compute.frr.command("show zebra", daemon="zebra")

    with fleet.lossless(*ON_COMPUTE):
        compute.control("kill", "--signal=STOP", "ovn-reconciler")
        try:
            compute.types(kill)
            await_new_session(fleet, old)
        finally:
            compute.control("kill", "--signal=CONT", "ovn-reconciler")
        compute.types(wait)
        await_end_of_restart(fleet, old)
        until("zebra to remove its predecessor's routes", has_swept, ZEBRA_RESTART + TIMEOUT)
        fleet.expect_service()


def test_a_database_is_restored(site, fleet):
    """This comes last, as the restored rows have new UUIDs, which the rig does not know."""
    site.use(site.driver)
    backup, stop, restore, sync, start = blocks("Restoring a database")
    machines = site.gateway, site.compute
    # This is where a controller has the socket.
    site.gateway.host.path("/run/ovn/ovnnb_db.sock").symlink_to(fleet.lab.central.nb.path)
    site.gateway.types(backup)
    with fleet.withdrawals() as withdrawn:
        for machine in machines:
            machine.types(stop)
        site.gateway.types(restore)
        site.gateway.types(sync)
        for machine in machines:
            machine.types(start)
            machine.await_ready()
        fleet.expect_service()
    assert withdrawn == set()
