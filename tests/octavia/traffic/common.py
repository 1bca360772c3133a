"""The members, waits and figures that these tests share."""

import time

from observe import assert_operating
from world import WEB6_1, WEB6_2, WEB_1, WEB_2, eventually

from rig.expect import assert_served

BOTH = {"web-1", "web-2"}
FIRST, SECOND = (WEB_1, WEB6_1), (WEB_2, WEB6_2)
TCP, UDP = (80, "TCP"), (53, "UDP")
OWN_NAME = "ovn-reconciler"


def await_served(paths, members, *service):
    """Wait until exactly these members answer on each path.

    Return the seconds until the start of the first round of flows in which they did.
    """
    start = time.monotonic()

    def attempt():
        waited = time.monotonic() - start
        assert_served(paths, members, *service, count=32 * len(members))
        return waited

    return eventually(attempt)


def await_status(status, *items):
    eventually(lambda: assert_operating(dict.fromkeys(items, status)))


def members_at(pool, addresses):
    members = pool.members()
    return [members[address] for address in addresses]


def assert_only(load, members):
    """No flow of the load has failed, and on each path exactly these members have answered."""
    tallies = load.tallies()
    assert all(set(tally) == members for tally in tallies.values()), tallies


def show(what, figure):
    """Print a measurement, which `-s` shows."""
    print(f"\n    {what}: {figure}", end="")
