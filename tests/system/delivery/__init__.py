"""Maintenance and faults on two gateways and a compute node, as the packets see them."""
