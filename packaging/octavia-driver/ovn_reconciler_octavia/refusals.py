"""Refuses what OVN cannot do. Each refusal names what does work."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from ipaddress import ip_address, ip_network
from typing import NoReturn

from octavia_lib.api.drivers import data_models as models
from octavia_lib.api.drivers import exceptions

PROTOCOLS = ("TCP", "UDP", "SCTP")
ALGORITHMS = ("SOURCE_IP_PORT", "SOURCE_IP")
PERSISTENCE = ("SOURCE_IP",)
MONITORS = ("TCP", "UDP-CONNECT")


@dataclass(frozen=True)
class Vips:
    """A load balancer's addresses, and a way to ask for its primary subnet's CIDR."""

    addresses: Sequence[str]
    cidr: Callable[[], str | None]


def refuse(reason: str) -> NoReturn:
    raise exceptions.UnsupportedOptionError(user_fault_string=reason, operator_fault_string=reason)


def require_supported(what: str, value: object, supported: Sequence[str]) -> None:
    if value not in supported:
        refuse(f"OVN has no {what} {value or '(none given)'}. Use {' or '.join(supported)}.")


def check_listener_options(listener: models.Listener) -> None:
    if listener.allowed_cidrs:
        refuse(
            "OVN cannot apply allowed_cidrs. Members see the client's own address, "
            "so limit clients in the members' security groups."
        )


def check_listener(listener: models.Listener) -> None:
    require_supported("listener protocol", listener.protocol, PROTOCOLS)
    check_listener_options(listener)
    if listener.l7policies:
        refuse("OVN has no L7 policies. Use a listener and a default pool for each port.")


def check_pool_options(pool: models.Pool) -> None:
    """Check only the fields that are set, since an update leaves the others out."""
    if pool.protocol:
        require_supported("pool protocol", pool.protocol, PROTOCOLS)
    if pool.lb_algorithm:
        require_supported("algorithm", pool.lb_algorithm, ALGORITHMS)
    if pool.session_persistence:
        require_supported("session persistence", pool.session_persistence.get("type"), PERSISTENCE)


def check_pool(pool: models.Pool) -> None:
    check_pool_options(pool)
    if pool.healthmonitor:
        check_monitor(pool.healthmonitor)


def check_monitor(monitor: models.HealthMonitor) -> None:
    require_supported("health monitor type", monitor.type, MONITORS)


def check_member_options(member: models.Member) -> None:
    if member.monitor_address or member.monitor_port:
        refuse(
            "OVN probes a member on its own address and protocol_port. "
            "Leave out monitor_address and monitor_port."
        )


def check_new_members(members: Iterable[models.Member], vips: Vips) -> None:
    versions = {ip_address(vip).version for vip in vips.addresses}
    for member in members:
        check_member_options(member)
        address = ip_address(member.address)
        if address.version not in versions:
            refuse(
                f"Member {address} is IPv{address.version}, and no VIP is. Use a member of the "
                f"VIP's family, or a load balancer with an additional IPv{address.version} VIP."
            )
        if member.subnet_id:
            continue
        cidr = vips.cidr()
        if not cidr or address not in ip_network(cidr):
            refuse(
                f"Member {address} is not in the VIP's subnet ({cidr or 'not found'}). "
                "Give its subnet_id."
            )


def check_balancer(balancer: models.LoadBalancer, vips: Vips) -> None:
    listeners = balancer.listeners or []
    for listener in listeners:
        check_listener(listener)
    defaults = (listener.default_pool for listener in listeners)
    for pool in filter(None, [*defaults, *(balancer.pools or [])]):
        check_pool(pool)
        check_new_members(pool.members or [], vips)
