//! Starts FRR's daemons and runs `vtysh`. The daemons of one router share a directory for their sockets.

use std::path::Path;

use crate::namespace::isolated;
use crate::process::{Process, command, output_of};

/// The network namespace in which a daemon runs.
#[derive(Clone, Copy)]
pub enum Netns<'a> {
    /// A new one, whose only address is 198.51.100.7. The test itself needs no namespace.
    New,
    /// That of the test, which must have run [`hide_host_files`] in namespaces of its own.
    Current,
    /// The one that is bound to this file. The test must have run [`hide_host_files`] too.
    At(&'a Path),
}

/// Returns a script for a new mount namespace. It covers the folders in which FRR keeps its files, except
/// those that hold a path of `keep`, and adds the group that FRR insists on.
pub fn hide_host_files(keep: &[&Path]) -> String {
    let folders = ["/run", "/var/lib", "/var/tmp", "/etc/frr"].into_iter();
    let hidden = folders.filter(|folder| !keep.iter().any(|path| path.starts_with(folder)));
    let mounts: String = hidden.map(|folder| format!("mount -t tmpfs none {folder}\n")).collect();
    mounts
        + "touch /etc/frr/vtysh.conf
        printf 'root:x:0:\\nfrrvty:x:0:root\\n' >/etc/frr/group
        mount --bind /etc/frr/group /etc/group\n"
}

/// Starts a daemon such as `bgpd`, and waits until its vty socket in `dir` listens.
pub fn start(daemon: &str, dir: &Path, netns: Netns, args: &[&str]) -> Process {
    let program = Path::new("/usr/lib/frr").join(daemon);
    assert!(program.exists(), "{} is missing: install frr", program.display());
    let mut launcher = match netns {
        Netns::New => {
            let script = hide_host_files(&[dir])
                + "ip link set lo up; ip address add 198.51.100.7/32 dev lo; exec \"$0\" \"$@\"";
            let mut shell = isolated("sh");
            shell.args(["-ec", &script]).arg(program);
            shell
        }
        Netns::Current => command(program),
        Netns::At(file) => {
            let mut nsenter = command("nsenter");
            nsenter.arg(format!("--net={}", file.display())).arg(program);
            nsenter
        }
    };
    launcher.args(["-u", "root", "-g", "root", "-P", "0", "--vty_socket"]).arg(dir);
    launcher.arg("-i").arg(dir.join(format!("{daemon}.pid"))).arg("-z").arg(dir.join("zserv.api"));
    Process::start_listening(launcher.args(args), &dir.join(format!("{daemon}.vty")))
}

/// Sends commands, which are separated by semicolons, to the bgpd in `dir`. Returns what it prints.
#[track_caller]
pub fn vtysh(dir: &Path, commands: &str) -> String {
    std::fs::write(dir.join("vtysh.conf"), "").unwrap();
    let mut vtysh = command("vtysh");
    vtysh.arg("--vty_socket").arg(dir).arg("--config_dir").arg(dir);
    vtysh.env("VTYSH_HISTFILE", "/dev/null").args(["-d", "bgpd"]);
    output_of(vtysh.args(commands.split(';').flat_map(|command| ["-c", command.trim()])))
}

/// Sends commands as [`vtysh`] does, in configuration mode.
#[track_caller]
pub fn configure(dir: &Path, commands: &str) {
    vtysh(dir, &format!("configure terminal; {commands}"));
}
