"""systemd as process 1 of a host, with our units and those of Open vSwitch, OVN and FRR."""

import pwd
import shutil
from pathlib import Path

from rig.wait import until

INSTALLED = Path("/usr/lib/systemd/system")
UNITS = (
    *("ovn-reconciler", "ovn-reconciler-octavia"),
    *("ovsdb-server", "ovs-vswitchd", "ovn-host", "ovn-controller", "frr"),
)
#: A node has these services enabled.
AT_BOOT = "frr.service ovn-host.service ovn-reconciler.service"
TARGETS = {
    "sysinit": "",
    # systemd forgets a stopped unit, and the times of its stop, unless another one refers to it.
    "basic": f"Before={AT_BOOT} ovn-controller.service",
    "network": "",
    "multi-user": f"Wants={AT_BOOT}\nAfter={AT_BOOT}\nConflicts=shutdown.target",
    "shutdown": "",
    "reboot": "Requires=shutdown.target\nAfter=shutdown.target",
}
JOURNAL = ("systemd-journald.socket", "systemd-journald-dev-log.socket", "systemd-journald.service")

BOOT = """
mount -t cgroup2 none /sys/fs/cgroup
mkdir -p /sys/fs/cgroup/$0
echo $$ >/sys/fs/cgroup/$0/cgroup.procs
umount /sys/fs/cgroup
exec unshare --pid --fork --kill-child --mount-proc --cgroup --uts \\
    env container=lab SYSTEMD_UNIT_PATH=/run/units SYSTEMD_GENERATOR_PATH=/run/none \\
    /usr/lib/systemd/systemd --unit=basic.target --log-target=kmsg
"""


class Systemd:
    """Nothing starts unasked, and a reboot ends when the services have stopped.

    A service's output is in `host.log`, or with `journal` where it is on a real host.
    """

    def __init__(self, host, journal=False):
        self.host = host
        units = host.path("/run/units")
        shutil.rmtree(units, ignore_errors=True)
        units.mkdir()
        for target, lines in TARGETS.items():
            (units / f"{target}.target").write_text(f"[Unit]\nDefaultDependencies=no\n{lines}\n")
        for name in UNITS:
            unit = f"{name}.service"
            (units / unit).symlink_to(INSTALLED / unit)
            (units / f"{unit}.d").mkdir()
            if not journal:
                (units / f"{unit}.d/log.conf").write_text(
                    f"[Service]\nStandardOutput=append:{host.log(name)}\nStandardError=inherit\n"
                )
            for drop_in in INSTALLED.glob(f"{unit}.d/*"):
                (units / f"{unit}.d" / drop_in.name).symlink_to(drop_in)
        for unit in JOURNAL if journal else ():
            (units / unit).symlink_to(INSTALLED / unit)
        host.spawn("kernel", "dmesg", "--follow-new")
        host.spawn("systemd", "sh", "-ec", BOOT, host.name)
        host.wait_for_socket("systemd", host.path("/run/systemd/private"))
        self.pid = self.host.run("pgrep", "--newest", "--exact", "systemd").stdout.strip()
        until(
            "systemd to answer", lambda: not self.run("systemctl", "show", check=False).returncode
        )
        if journal:
            self.control("start", *JOURNAL)

    def run(self, *command, check=True):
        return self.host.run("nsenter", "-t", self.pid, "--pid", "--mount", *command, check=check)

    def control(self, *arguments, check=True):
        return self.run("systemctl", *arguments, check=check)

    def show(self, unit, name):
        return self.control("show", "--value", f"--property={name}", unit).stdout.strip()

    def time_of(self, unit, event):
        """Return when a unit last changed its state. `event` is one like `ActiveEnter`."""
        time = int(self.show(unit, f"{event}TimestampMonotonic"))
        assert time, f"{unit} has had no {event}"
        return time

    def await_active(self, *units):
        def states():
            return set(self.control("is-active", *units, check=False).stdout.split())

        until(f"{', '.join(units)} on {self.host}", lambda: states() == {"active"}, pause=2)

    def begin_boot(self):
        self.control("stop", "reboot.target", "shutdown.target")
        self.control("start", "--no-block", "multi-user.target")

    def await_boot(self):
        self.await_active("multi-user.target", "ovn-controller", *AT_BOOT.split())

    def privileges(self, unit):
        """Return the user of a service's process, and its capabilities."""
        process = f"/proc/{self.pid}/root/proc/{self.show(unit, 'MainPID')}"
        lines = Path(process, "status").read_text().splitlines()
        sets = {int(line.split()[1], 16) for line in lines if line.startswith("Cap")}
        [uid] = {uid for line in lines if line.startswith("Uid:") for uid in line.split()[1:]}
        return pwd.getpwuid(int(uid)).pw_name, sets

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.host.stop("systemd")
        self.host.stop("kernel")
