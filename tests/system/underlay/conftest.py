"""One rig serves the whole package. Each test leaves the cloud as it found it."""

import contextlib

import pytest

from rig import state
from rig.agent import WITH_ROUTES
from rig.lab import Lab

pytest.register_assert_rewrite("underlay.site")

from .site import Site  # noqa: E402


@pytest.fixture(scope="package")
def lab():
    with Lab() as lab:
        yield lab


@pytest.fixture(scope="package")
def site(lab):
    return Site(lab)


@pytest.fixture(scope="package")
def other(site):
    """Add a second node, which stays once a test has asked for it."""
    before = state.read(site.node)
    other = site.lab.add_node("node-2")
    # OVN 23.03 leaves a tunnel's source to the route, and the far end takes only the endpoint.
    for number, (here, there) in enumerate([(site.node, other), (other, site.node)], 1):
        here.host.ip(f"route add {there.loopback} via 100.64.{number}.1 src {here.loopback}")
    # The first node's route and tunnel device are no agent's work, so a wipe must leave them.
    site.lab.central.settle()
    site.node.switch.change()
    site.pristine |= state.read(site.node) - before
    return other


@pytest.fixture(
    scope="module",
    params=["address", pytest.param("route", marks=[pytest.mark.full, pytest.mark.routes])],
)
def form(site, request):
    """Have the module's agents announce with addresses, and then as the packaged file says."""
    if request.param == "route":
        site.options = WITH_ROUTES
    yield request.param
    if site.options:
        site.options = {}
        site.wipe()


@pytest.fixture
def undo():
    with contextlib.ExitStack() as stack:
        yield stack.callback
