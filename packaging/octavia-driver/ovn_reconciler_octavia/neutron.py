"""VIP ports and subnets, through the Neutron client that octavia-api has configured."""

from __future__ import annotations

import logging
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from ipaddress import IPv4Network, IPv6Network, ip_network
from typing import Any

from octavia.common import clients
from octavia_lib.api.drivers import exceptions
from openstack import exceptions as sdk

LOG = logging.getLogger(__name__)
OWNER = "ovn-lb:vip"
PREFIX = "ovn-lb-vip-"
# The daemon removes this description once Octavia has committed the load balancer. Only a port
# that still has it is ever deleted without a request.
UNCLAIMED = "ovn-reconciler:unclaimed"
ROUTER_INTERFACES = [
    "network:router_interface",
    "network:router_interface_distributed",
    "network:ha_router_replicated_interface",
]
# This many keep a URL under 4 KiB.
IDS_PER_REQUEST = 80
# Before 17, Octavia has no way for a driver to answer 409, and octavia-lib 3.8 lacks the class.
CONFLICT = getattr(exceptions, "Conflict", exceptions.DriverError)

Fields = dict[str, Any]


def client() -> Any:
    return clients.NeutronAuth.get_neutron_client().network


def without_secrets(error: Exception) -> str:
    """Return the error's text, without the user, password and query of any URL in it."""
    text = re.sub(r"://[^/\s]*@", "://", str(error))
    return re.sub(r"(/[^?\s]*)\?[^\s,]*", r"\1", text)


@contextmanager
def as_driver_error(action: str) -> Iterator[None]:
    """Turn failures into Octavia's. A tenant sees Neutron's answer, but never an endpoint."""
    try:
        yield
    except Exception as error:
        is_conflict = isinstance(error, sdk.ConflictException)
        answer = error.details if isinstance(error, sdk.HttpException) else None
        raise (CONFLICT if is_conflict else exceptions.DriverError)(
            user_fault_string=f"Cannot {action}: {answer or 'Neutron did not answer. Try again.'}",
            operator_fault_string=f"Cannot {action}: {without_secrets(error)}",
        ) from error


def prefixes(subnet_ids: Iterable[str]) -> dict[str, IPv4Network | IPv6Network]:
    """Return the prefix of each of these subnets that still exists."""
    ids = sorted(set(subnet_ids))
    with as_driver_error("read the subnets"):
        return {
            subnet["id"]: ip_network(subnet["cidr"])
            for start in range(0, len(ids), IDS_PER_REQUEST)
            for subnet in subnets(set(ids[start : start + IDS_PER_REQUEST]))
        }


def subnets(ids: set[str]) -> Iterator[Fields]:
    """List subnets by id. The `subnets` call of openstacksdk 4.4 would drop that filter."""
    # An answer may be only the first page, so those that it lacks are asked for again.
    while ids:
        answer = client().get("/subnets", params={"id": sorted(ids), "fields": ["id", "cidr"]})
        sdk.raise_from_response(answer)
        found = [subnet for subnet in answer.json()["subnets"] if subnet["id"] in ids]
        if not found:
            return
        yield from found
        ids = ids - {subnet["id"] for subnet in found}


def routed_subnets(network_id: str) -> set[str]:
    """Return the subnets of every router that has an interface on this network."""
    with as_driver_error(f"read the routers of network {network_id}"):
        interfaces = client().ports(network_id=network_id, device_owner=ROUTER_INTERFACES)
        return {
            fixed_ip["subnet_id"]
            for router in {port.device_id for port in interfaces if port.device_id}
            for port in client().ports(device_id=router, device_owner=ROUTER_INTERFACES)
            for fixed_ip in port.fixed_ips
        }


def create_port(name: str, balancer_id: str, project_id: str, vip: Fields) -> Any:
    fixed_ip = {key: vip[key] for key in ("subnet_id", "ip_address") if vip.get(key)}
    identity = {
        "name": name,
        "network_id": vip["network_id"],
        "device_owner": OWNER,
        "device_id": f"lb-{balancer_id}",
    }
    try:
        return client().create_port(
            **identity,
            description=UNCLAIMED,
            project_id=project_id,
            admin_state_up=True,
            fixed_ips=[fixed_ip],
        )
    except sdk.ConflictException:
        # A request that was repeated on its way conflicts with its own first attempt.
        for port in client().ports(**identity):
            return port
        raise


def address_on(port: Any, vip: Fields) -> Fields:
    """Return the address that the request means, since a user's own port can have several."""
    for fixed_ip in port.fixed_ips:
        if fixed_ip["subnet_id"] == vip["subnet_id"]:
            return {
                "port_id": port.id,
                "network_id": port.network_id,
                "subnet_id": vip["subnet_id"],
                # Octavia has checked that the port holds a requested address.
                "ip_address": vip.get("ip_address") or fixed_ip["ip_address"],
            }
    raise sdk.BadRequestException(
        details=f"port {port.id} has no address in subnet {vip['subnet_id']}"
    )


def create_vip_ports(
    balancer_id: str, project_id: str, vip: Fields, additional: list[Fields]
) -> tuple[Fields, list[Fields]]:
    """Create a port for each VIP. If one fails, remove those that were made."""
    primary = {
        "network_id": vip["vip_network_id"],
        "subnet_id": vip["vip_subnet_id"],
        "ip_address": vip.get("vip_address"),
    }
    try:
        with as_driver_error("create the VIP port"):
            if vip.get("vip_port_id"):
                port = client().get_port(vip["vip_port_id"])
            else:
                port = create_port(PREFIX + balancer_id, balancer_id, project_id, primary)
            address = address_on(port, primary)["ip_address"]
            more = []
            for number, extra in enumerate(additional, 1):
                name = f"{PREFIX}additional-{number}-{balancer_id}"
                wanted = {**extra, "network_id": primary["network_id"]}
                more.append(address_on(create_port(name, balancer_id, project_id, wanted), wanted))
    except Exception:
        remove_vip_ports(balancer_id)
        raise
    return {**vip, "vip_port_id": port.id, "vip_address": address}, more


def remove_vip_ports(balancer_id: str) -> None:
    """Delete the ports by their marks, which also finds one whose creation got no answer."""
    try:
        for port in list(client().ports(device_owner=OWNER, device_id=f"lb-{balancer_id}")):
            client().delete_port(port.id)
    except Exception as error:
        LOG.warning(
            "Cannot remove the VIP ports of refused load balancer %s (%s). "
            "ovn-reconciler removes them once they are an hour old.",
            balancer_id,
            without_secrets(error),
        )
