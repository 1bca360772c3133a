"""Every kind of fault. Importing a module adds its kinds to `FAULTS`."""

from ..scene import FAULTS
from . import connections, daemon, databases, gateways, holds, objects, services, switches

__all__ = [
    "FAULTS",
    "connections",
    "daemon",
    "databases",
    "gateways",
    "holds",
    "objects",
    "services",
    "switches",
]
