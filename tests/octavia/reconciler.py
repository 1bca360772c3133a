"""The program under test: its daemons and commands."""

import contextlib
import os
import re
import subprocess

PROGRAM = os.environ["OVN_RECONCILER"]
# Each process has a /run of its own, as if it were on another node.
APART = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs tmpfs /run && exec "$@"', "sh"]
LEADING, STANDING_BY = "now the leader", "standing by"


class Daemon:
    def __init__(self, config, log, flags):
        self.log = log
        with log.open("w") as output:
            argv = [*APART, PROGRAM, "run", "--octavia-config", config, *flags]
            self.process = subprocess.Popen(argv, stdout=output, stderr=output)

    def role(self):
        assert self.process.poll() is None, f"the daemon exited:\n{self.log.read_text()[-3000:]}"
        return (re.findall(f"{LEADING}|{STANDING_BY}", self.log.read_text()) or [None])[-1]


class Reconciler:
    def __init__(self, state):
        self.config, self.logs = state / "etc/octavia.conf", state / "log"
        self.daemons, self.started = [], 0

    @contextlib.contextmanager
    def configured(self, options):
        """What starts meanwhile takes these options over those of octavia.conf."""
        usual, self.config = self.config, self.config.with_name("changed.conf")
        self.config.write_text(usual.read_text() + options)
        try:
            yield
        finally:
            self.config = usual

    def start(self, *flags):
        self.started += 1
        daemon = Daemon(self.config, self.logs / f"ovn-reconciler-{self.started}.log", flags)
        self.daemons.append(daemon)
        return daemon

    def leader(self):
        leaders = [daemon for daemon in self.daemons if daemon.role() == LEADING]
        assert len(leaders) == 1, f"{len(leaders)} leaders"
        return leaders[0]

    def kill(self, daemon):
        daemon.process.kill()
        daemon.process.wait()
        self.daemons.remove(daemon)

    def stop(self, *chosen):
        """These or all. Each must have lived until now, and must leave cleanly."""
        daemons = chosen or self.daemons
        self.daemons = [daemon for daemon in self.daemons if daemon not in daemons]
        for daemon in daemons:
            daemon.process.terminate()
        for daemon in daemons:
            status, log = daemon.process.wait(60), daemon.log.read_text()
            assert status == 0 and "panicked" not in log, log[-3000:]

    def run(self, *args, status=0, program=None):
        """The output of a command, or of another program that runs it, with that status."""
        argv = [program, *args] if program else [PROGRAM, *args, "--octavia-config", self.config]
        done = subprocess.run(
            [*APART, *argv],
            capture_output=True,
            text=True,
            check=False,
            timeout=300,
            cwd=self.config.parent,
            env={**os.environ, "PATH": f"{os.path.dirname(PROGRAM)}:{os.environ['PATH']}"},
        )
        assert done.returncode == status, f"{argv}:\n{done.stdout[-4000:]}{done.stderr[-4000:]}"
        return done.stdout

    def nothing_to_do(self):
        self.run("plan", "--check")
