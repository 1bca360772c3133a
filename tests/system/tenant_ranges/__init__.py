"""A tenant who picks a range that the node or a provider network needs."""
