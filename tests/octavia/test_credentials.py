"""A password that the real Keystone refuses."""

import pytest
from scenarios import VIP
from world import eventually

pytestmark = pytest.mark.full

STALE = "[service_auth]\npassword = hunter2\n[neutron]\npassword = hunter2\n"


def test_daemon_takes_the_password_from_the_file_once_it_is_corrected(tenant, reconciler, finish):
    good = reconciler.config.read_text()
    reconciler.stop()
    with reconciler.configured(STALE):
        daemon = reconciler.start()

        def refused():
            assert "HTTP 401: The request you have made requires" in daemon.log.read_text()

        eventually(refused)
        reconciler.config.write_text(good)
        balancer = tenant.balancer(VIP)
    assert "the file has other credentials" in daemon.log.read_text()
    assert "hunter2" not in daemon.log.read_text()
    finish(balancer)
