"""Assertions on what the clients of a load balancer see, for either datapath."""

import contextlib
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

from .traffic import Flow, Path


def assert_served(
    paths: Sequence[Path], members: set[str], port: int = 80, protocol: str = "TCP", count: int = 64
) -> None:
    """On each path, no flow is lost and exactly these members answer."""
    for path in paths:
        found = path.tally(count, port, protocol)
        assert set(found) == members, f"{path.name}, {protocol} {port}: {found}"


def assert_closed(paths: Sequence[Path], *services: tuple[int, str]) -> None:
    """No client gets an answer from any of these ports and protocols. All wait side by side."""
    tries = [(p, source, *service) for p in paths for source in p.sources for service in services]
    with ThreadPoolExecutor(len(tries)) as pool:
        answers = pool.map(lambda attempt: Path.ask(*attempt), tries)
    served = [(p.name, *rest) for (p, *rest), got in zip(tries, answers, strict=True) if got]
    assert not served, f"{len(served)} of {len(tries)} were served: {served}"


def assert_admits(paths: Sequence[Path], ranges: Sequence[str], *services: tuple[int, str]) -> None:
    """Each client in these ranges is served, and no other. Every path must have both kinds."""
    allowed, denied = zip(*(path.split(ranges) for path in paths), strict=True)
    assert all(path.sources for path in (*allowed, *denied))
    for path in allowed:
        for service in services:
            found = path.tally(len(path.sources), *service)
            assert None not in found, f"{path.name}, {service}: {found}"
    assert_closed(denied, *services)


def placement(path: Path, port: int = 80, protocol: str = "TCP", flows: int = 4) -> dict[str, str]:
    """Return each client's member, and fail unless all its flows go to that one."""
    found = {}
    for source in path.sources:
        member, *others = tally = path.only(source).tally(flows, port, protocol)
        assert member and not others, f"{path.name}, {protocol} {port}, from {source}: {tally}"
        found[source] = member
    return found


def first_placement(path: Path, port: int, protocol: str) -> dict[str, str]:
    """Return the member of one flow from each client, and fail if any packet is lost."""
    found = {}
    for source in path.sources:
        with path.open(source, port, protocol) as flow:
            where = f"{path.name}, {protocol} {port}, from {source}"
            assert flow.member, f"{where}: no answer"
            assert protocol == "UDP" or not flow.retransmissions(), f"{where}: a packet was lost"
            found[source] = flow.member
    return found


@contextlib.contextmanager
def holding(
    paths: Sequence[Path], member: str, count: int = 8, port: int = 80
) -> Iterator[dict[str, list[Flow]]]:
    """Keep this many connections to one member open on each path."""
    held: dict[str, list[Flow]] = {}
    with contextlib.ExitStack() as stack:
        for path in paths:
            flows = held[path.name] = []
            for source in path.in_turn(30 * count):
                flow = stack.enter_context(path.open(source, port))
                assert flow.member, f"{path.name}, from {source}: no answer"
                flows += [flow] * (flow.member == member)
                if len(flows) == count:
                    break
            assert len(flows) == count, f"{path.name}: only {len(flows)} reached {member}"
        assert_alive(held)
        yield held


def assert_alive(held: dict[str, list[Flow]]) -> None:
    """Every connection still carries data, also after the packets that the first echo causes."""
    for _ in range(2):
        broken = [name for name, flows in held.items() if not all(f.echoes() for f in flows)]
        assert not broken, f"connections broke on these paths: {broken}"
