"""Octavia's driver interface.

Octavia calls it inside a transaction that may still roll back, holding the load
balancer's row lock. So nothing here touches OVN, reports a status or waits for the
daemon, which reads the request from Octavia once it is committed.
"""

from __future__ import annotations

from typing import Any

from octavia_lib.api.drivers import data_models as models
from octavia_lib.api.drivers import provider_base
from oslo_config import cfg

from . import committed, limits, neutron, placement, refusals, request, sync
from .config_paths import config_paths
from .neutron import Fields
from .wakeup import wake_daemon


def check_listener_caps(listener: models.Listener, wanted: limits.Listener) -> None:
    before = limits.Usage.of(committed.balancer(listener.loadbalancer_id))
    limits.check(before, before.with_listener(listener.listener_id, wanted))


def check_members(pool_id: str, named: list[models.Member], *, keep_others: bool) -> None:
    balancer = committed.balancer(committed.pool(pool_id).loadbalancer_id)
    before = limits.Usage.of(balancer)
    known = before.pools.get(pool_id, {})
    weights = limits.weights_of(member.to_dict() for member in named)
    limits.check(
        before, before.with_pool(pool_id, {**known, **weights} if keep_others else weights)
    )
    # A batch names the members that stay, too, and need not repeat their subnets.
    placement.check_members((member for member in named if member.member_id not in known), balancer)


class Driver(provider_base.ProviderDriver):
    """The provider `ovn`."""

    def create_vip_port(
        self,
        loadbalancer_id: str,
        project_id: str,
        vip_dictionary: Fields,
        additional_vip_dicts: list[Fields] | None = None,
    ) -> tuple[Fields, list[Fields]]:
        refusals.check_security_groups([], vip_dictionary.get("vip_sg_ids"))
        return neutron.create_vip_ports(
            loadbalancer_id, project_id, vip_dictionary, additional_vip_dicts or []
        )

    def loadbalancer_create(self, loadbalancer: models.LoadBalancer) -> None:
        try:
            self._check_tree(loadbalancer)
        except Exception:
            neutron.remove_vip_ports(loadbalancer.loadbalancer_id)
            raise
        wake_daemon()

    def loadbalancer_update(
        self, old_loadbalancer: models.LoadBalancer, new_loadbalancer: models.LoadBalancer
    ) -> None:
        # The field came with Octavia 16 and octavia-lib 3.8.
        groups = getattr(new_loadbalancer, "vip_sg_ids", None) or request.vip_sg_ids()
        refusals.check_security_groups(getattr(old_loadbalancer, "vip_sg_ids", None), groups)
        wake_daemon()

    def listener_create(self, listener: models.Listener) -> None:
        refusals.check_listener(listener)
        self._check_proxy_options(models.Listener(), listener)
        fields = listener.to_dict(recurse=True)
        weights = limits.weights_of((fields.get("default_pool") or {}).get("members"))
        if listener.allowed_cidrs or limits.entries_of(weights.values()):
            check_listener_caps(listener, limits.Listener.of(fields))
        wake_daemon()

    def listener_update(self, old_listener: models.Listener, new_listener: models.Listener) -> None:
        self._check_proxy_options(old_listener, new_listener)
        fields = old_listener.to_dict(recurse=True)
        old = limits.Listener.of(fields)
        new = limits.Listener.of(fields | new_listener.to_dict(recurse=True))
        # Even a shorter list can raise the count, if another listener shares the old one.
        if (new.ranges and new.ranges != old.ranges) or new.pool_id not in (None, old.pool_id):
            check_listener_caps(old_listener, new)
        wake_daemon()

    def pool_create(self, pool: models.Pool) -> None:
        refusals.check_pool(pool)
        wake_daemon()

    def pool_update(self, old_pool: models.Pool, new_pool: models.Pool) -> None:
        refusals.check_pool_options(old_pool, new_pool)
        wake_daemon()

    def member_create(self, member: models.Member) -> None:
        check_members(member.pool_id, [member], keep_others=True)
        wake_daemon()

    def member_update(self, old_member: models.Member, new_member: models.Member) -> None:
        # A weight of 0 takes the member out of the count, which cannot raise it.
        if new_member.weight and new_member.weight != old_member.weight:
            check_members(old_member.pool_id, [new_member], keep_others=True)
        wake_daemon()

    def member_batch_update(self, pool_id: str, members: list[models.Member]) -> None:
        # Octavia also lists the members that an additive batch leaves alone.
        if members:
            check_members(pool_id, members, keep_others=False)
        wake_daemon()

    def health_monitor_create(self, healthmonitor: models.HealthMonitor) -> None:
        refusals.check_monitor(healthmonitor)
        protocol = committed.pool(healthmonitor.pool_id).protocol
        refusals.check_monitored_protocol(healthmonitor, protocol)
        wake_daemon()

    def _check_proxy_options(self, old: models.Listener, new: models.Listener) -> None:
        """Accept limits and timeouts: programs written for ovn-octavia-provider send them."""

    def _check_tree(self, balancer: models.LoadBalancer) -> None:
        for listener in balancer.listeners or []:
            refusals.check_listener(listener)
            self._check_proxy_options(models.Listener(), listener)
        # Octavia lists the listeners' default pools here too.
        pools = balancer.pools or []
        for pool in pools:
            refusals.check_pool(pool)
        limits.check(limits.Usage(), limits.Usage.of(balancer))
        placement.check_members(
            (member for pool in pools for member in pool.members or []), balancer
        )

    def _accept(self, *args: Any, **kwargs: Any) -> None:
        """Take a request that has nothing to check."""
        wake_daemon()

    health_monitor_update = _accept
    loadbalancer_delete = listener_delete = pool_delete = _accept
    member_delete = health_monitor_delete = _accept
    # This asks for a repair, even of one in ERROR: Octavia marks it PENDING_UPDATE.
    loadbalancer_failover = _accept

    def do_sync(self, **filters: Any) -> None:
        """Converge every load balancer of this provider, which covers any filter."""
        sync.apply_or_raise(config_paths(cfg.CONF))


class StrictDriver(Driver):
    """The provider `ovn-reconciler`, which also refuses a listener's limit and timeouts."""

    def _check_proxy_options(self, old: models.Listener, new: models.Listener) -> None:
        refusals.check_proxy_options(old, new)
