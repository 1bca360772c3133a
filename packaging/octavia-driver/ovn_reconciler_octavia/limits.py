"""Caps on what one load balancer may cost ovn-controller, on every chassis."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from math import gcd

from octavia_lib.api.drivers import data_models as models

from .neutron import Fields
from .refusals import refuse

MAX_RANGES = 50
MAX_ENTRIES = 1000


def entries_of(weights: Iterable[int]) -> int:
    """Count a pool's weighted entries. OVN weighs a member by listing it several times."""
    serving = [weight for weight in weights if weight]
    return sum(serving) // gcd(*serving) if len(set(serving)) > 1 else 0


def weights_of(members: Iterable[Fields] | None) -> dict[str, int]:
    """Include disabled members and backups, so that no change of theirs can raise a count."""
    return {m["member_id"]: 1 if m.get("weight") is None else m["weight"] for m in members or []}


@dataclass(frozen=True)
class Listener:
    transport: str
    ranges: frozenset[str]
    pool_id: str | None

    @classmethod
    def of(cls, fields: Fields) -> Listener:
        transport = "TCP" if fields["protocol"] == "HTTPS" else fields["protocol"]
        ranges = frozenset(fields.get("allowed_cidrs") or [])
        return cls(transport, ranges, fields.get("default_pool_id"))


@dataclass(frozen=True)
class Usage:
    """The parts of a load balancer that the caps count, by id."""

    listeners: Mapping[str, Listener] = field(default_factory=dict)
    pools: Mapping[str, Mapping[str, int]] = field(default_factory=dict)

    @classmethod
    def of(cls, balancer: models.LoadBalancer) -> Usage:
        tree = balancer.to_dict(recurse=True)
        return cls(
            {each["listener_id"]: Listener.of(each) for each in tree.get("listeners") or []},
            {each["pool_id"]: weights_of(each.get("members")) for each in tree.get("pools") or []},
        )

    def with_listener(self, listener_id: str, listener: Listener) -> Usage:
        return replace(self, listeners={**self.listeners, listener_id: listener})

    def with_pool(self, pool_id: str, weights: Mapping[str, int]) -> Usage:
        return replace(self, pools={**self.pools, pool_id: weights})

    def ranges(self) -> int:
        lists = {(listener.transport, listener.ranges) for listener in self.listeners.values()}
        return sum(len(ranges) for _, ranges in lists)

    def entries(self) -> int:
        uses = Counter(listener.pool_id for listener in self.listeners.values())
        return sum(
            entries_of(weights.values()) * max(uses[pool_id], 1)
            for pool_id, weights in self.pools.items()
        )


def check(before: Usage, after: Usage) -> None:
    """Refuse growth past a cap. A load balancer that is already past one may stay or shrink."""
    if after.ranges() > max(MAX_RANGES, before.ranges()):
        refuse(
            f"A load balancer may have {MAX_RANGES} source ranges in allowed_cidrs, and this one "
            f"would have {after.ranges()}. Merge ranges, or give listeners the same list: "
            "those with the same protocol and list count once."
        )
    if after.entries() > max(MAX_ENTRIES, before.entries()):
        refuse(
            f"A load balancer may have {MAX_ENTRIES} weighted entries, and this one would have "
            f"{after.entries()}. For each of its listeners, a pool counts the sum of its weights "
            "divided by their greatest common divisor. Use smaller weights, or equal ones, "
            "which count nothing."
        )
