"""One rig serves the whole package. Each test has a load balancer of its own."""

import pytest

from rig.lab import Lab
from rig.wait import until

from .balancer import Balancer
from .site import MEMBERS, Site


@pytest.fixture(scope="package")
def site():
    with Lab() as lab:
        yield Site(lab)


@pytest.fixture
def balancer(site):
    """Start from a load balancer that has served on each path, so every neighbour is resolved."""
    balancer = Balancer(site)
    try:
        for path in site.paths:
            until(f"answers by {path.name}", lambda p=path: set(p.tally(12)) == set(MEMBERS))
        yield balancer
    finally:
        balancer.delete()
