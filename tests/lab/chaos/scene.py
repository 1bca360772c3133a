"""What a fault is, and what it has to work with."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from random import Random
from typing import Literal

from rig.fleet import bfd_states
from rig.ovsdb import Ref, insert, update
from rig.wait import until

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

    def expire(self) -> None:
        """Require that the victim withdraws everything, and that it has not done so early."""
        self.checker.review()
        self.world.model.expired.add(self.node.name)
        self.world.history.note()

    def _await_bfd(self) -> None:
        """Wait until the ovn-controllers see all sessions up, and so agree on the gateways."""
        nodes = [self.site.witness, *self.site.nodes]
        until("the chassis to register", lambda: all(node.chassis() for node in nodes))
        self.site.central.settle()
        until("BFD to be up", lambda: all(bfd_states(node) == ["up"] * 2 for node in nodes))
        self.site.central.settle()

    @contextlib.contextmanager
    def _bfd(self) -> Iterator[None]:
        """Run BFD between the nodes and the witness, by a chassis group that serves nobody.

        So the sessions are up before any gateway depends on them.
        """
        cloud, witness = self.site.cloud, self.site.witness
        nodes = [witness, *self.site.nodes]
        witness.start_controller()
        network = cloud.network("idle", "10.9.0.0/24")
        port = cloud.external_port("idle port", network, "10.9.0.9", claimer=witness)
        members = [
            insert("HA_Chassis", f"member{rank}", chassis_name=node.name, priority=100 - rank)
            for rank, node in enumerate(nodes)
        ]
        refs = [Ref(member["uuid-name"]) for member in members]
        cloud.nb.transact(*members, update("HA_Chassis_Group", network.switch, ha_chassis=refs))
        self._await_bfd()
        yield
        cloud.delete_external_port(port)
        cloud.delete_network(network)
        witness.stop_controller(unregister=True)
        until("BFD to end", lambda: not any(map(bfd_states, self.site.nodes)))

    @contextlib.contextmanager
    def active_gateway(self) -> Iterator[None]:
        """Make the roaming gateway active on the victim, with the other node as its standby."""
        with self._bfd():
            self.world.place_gateway(self.node.name, with_standby=True)
            self.checker.settle()
            yield
            self._await_bfd()
            self.checker.settle()
            self.world.place_gateway(self.node.name, with_standby=False)
            self.site.central.settle()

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
