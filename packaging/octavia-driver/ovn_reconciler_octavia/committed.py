"""Reads what Octavia's database held before the current call.

It calls the function that answers the driver agent's get socket, which uses a database session
of its own. So it sees nothing of the running request, and needs no driver agent on this host.
"""

from octavia.api.drivers.driver_agent import driver_get
from octavia_lib.api.drivers import data_models as models
from octavia_lib.api.drivers import exceptions

from .neutron import Fields


def read(kind: str, object_id: str) -> Fields:
    """Return one object with its children. A failure refuses the request that was to be checked."""
    try:
        found: Fields = driver_get.process_get({"object": f"{kind}s", "id": object_id})
    except Exception as error:
        raise exceptions.DriverError(
            user_fault_string="Cannot check this: Octavia's database does not answer. Try again.",
            operator_fault_string=f"Cannot read {kind} {object_id} from [database]: {error!r}",
        ) from error
    if not found:
        reason = f"Cannot check this: Octavia's database has no {kind} {object_id}."
        raise exceptions.DriverError(user_fault_string=reason, operator_fault_string=reason)
    return found


def pool(pool_id: str) -> models.Pool:
    return models.Pool.from_dict(read("pool", pool_id))


def balancer(balancer_id: str) -> models.LoadBalancer:
    return models.LoadBalancer.from_dict(read("loadbalancer", balancer_id))
