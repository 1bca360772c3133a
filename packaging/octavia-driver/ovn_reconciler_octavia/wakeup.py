"""Wakes this node's daemon."""

import contextlib
import socket
from pathlib import Path

from oslo_config import cfg


def wake_daemon() -> None:
    """Ask for an early poll, without waiting. Only the leader listens; a loss only costs time."""
    path = Path(cfg.CONF.driver_agent.status_socket_path).with_name("ovn-reconciler.sock")
    with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender:
        sender.sendto(b"\n", socket.MSG_DONTWAIT, str(path))
