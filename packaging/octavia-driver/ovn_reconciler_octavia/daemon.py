"""The socket of this node's daemon: waking it, and noticing that nobody listens."""

import logging
import socket
from pathlib import Path
from threading import Event

from oslo_config import cfg

LOG = logging.getLogger(__name__)
WATCH_SECONDS = 30


def socket_path() -> Path:
    return Path(cfg.CONF.driver_agent.status_socket_path).with_name("ovn-reconciler.sock")


def nudge() -> OSError | None:
    """Ask for an early poll, without waiting. Returns what went wrong: it only costs time."""
    try:
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender:
            sender.sendto(b"\n", socket.MSG_DONTWAIT, str(socket_path()))
    except OSError as error:
        return error
    return None


def watch(exit_event: Event) -> None:
    """The provider agent. The daemon does its work, so it only warns of a missing one."""
    warned = False
    while not exit_event.wait(WATCH_SECONDS):
        error = nudge()
        if error and not warned:
            LOG.warning(
                "No ovn-reconciler answers on %s (%s). Load balancers stay PENDING unless "
                "'ovn-reconciler run --octavia-config FILE' runs on some Octavia node.",
                socket_path(),
                error,
            )
        warned = error is not None
