"""The watchdog expires for a silent daemon, and never for one that it could not have heard."""

import shutil
import socket
from types import SimpleNamespace

import pytest
from ovn_reconciler_octavia import watchdog


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0)
    monkeypatch.setattr(watchdog, "time", SimpleNamespace(monotonic=lambda: clock.now))
    return clock


@pytest.fixture
def listen(clock):
    made = []

    def one(directory):
        directory.mkdir(exist_ok=True)
        made.append(watchdog.Watchdog(directory))
        return made[-1]

    yield one
    for each in made:
        each.close()


def tell(listener, message):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as daemon:
        daemon.sendto(message, str(listener.path))


def expires_within(seconds, listener, clock):
    for _ in range(seconds):
        clock.now += 1
        if listener.has_expired():
            return True
    return False


def test_two_minutes_count_from_the_last_feeding(tmp_path, listen, clock):
    (tmp_path / "notify.sock").touch()
    listener = listen(tmp_path)
    assert not expires_within(100, listener, clock)
    tell(listener, b"WATCHDOG=1\n")
    assert not expires_within(121, listener, clock)
    tell(listener, b"STATUS=WATCHDOG=1\n")
    assert expires_within(1, listener, clock)


def test_pause_of_the_whole_container_does_not_count(tmp_path, listen, clock):
    listener = listen(tmp_path)
    clock.now += 3600
    assert not expires_within(100, listener, clock)


def test_socket_is_made_again_in_a_state_directory_that_was_cleared(tmp_path, listen, clock):
    listener = listen(tmp_path / "state")
    shutil.rmtree(tmp_path / "state")
    assert not expires_within(300, listener, clock)
    (tmp_path / "state").mkdir()
    assert not expires_within(100, listener, clock)
    tell(listener, b"WATCHDOG=1\n")
    assert not expires_within(100, listener, clock)
    assert expires_within(100, listener, clock)


def test_socket_of_a_second_agent_stays_its_own(tmp_path, listen, clock):
    first, second = listen(tmp_path), listen(tmp_path)
    assert not expires_within(300, first, clock)
    first.close()
    tell(second, b"WATCHDOG=1\n")
    assert second.was_fed()


def test_socket_that_cannot_be_made_is_reported_and_kills_nothing(tmp_path, listen, clock, caplog):
    assert not expires_within(300, listen(tmp_path / ("long" * 30)), clock)
    assert "notify.sock cannot be made: AF_UNIX path too long" in caplog.text
