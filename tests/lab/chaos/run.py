"""One seed: build a site, and inject one fault after another until one ends badly."""

import itertools
import shutil
import time
import traceback
from collections.abc import Iterator
from pathlib import Path
from random import Random

from rig.agent import WITH_ROUTES

from .checker import Checker, Violation
from .churn import World
from .faults import FAULTS
from .scene import Scene
from .site import NODES, Site


def schedule(seed: int, kinds: list[str]) -> Iterator[tuple[str, str]]:
    """Yield each fault and its victim. Every kind comes once before any comes again."""
    random = Random(seed)
    while True:
        for kind in random.sample(kinds, len(kinds)):
            yield kind, random.choice(NODES)


def _prepare(site: Site, seed: int) -> tuple[World, Checker]:
    site.build(dict(zip(NODES, ["sb", "nb" if seed % 2 else "sb"], strict=True)))
    world = World(site)
    # Seeds 1 and 2 give routes to the second node, and so to both drivers.
    packaged = NODES[(seed + 1) // 2 % 2]
    site.daemons[packaged].configure(**WITH_ROUTES)
    world.model.by_route, world.model.by_table = {packaged}, {packaged}
    checker = Checker(world)
    for daemon in site.daemons.values():
        daemon.start()
    world.churn(Random(seed), 3)
    checker.expect_objects()
    for node in checker.nodes.values():
        node.add_foreign_objects()
    checker.settle()
    return world, checker


def _inject(scene: Scene, kind: str) -> None:
    fault = FAULTS[kind]
    spared = [name for name in NODES if fault.outage == "none" or name != scene.node.name]
    with scene.checker.lossless([] if fault.outage == "all" else spared):
        try:
            fault.inject(scene)
        except TimeoutError:
            scene.checker.review()
            raise
        scene.checker.settle()
    for name, daemon in scene.site.daemons.items():
        if "panicked" in daemon.log():
            raise Violation(f"the daemon of {name} panicked")


def _keep_evidence(site: Site, folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    for log in site.directory.glob("*/*.log"):
        shutil.copyfile(log, folder / f"{log.parent.name}.{log.name}")
    for name, sections in ("report", site.report()), ("packet-paths", site.packet_paths()):
        (folder / f"{name}.txt").write_text("".join(f"== {a}\n{b}\n" for a, b in sections))


def run(seed: int, count: int, kinds: list[str], evidence: Path) -> int:
    """Return 0 if all went well, 1 for a violation and 2 if the rig failed."""
    with Site() as site:
        title, done = f"seed {seed}, start", []
        try:
            world, checker = _prepare(site, seed)
            for number, (kind, node) in enumerate(
                itertools.islice(schedule(seed, kinds), count), 1
            ):
                victim = f"{node} ({site.daemons[node].driver}, {world.model.form(node)})"
                title = f"seed {seed}, fault {number}: {kind} on {victim}"
                began, done = time.monotonic(), world.done
                done.clear()
                _inject(Scene(world, checker, node, f"{seed} {number}"), kind)
                print("; ".join([title, *done]), f"[{time.monotonic() - began:.1f} s]")
        except Exception as error:
            is_violation = isinstance(error, Violation)
            verdict = f"VIOLATION: {error}" if is_violation else traceback.format_exc()
            folder = evidence / f"seed-{seed}"
            print("; ".join([title, *done]), verdict, f"The logs are in {folder}", sep="\n")
            _keep_evidence(site, folder)
            return 1 if is_violation else 2
    print(f"seed {seed}: {count} faults, no violation")
    return 0
