"""Runs real OVN, Open vSwitch and FRR in namespaces, for the tests and the benchmark.

The guest is usually emulated, and there starting a process costs more than anything else.
So the rig speaks to daemons over their sockets and batches the commands that remain.
"""

from pathlib import Path

#: True on this machine's own kernel, and false in the guest, which has every kind of device.
NATIVE = not Path("/.job/init").exists()
