"""One rig serves the whole package. Each test leaves the cloud as it found it."""

import contextlib

import pytest

from rig.fleet import Fleet
from rig.lab import Lab
from versions import NORTHBOUND_GATEWAYS

from .faults import await_ready


@pytest.fixture(scope="package")
def fleet():
    with Lab() as lab:
        yield Fleet(lab)


@pytest.fixture(
    scope="package",
    params=["sb", pytest.param("nb", marks=[NORTHBOUND_GATEWAYS, pytest.mark.full])],
)
def driver(request):
    return request.param


@pytest.fixture
def agents(fleet, driver):
    """Run a daemon on each node, and start from a cloud that serves."""
    fleet.settle()
    with fleet.agents(driver) as agents:
        await_ready(*agents.values())
        fleet.expect_service()
        yield agents


@pytest.fixture
def undo():
    with contextlib.ExitStack() as stack:
        yield stack.callback
