"""One rig serves the whole package. Each module builds a cloud on it, and clears it again."""

import pytest

from rig.lab import Lab

from .site import LEAF_FRR, Site


@pytest.fixture(scope="package")
def site():
    with Lab(leaf_frr=LEAF_FRR) as lab:
        yield Site(lab)


@pytest.fixture(autouse=True)
def frr_survives(site):
    yield
    site.expect_sound_frr()


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item):
    report = (yield).get_result()
    # The last test's teardown takes the site down, and asking it then would lose the whole report.
    if report.failed and (site := item.funcargs.get("site")) and site.lab in Lab.open:
        report.sections.append(("overlays", site.describe()))
