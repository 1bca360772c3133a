"""What a fault is, and what it has to work with."""

import contextlib
import functools
from collections.abc import Callable
from dataclasses import dataclass
from random import Random
from typing import Literal

from .checker import Checker
from .churn import World


class Scene:
    """One fault's circumstances. `node` is its victim."""

    def __init__(self, world: World, checker: Checker, node: str, seed: str) -> None:
        self.world, self.checker, self.site = world, checker, world.site
        self.daemon = world.site.daemons[node]
        self.node, self.node_checker = self.daemon.node, checker.nodes[node]
        self.random = Random(f"{seed} fault")
        # Apart, so that the cloud's course never depends on what a fault finds.
        self._churn = Random(f"{seed} churn")

    def churn(self, least: int = 1, *, only_rows: bool = False) -> None:
        self.world.churn(self._churn, self._churn.randint(least, least + 1), only_rows=only_rows)

    def note(self, words: str) -> None:
        self.world.done.append(words)

    def expect_addresses(self) -> None:
        """Require that the victim's daemon follows OVN although the fault lasts."""
        self.world.swap_canaries()
        self.checker.expect(self.node_checker.wrong_addresses)

    def lose_addresses(self) -> None:
        """Note that the fault itself ends each announcement of the victim."""
        self.node_checker.damage.addresses |= self.world.model.announced(self.node.name)


Inject = Callable[[Scene], None]
Outage = Literal["none", "victim", "all"]


@dataclass(frozen=True)
class Fault:
    inject: Inject
    #: Whose packets the fault itself drops. The others may lose none.
    outage: Outage


FAULTS: dict[str, Fault] = {}


def fault(outage: Outage = "none", *, when: bool = True) -> Callable[[Inject], Inject]:
    """Register a function as a kind of fault, under its name. It undoes what no daemon can."""

    def register(inject: Inject) -> Inject:
        if when:
            FAULTS[inject.__name__.replace("_", "-")] = Fault(inject, outage)
        return inject

    return register


def unattended_fault(outage: Outage = "victim", *, when: bool = True) -> Callable[[Inject], Inject]:
    """Register a fault during which, half of the time, the daemon is dead, frozen or cut off."""

    def register(harm: Inject) -> Inject:
        @functools.wraps(harm)
        def inject(scene: Scene) -> None:
            absence = scene.random.choice(["dead", "frozen", "cut_off", "", "", ""])
            if absence:
                scene.note(f"while {absence.replace('_', ' ')}")
            with getattr(scene.daemon, absence, contextlib.nullcontext)():
                harm(scene)
                scene.churn(0)

        return fault(outage, when=when)(inject)

    return register
