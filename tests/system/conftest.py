"""Reports each open rig's state with a failure, and the tests that the guest is too old for."""

import pytest

import versions
from rig import NATIVE
from rig.lab import Lab

pytest.register_assert_rewrite("announce_rules", "overlays.laws", "overlays.site", "traces")

EXCLUDED = {}


def pytest_configure():
    if NATIVE:
        raise pytest.UsageError("these tests rewire their machine: run them with tests/run guest")


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport():
    report = (yield).get_result()
    if report.failed:
        for lab in Lab.open:
            report.sections.extend(lab.report())


def pytest_report_header():
    return ", ".join(f"{name} {versions.installed(name)}" for name in versions.PACKAGES)


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    for item in list(items):
        needs = (mark.args for mark in item.iter_markers("needs"))
        if unmet := next((need for need in needs if not versions.has(*need[:2])), None):
            EXCLUDED.setdefault(unmet, []).append(item.nodeid)
            items.remove(item)
            config.hook.pytest_deselected(items=[item])


def pytest_terminal_summary(terminalreporter):
    for (component, version, why), tests in EXCLUDED.items():
        terminalreporter.section(f"{len(tests)} not run, for lack of {component} {version}")
        terminalreporter.line("\n  ".join([f"Why: {why}", *tests]))
