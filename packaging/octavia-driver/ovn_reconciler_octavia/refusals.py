"""Refuses the options that OVN cannot apply. Each refusal names what does work."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from ipaddress import ip_address
from typing import Any, NoReturn

from octavia_lib.api.drivers import data_models as models
from octavia_lib.api.drivers import exceptions
from oslo_config import cfg

PROTOCOLS = ("TCP", "UDP", "SCTP", "HTTPS")
ALGORITHMS = ("ROUND_ROBIN", "SOURCE_IP_PORT", "SOURCE_IP")
PERSISTENCE = ("SOURCE_IP",)
MONITORS = ("TCP", "UDP-CONNECT")
# These are Octavia's shipped defaults, which cloud-provider-openstack sends to any cloud.
TIMEOUTS = {
    "timeout_client_data": 50000,
    "timeout_member_connect": 5000,
    "timeout_member_data": 50000,
    "timeout_tcp_inspect": 0,
}


def refuse(reason: str) -> NoReturn:
    raise exceptions.UnsupportedOptionError(user_fault_string=reason, operator_fault_string=reason)


def require_supported(what: str, value: object, supported: Sequence[str]) -> None:
    if value not in supported:
        refuse(f"OVN has no {what} {value or '(none given)'}. Use {' or '.join(supported)}.")


def changes(old: dict[str, Any] | None, new: dict[str, Any] | None) -> dict[str, Any]:
    """Return what a request sets anew. A value that it clears or repeats is never refused."""
    return {k: v for k, v in (new or {}).items() if v is not None and v != (old or {}).get(k)}


def check_security_groups(old: Iterable[str] | None, new: Iterable[str] | None) -> None:
    if set(new or []) - set(old or []):
        refuse(
            "OVN cannot apply vip_sg_ids, because no packet passes the VIP's port. "
            "Limit clients with allowed_cidrs on each listener."
        )


def check_listener(listener: models.Listener) -> None:
    require_supported("listener protocol", listener.protocol, PROTOCOLS)
    if listener.l7policies:
        refuse("OVN has no L7 policies. Use a listener and a default pool for each port.")


def check_proxy_options(old: models.Listener, new: models.Listener) -> None:
    changed = changes(old.to_dict(), new.to_dict())
    if changed.get("connection_limit", -1) != -1:
        refuse("OVN cannot apply a connection_limit. Use -1, and limit connections on the members.")
    for name, shipped in TIMEOUTS.items():
        default = cfg.CONF.haproxy_amphora[name]
        if changed.get(name, default) not in (default, shipped):
            refuse(
                f"OVN is not a proxy, and cannot apply {name}. Leave it at {default}, "
                "and set timeouts on the clients and the members."
            )


def check_pool_options(old: models.Pool, new: models.Pool) -> None:
    changed = changes(old.to_dict(), new.to_dict())
    if "protocol" in changed:
        require_supported("pool protocol", new.protocol, PROTOCOLS)
    if "lb_algorithm" in changed:
        require_supported("algorithm", new.lb_algorithm, ALGORITHMS)
    if changed.get("tls_enabled"):
        refuse(
            "OVN passes bytes on as they are, and cannot apply tls_enabled. "
            "Let clients speak TLS to the members, through an HTTPS or TCP listener."
        )
    persistence = changes(old.session_persistence, new.session_persistence)
    if "type" in persistence:
        require_supported("session persistence", persistence["type"], PERSISTENCE)
    mask = persistence.get("persistence_granularity")
    if mask and set(ip_address(mask).packed) != {0xFF}:
        refuse(
            f"OVN keeps each client's address apart, and cannot apply persistence_granularity "
            f"{mask}. Leave it out, or use a host mask such as 255.255.255.255."
        )


def check_pool(pool: models.Pool) -> None:
    check_pool_options(models.Pool(), pool)
    if pool.healthmonitor:
        check_monitor(pool.healthmonitor)
        check_monitored_protocol(pool.healthmonitor, pool.protocol)


def check_monitor(monitor: models.HealthMonitor) -> None:
    require_supported("health monitor type", monitor.type, MONITORS)


def check_monitored_protocol(monitor: models.HealthMonitor, protocol: str) -> None:
    if protocol == "SCTP":
        refuse(
            "OVN never probes the members of an SCTP pool. Leave out the health monitor: "
            "only TCP, HTTPS and UDP pools can have one."
        )
    if protocol == "UDP" and monitor.type != "UDP-CONNECT":
        refuse("OVN probes the members of a UDP pool with UDP. Use a UDP-CONNECT health monitor.")
