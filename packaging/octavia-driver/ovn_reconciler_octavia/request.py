"""Reads, from the HTTP request that octavia-api is serving, what it does not pass to a driver."""

import pecan  # type: ignore[import-not-found]


def vip_sg_ids() -> list[str]:
    """Return the groups of a load balancer's update, which Octavia stores without asking us."""
    try:
        request = pecan.request.json
    except AttributeError:
        # The caller is not an API worker, so there is no request.
        return []
    return list(request["loadbalancer"].get("vip_sg_ids") or [])
