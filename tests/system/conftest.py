"""Adds the state and logs of every open rig to the report of a failure."""

import pytest

from rig.lab import Lab


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport():
    report = (yield).get_result()
    if report.failed:
        for lab in Lab.open:
            report.sections.extend(lab.report())
