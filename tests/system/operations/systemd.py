"""systemd as process 1 of a host, with the installed units of this project and of Open vSwitch."""

import pwd
from pathlib import Path

from rig.wait import until

INSTALLED = Path("/usr/lib/systemd/system")
UNITS = ("ovn-reconciler", "ovn-reconciler-octavia", "ovsdb-server", "ovs-vswitchd")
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
    """The targets are empty, so nothing starts unasked.

    A service's output is in `host.log`, or with `journal` where it is on a real host.
    """

    def __init__(self, host, journal=False):
        self.host = host
        units = host.path("/run/units")
        units.mkdir()
        for target in ("sysinit", "basic"):
            (units / f"{target}.target").write_text("[Unit]\nDefaultDependencies=no\n")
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
