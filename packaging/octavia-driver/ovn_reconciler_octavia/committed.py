"""Reads, through the driver agent, what Octavia's database held before the current call."""

from pathlib import Path
from typing import Any

from octavia_lib.api.drivers import data_models as models
from octavia_lib.api.drivers import driver_lib, exceptions
from oslo_config import cfg


def read(kind: str, object_id: str) -> Any:
    """Return one object as a model. Its children are dictionaries."""
    agent = cfg.CONF.driver_agent
    paths = (agent.status_socket_path, agent.stats_socket_path, agent.get_socket_path)
    try:
        # The library waits minutes for a missing socket, and our caller holds a row lock.
        for path in paths:
            Path(path).stat()
        found = getattr(driver_lib.DriverLibrary(*paths), f"get_{kind}")(object_id)
    except (OSError, exceptions.DriverError, exceptions.DriverAgentTimeout) as error:
        raise exceptions.DriverError(
            user_fault_string="Cannot check this: the driver agent does not answer. Try again.",
            operator_fault_string=f"Is octavia-driver-agent running on {paths[-1]}? {error!r}",
        ) from error
    if not found:
        reason = f"Cannot check this: the driver agent does not know {kind} {object_id}."
        raise exceptions.DriverError(user_fault_string=reason, operator_fault_string=reason)
    return found


def pool(pool_id: str) -> models.Pool:
    return read("pool", pool_id)


def balancer(balancer_id: str) -> models.LoadBalancer:
    return read("loadbalancer", balancer_id)
