"""Real OVN, Open vSwitch and FRR in namespaces, for tests that run in the guest.

The guest is usually emulated, and there a new process is the dearest thing a test can ask for.
So the rig speaks to daemons over their sockets and batches the commands that remain.
"""
