"""One rig serves the whole package. Each test leaves the cloud as it found it."""

import pytest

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
