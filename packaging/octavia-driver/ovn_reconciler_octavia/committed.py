"""Reads, through the driver agent, what Octavia's database held before the current call."""

from pathlib import Path

from octavia_lib.api.drivers import data_models as models
from octavia_lib.api.drivers import driver_lib, exceptions
from oslo_config import cfg


def pool_and_balancer(pool_id: str) -> tuple[models.Pool, models.LoadBalancer]:
    agent = cfg.CONF.driver_agent
    paths = (agent.status_socket_path, agent.stats_socket_path, agent.get_socket_path)
    try:
        # The library waits minutes for a missing socket, and our caller holds a row lock.
        for path in paths:
            Path(path).stat()
        library = driver_lib.DriverLibrary(*paths)
        pool = library.get_pool(pool_id)
        balancer = pool and library.get_loadbalancer(pool.loadbalancer_id)
    except (OSError, exceptions.DriverError, exceptions.DriverAgentTimeout) as error:
        raise exceptions.DriverError(
            user_fault_string="Cannot check members: the driver agent does not answer. Try again.",
            operator_fault_string=f"Is octavia-driver-agent running on {paths[-1]}? {error!r}",
        ) from error
    if not balancer:
        reason = f"Cannot check members: the driver agent does not know pool {pool_id}."
        raise exceptions.DriverError(user_fault_string=reason, operator_fault_string=reason)
    return pool, balancer
