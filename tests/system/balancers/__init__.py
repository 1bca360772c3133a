"""Load balancers on the kernel's datapath, whose connection tracking is not Open vSwitch's."""
