"""Run one class of tempest tests, in tempest's environment, noting each outcome as it comes."""

import re
import sys
import unittest
from pathlib import Path

# By name: the protocols, algorithms and monitors that both providers refuse.
REFUSED = re.compile(
    r"(?i)_(http|terminated_https|proxy|prometheus|lc|ping|tls|https_healthmonitor)_"
)


def name_of(test):
    return re.sub(r"octavia_tempest_plugin\.tests\.api\.v2\.|\[.*", "", test.id())


class Outcomes(unittest.TestResult):
    def __init__(self, file):
        super().__init__()
        self.file = file

    def note(self, test, outcome):
        print(name_of(test), outcome, sep="\t", file=self.file, flush=True)

    def addSuccess(self, test):
        self.note(test, "passed")

    def addSkip(self, test, reason):
        print(name_of(test), "skipped:", reason[:400], file=sys.stderr)
        self.note(test, "skipped")

    def addFailure(self, test, err):
        super().addFailure(test, err)
        print(name_of(test), self.failures[-1][1].strip().splitlines()[-1][:400], file=sys.stderr)
        if test.id().startswith("setUpClass"):
            sys.exit(f"no test of {name_of(test)} ran")
        self.note(test, "failed")

    addError = addFailure


def main(class_name, results, *done):
    tests = unittest.TestLoader().loadTestsFromName(
        f"octavia_tempest_plugin.tests.api.v2.{class_name}"
    )
    with Path(results).open("a") as file:
        left = (t for t in tests if name_of(t) not in done and not REFUSED.search(name_of(t)))
        unittest.TestSuite(left).run(Outcomes(file))


if __name__ == "__main__":
    main(*sys.argv[1:])
