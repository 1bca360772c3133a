"""Runs the image under crun, with the settings that Podman would give it."""

import json
import signal
import subprocess
from pathlib import Path

#: Podman gives these to a container that is not privileged.
USUAL_CAPABILITIES = [
    f"CAP_{name}"
    for name in ("CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID", "KILL", "SETGID", "SETUID")
]
PRIVILEGED = [*USUAL_CAPABILITIES, "CAP_NET_ADMIN", "CAP_NET_RAW", "CAP_SYS_ADMIN"]
CRUN = ("crun", "--cgroup-manager=disabled")
NAME = "ovn_bgp_agent"


class Container:
    """`bundle` is what `umoci unpack` made of the image, so it has the image's own command."""

    def __init__(self, host, bundle, volumes):
        self.host, self.bundle = host, bundle
        #: Each is a source by its place in the container, and Podman's "ro" or "rw".
        self.volumes = dict(volumes)
        self.capabilities = PRIVILEGED
        self.read_only = []
        self.namespaces = ["pid", "ipc", "uts", "mount"]
        self.command = None
        self._start_of_log = 0

    def start(self):
        spec = json.loads((self.bundle / "image.json").read_text())
        process, linux = spec["process"], spec["linux"]
        process["terminal"] = False
        process["args"] = self.command or process["args"]
        process["env"].append("KOLLA_CONFIG_STRATEGY=COPY_ALWAYS")
        process["capabilities"] = dict.fromkeys(
            ("bounding", "effective", "permitted"), self.capabilities
        )
        linux["namespaces"] = [{"type": kind} for kind in self.namespaces]
        linux["readonlyPaths"] = self.read_only
        linux.pop("resources", None)
        spec["hostname"] = self.host.name
        spec["mounts"] = [it for it in spec["mounts"] if it["type"] != "cgroup"] + [
            {"destination": place, "source": str(source), "options": ["rbind", access]}
            for place, (source, access) in self.volumes.items()
        ]
        (self.bundle / "config.json").write_text(json.dumps(spec))
        # What an earlier container wrote or had mounted would stand in for a missing mount.
        for written in ("etc/ovn-bgp-agent", "etc/pki", "var/lib/kolla"):
            subprocess.run(["rm", "-rf", self.bundle / "rootfs" / written], check=True)
        subprocess.run(
            ["find", self.bundle / "rootfs/run", "-mindepth", "1", "-delete"], check=True
        )
        log = self.host.log(NAME)
        self._start_of_log = len(log.read_text()) if log.exists() else 0
        self.host.spawn(NAME, *CRUN, "run", "--bundle", str(self.bundle), NAME)

    def running(self):
        return self.host.running(NAME)

    def log(self):
        return self.host.log(NAME).read_text()[self._start_of_log :]

    def exec(self, *command, check=True):
        return self.host.run(*CRUN, "exec", NAME, *command, check=check)

    def send(self, number):
        self.host.run(*CRUN, "kill", NAME, str(int(number)), check=False)

    def stop(self, number=signal.SIGTERM):
        """Signal process 1, and return its exit status."""
        self.send(number)
        return self.host.stop(NAME, 0)

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        if self.running():
            self.stop(signal.SIGKILL)


def unpack(archive, directory):
    subprocess.run(["tar", "-xf", archive, "-C", directory], check=True)
    Path(directory, "config.json").rename(Path(directory, "image.json"))
    return directory
