//! Starts `ovs-vswitchd` and runs its tools. It uses dummy devices, so it needs neither root nor a kernel
//! module, and keeps its sockets and its log in the directory of its database server.

use std::process::Command;

use crate::ovsdb::Server;
use crate::process::{Process, command, sh};

/// Starts a server with an empty `Open_vSwitch` database.
pub fn empty_database() -> Server {
    let mut server = Server::unstarted();
    server.tool(&["create", "db"]);
    server.start();
    server
}

/// Starts `ovs-vswitchd` on a database. It is ready once a change made with [`vsctl`] has returned.
pub fn start(database: &Server) -> Process {
    let mut vswitchd = tool(database, "ovs-vswitchd");
    vswitchd.arg(database.remote());
    vswitchd.args(["--enable-dummy=override", "--disable-system", "--disable-system-route", "--pidfile"]);
    Process::start(vswitchd.args(["-vany:off", "-vfile:info", "--log-file"]))
}

/// Prepares a program such as `ovs-ofctl`, so that it finds this switch and no other.
pub fn tool(database: &Server, program: &str) -> Command {
    let mut tool = command(program);
    tool.envs(["OVS_RUNDIR", "OVS_DBDIR", "OVS_LOGDIR", "OVS_SYSCONFDIR"].map(|name| (name, database.dir())));
    tool
}

/// Runs `ovs-vsctl` with arguments that a shell splits, and returns what it prints.
#[track_caller]
pub fn vsctl(database: &Server, arguments: &str) -> String {
    sh(&format!("ovs-vsctl --db={} --timeout=60 {arguments}", database.remote()))
}
