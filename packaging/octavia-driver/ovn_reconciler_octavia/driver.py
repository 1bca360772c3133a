"""Octavia's driver interface.

Octavia calls it inside a transaction that may still roll back, holding the load
balancer's row lock. So nothing here touches OVN, reports a status or waits for the
daemon, which reads the request from Octavia once it is committed.
"""

from functools import cache
from typing import Any

from octavia_lib.api.drivers import data_models as models
from octavia_lib.api.drivers import provider_base
from oslo_config import cfg

from . import committed, neutron, refusals, sync
from .daemon import wake_daemon
from .neutron import Fields


def vips_of(balancer: models.LoadBalancer) -> refusals.Vips:
    more = [vip["ip_address"] for vip in balancer.additional_vips or []]
    cidr = cache(lambda: neutron.subnet_cidr(balancer.vip_subnet_id))
    return refusals.Vips([balancer.vip_address, *more], cidr)


def check_members(pool_id: str, members: list[models.Member]) -> None:
    for member in members:
        refusals.check_member_options(member)
    if not members:
        return
    pool, balancer = committed.pool_and_balancer(pool_id)
    # A batch names the members that stay, too, and need not repeat their subnets.
    known = {member["member_id"] for member in pool.members or []}
    refusals.check_new_members((m for m in members if m.member_id not in known), vips_of(balancer))


class Driver(provider_base.ProviderDriver):
    def create_vip_port(
        self,
        loadbalancer_id: str,
        project_id: str,
        vip_dictionary: Fields,
        additional_vip_dicts: list[Fields] | None = None,
    ) -> tuple[Fields, list[Fields]]:
        return neutron.create_vip_ports(
            loadbalancer_id, project_id, vip_dictionary, additional_vip_dicts or []
        )

    def loadbalancer_create(self, loadbalancer: models.LoadBalancer) -> None:
        try:
            refusals.check_balancer(loadbalancer, vips_of(loadbalancer))
        except Exception:
            neutron.remove_vip_ports(loadbalancer.loadbalancer_id)
            raise
        wake_daemon()

    def listener_create(self, listener: models.Listener) -> None:
        refusals.check_listener(listener)
        wake_daemon()

    def listener_update(self, old_listener: models.Listener, new_listener: models.Listener) -> None:
        refusals.check_listener_options(new_listener)
        wake_daemon()

    def pool_create(self, pool: models.Pool) -> None:
        refusals.check_pool(pool)
        wake_daemon()

    def pool_update(self, old_pool: models.Pool, new_pool: models.Pool) -> None:
        refusals.check_pool_options(new_pool)
        wake_daemon()

    def member_create(self, member: models.Member) -> None:
        check_members(member.pool_id, [member])
        wake_daemon()

    def member_update(self, old_member: models.Member, new_member: models.Member) -> None:
        refusals.check_member_options(new_member)
        wake_daemon()

    def member_batch_update(self, pool_id: str, members: list[models.Member]) -> None:
        check_members(pool_id, members)
        wake_daemon()

    def health_monitor_create(self, healthmonitor: models.HealthMonitor) -> None:
        refusals.check_monitor(healthmonitor)
        wake_daemon()

    def _accept(self, *args: Any, **kwargs: Any) -> None:
        """Take a request that has nothing to check."""
        wake_daemon()

    loadbalancer_update = health_monitor_update = _accept
    loadbalancer_delete = listener_delete = pool_delete = _accept
    member_delete = health_monitor_delete = _accept
    # This asks for a repair, even of one in ERROR: Octavia marks it PENDING_UPDATE.
    loadbalancer_failover = _accept

    def do_sync(self, **filters: Any) -> None:
        """Converge every load balancer of this provider, which covers any filter."""
        sync.apply_or_raise(sync.config_paths(cfg.CONF))
