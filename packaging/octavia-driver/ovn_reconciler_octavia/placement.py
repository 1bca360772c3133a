"""Refuses a new member that the daemon could not place on one subnet."""

from collections.abc import Iterable
from functools import cache
from ipaddress import ip_address

from octavia_lib.api.drivers import data_models as models

from . import neutron
from .refusals import refuse


def check_members(members: Iterable[models.Member], balancer: models.LoadBalancer) -> None:
    more = balancer.additional_vips or []
    vips = [balancer.vip_address, *(vip["ip_address"] for vip in more)]
    versions = {ip_address(vip).version for vip in vips}
    own_ids = [balancer.vip_subnet_id, *(vip["subnet_id"] for vip in more)]
    own = cache(lambda: neutron.prefixes(own_ids))
    routed = cache(lambda: neutron.prefixes(neutron.routed_subnets(balancer.vip_network_id)))
    for member in members:
        address = ip_address(member.address)
        if address.version not in versions:
            refuse(
                f"Member {address} is IPv{address.version}, and no VIP is. Use a member of the "
                f"VIP's family, or a load balancer with an additional IPv{address.version} VIP."
            )
        if member.subnet_id or any(address in prefix for prefix in own().values()):
            continue
        holders = sorted(subnet for subnet, prefix in routed().items() if address in prefix)
        if len(holders) > 1:
            refuse(
                f"Member {address} could be in subnet {' or '.join(holders)}, which are behind "
                "different routers of the VIP's network. Give its subnet_id."
            )
