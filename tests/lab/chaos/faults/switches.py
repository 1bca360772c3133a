"""A reload that switches a node between addresses and routes."""

import signal

from rig import NATIVE
from rig.wait import until

from ..kernel_monitor import GROUPS, tripwire
from ..scene import Scene, fault


def _choose_other_form(scene: Scene) -> None:
    """Change the model and the daemon's file."""
    model, name = scene.world.model, scene.node.name
    model.by_route ^= {name}
    scene.node_checker.damage.gaps |= name in model.by_route
    scene.note(f"to each {model.form(name)}")
    scene.daemon.configure(announce_with=model.form(name))


@fault("victim")
def form_switched(scene: Scene) -> None:
    """The cloud changes meanwhile. A gap may cost an address one ping, and no more."""
    _choose_other_form(scene)
    with scene.checker.lossless([scene.node.name], but=int(scene.node_checker.damage.gaps)):
        scene.churn(0)
        scene.daemon.reload()
        scene.churn()
        scene.checker.expect_objects()
        scene.checker.expect_announcements()


@fault("victim")
def daemon_killed_in_mid_switch(scene: Scene) -> None:
    """The gaps that are open last until it is back, which may be with the old form."""
    daemon = scene.daemon
    kind, family = scene.random.choice(["address", "route"]), scene.random.randrange(2)
    _choose_other_form(scene)
    scene.note(f"at the first {('IPv4', 'IPv6')[family]} {kind}")

    def has_died() -> bool:
        daemon.signal(signal.SIGHUP)
        return not daemon.running()

    with tripwire(scene.node.host, GROUPS[kind][family], daemon.daemon, signal.SIGKILL):
        until("the daemon to die", has_died, pause=0.2 if NATIVE else 1)
    # Until here, only a switch to routes may have left a gap.
    scene.checker.review()
    if scene.random.random() < 0.5:
        _choose_other_form(scene)
    scene.churn(0)
    daemon.start()
