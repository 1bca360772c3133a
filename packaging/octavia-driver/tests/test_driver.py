"""The driver under faults. tests/octavia puts it in a real Octavia."""

from importlib.metadata import version
from unittest.mock import Mock

import pytest
from keystoneauth1.exceptions import ConnectTimeout
from octavia.api.drivers import utils
from octavia.api.drivers.driver_agent import driver_get
from octavia.common.exceptions import APIException
from octavia_lib.api.drivers import data_models as models
from octavia_lib.api.drivers import exceptions
from openstack import exceptions as sdk
from ovn_reconciler_octavia.driver import Driver
from ovn_reconciler_octavia.neutron import as_driver_error

VIP = {"vip_network_id": "net", "vip_subnet_id": "four"}
MORE = [{"subnet_id": "six", "ip_address": "fd00::5"}]
BALANCER = models.LoadBalancer(loadbalancer_id="lb", vip_address="10.0.1.5", vip_subnet_id="four")
LISTENER = models.Listener(protocol="SCTP", allowed_cidrs=[])
POOL = models.Pool(protocol="UDP", lb_algorithm="SOURCE_IP", session_persistence=None)
MONITOR = models.HealthMonitor(type="UDP-CONNECT", pool_id="pool")


def member(address="10.0.1.9", member_id="new", **fields):
    return models.Member(pool_id="pool", member_id=member_id, address=address, **fields)


ACCEPTED = {
    "loadbalancer_create": [BALANCER],
    "loadbalancer_update": [BALANCER, models.LoadBalancer()],
    "loadbalancer_delete": [BALANCER, True],
    "loadbalancer_failover": ["lb"],
    "listener_create": [LISTENER],
    "listener_update": [LISTENER, models.Listener()],
    "listener_delete": [LISTENER],
    "pool_create": [POOL],
    "pool_update": [POOL, models.Pool()],
    "pool_delete": [POOL],
    "member_create": [member()],
    "member_update": [member(), models.Member()],
    "member_delete": [member()],
    "member_batch_update": ["pool", [member()]],
    "health_monitor_create": [MONITOR],
    "health_monitor_update": [MONITOR, models.HealthMonitor()],
    "health_monitor_delete": [MONITOR],
}


@pytest.mark.parametrize("method", ACCEPTED)
def test_accepted_call_wakes_the_daemon_once(daemon, database, method):
    getattr(Driver(), method)(*ACCEPTED[method])
    assert daemon.recv(10)
    with pytest.raises(BlockingIOError):
        daemon.recv(10)


def test_absent_or_deaf_daemon_neither_fails_nor_blocks_a_call(daemon, sockets):
    for _ in range(2000):
        Driver().loadbalancer_failover("lb")
    assert daemon.recv(10)
    (sockets / "ovn-reconciler.sock").unlink()
    Driver().loadbalancer_failover("lb")


def test_failing_database_refuses_a_new_member_but_no_removal(daemon, monkeypatch):
    monkeypatch.setattr(driver_get, "process_get", Mock(side_effect=TimeoutError))
    with pytest.raises(exceptions.DriverError, match="database does not answer"):
        Driver().member_create(member())
    Driver().member_batch_update("pool", [])
    Driver().member_delete(member("192.0.2.1"))
    assert daemon.recv(10) and daemon.recv(10)


def test_pool_unknown_to_the_database_is_an_error(database):
    del database["pool"]
    with pytest.raises(exceptions.DriverError, match="has no pool pool"):
        Driver().member_create(member())


def test_member_without_a_subnet_is_refused_only_if_several_hold_it(database, network):
    for router in ("left", "right"):
        network.add_interface(router, "net", "four", "10.0.1.0/24")
    network.add_interface("left", "a", "behind-left", "10.0.2.0/24")
    network.add_interface("far", "b", "behind-far", "10.0.2.0/24")
    network.add_interface("right", "c", "outside", "10.0.2.0/24", "network:router_gateway")
    Driver().member_create(member("10.0.2.9"))
    Driver().member_create(member("192.0.2.9"))
    network.add_interface("right", "d", "behind-right", "10.0.0.0/16")
    with pytest.raises(
        exceptions.UnsupportedOptionError, match=r"behind-left or behind-right,.*subnet_id"
    ):
        Driver().member_create(member("10.0.2.9"))
    Driver().member_create(member("10.0.2.9", subnet_id="behind-left"))
    # The VIP's own subnet wins, and a batch need not repeat the subnet of a member that stays.
    Driver().member_batch_update("pool", [member("10.0.1.9"), member("10.0.2.9", "old")])


def test_additional_vip_admits_members_of_its_family(database):
    with pytest.raises(exceptions.UnsupportedOptionError, match="additional IPv6 VIP"):
        Driver().member_create(member("fd00::9", subnet_id="six"))
    database["lb"]["additional_vips"] = MORE
    Driver().member_create(member("fd00::9", subnet_id="six"))


def test_monitor_without_a_type_is_refused():
    with pytest.raises(exceptions.UnsupportedOptionError, match=r"none given.*TCP or UDP-CONNECT"):
        Driver().health_monitor_create(models.HealthMonitor())


def test_tree_with_an_l7_policy_is_refused_and_its_ports_go(network):
    Driver().create_vip_port("lb", "project", VIP, MORE)
    listener = models.Listener(protocol="TCP", l7policies=[models.L7Policy()])
    with pytest.raises(exceptions.UnsupportedOptionError, match="L7"):
        Driver().loadbalancer_create(
            models.LoadBalancer(**BALANCER.to_dict(), listeners=[listener])
        )
    assert network.held == {}


def test_every_new_port_is_marked_as_unclaimed(network):
    Driver().create_vip_port("lb", "project", VIP, MORE)
    assert [port.description for port in network.held.values()] == ["ovn-reconciler:unclaimed"] * 2


def test_port_whose_creation_was_repeated_is_reused(network):
    network.faults["ovn-lb-vip-lb"] = sdk.ConflictException()
    vip, more = Driver().create_vip_port("lb", "project", VIP, MORE)
    assert vip == {**VIP, "vip_port_id": "ovn-lb-vip-lb", "vip_address": "10.0.1.100"}
    assert more == [{**MORE[0], "port_id": "ovn-lb-vip-additional-1-lb", "network_id": "net"}]


def test_port_made_after_a_timeout_is_removed_and_the_users_own_stays(network):
    network.create_port("mine", [{"subnet_id": "four"}], network_id="net")
    network.faults["ovn-lb-vip-additional-1-lb"] = ConnectTimeout("http://neutron.internal")
    with pytest.raises(exceptions.DriverError) as caught:
        Driver().create_vip_port("lb", "project", {**VIP, "vip_port_id": "mine"}, MORE)
    assert list(network.held) == ["mine"]
    assert "neutron.internal" in caught.value.operator_fault_string
    assert "neutron.internal" not in caught.value.user_fault_string


def test_users_port_without_an_address_in_the_subnet_is_an_error(network):
    network.create_port("mine", [{"subnet_id": "other"}], network_id="net")
    with pytest.raises(exceptions.DriverError, match="no address in subnet four"):
        Driver().create_vip_port("lb", "project", {**VIP, "vip_port_id": "mine"}, [])


def test_refusal_survives_a_failed_clean_up(network, caplog):
    network.ports = Mock(side_effect=ConnectTimeout())
    tree = models.LoadBalancer(**BALANCER.to_dict(), pools=[models.Pool(protocol="HTTP")])
    with pytest.raises(exceptions.UnsupportedOptionError, match="TCP or UDP or SCTP"):
        Driver().loadbalancer_create(tree)
    assert "Cannot remove the VIP ports" in caplog.text


def test_an_operators_fault_has_no_credentials_from_a_url():
    said = "cannot reach https://admin:hunter2@neutron:9696/v2.0/ports?token=hunter2, so it failed"
    with pytest.raises(exceptions.DriverError) as raised, as_driver_error("list ports"):
        raise OSError(said)
    assert raised.value.operator_fault_string == (
        "Cannot list ports: cannot reach https://neutron:9696/v2.0/ports, so it failed"
    )


def test_taken_address_reaches_the_tenant_through_this_octavia(network):
    network.create_port = Mock(side_effect=sdk.ConflictException(details="10.0.1.5 is taken"))
    with pytest.raises(APIException, match=r"VIP port: 10\.0\.1\.5 is taken") as raised:
        utils.call_provider("ovn", Driver().create_vip_port, "lb", "project", VIP, [])
    assert raised.value.code == (409 if int(version("octavia").split(".")[0]) >= 17 else 500)
