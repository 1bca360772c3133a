//! What the load balancer role needs: both databases, credentials that see every project, and the driver agent.

use std::os::unix::fs::FileTypeExt;

use nix::unistd::{AccessFlags, access};
use reconcilers::db::Replica;
use reconcilers::lb::{Northbound, Southbound};

use super::Finding;
use crate::lb::Config;
use crate::openstack::{self, Account, Cause, Service};
use crate::ovsdb;

pub async fn balancers(config: &Config) -> Vec<Finding> {
    let database = async |check, options, layout| match ovsdb::fetch(options, layout).await {
        Ok(_) => Finding::ok(check, "it answers"),
        Err(error) => Finding::problem(check, error),
    };
    let (nb, sb, octavia, neutron) = tokio::join!(
        database("northbound", &config.nb, Northbound::LAYOUT),
        database("southbound", &config.sb, Southbound::LAYOUT),
        credentials("octavia", Service::Octavia, &config.octavia),
        credentials("neutron", Service::Neutron, &config.neutron),
    );
    vec![nb, sb, octavia, neutron, driver_agent(config)]
}

async fn credentials(check: &'static str, service: Service, account: &Account) -> Finding {
    let Err(error) = service.reach_every_project(account).await else {
        return Finding::ok(check, "it answers, and the credentials see every project");
    };
    match error.downcast_ref() {
        Some(openstack::Error { cause: Cause::Denied { status: 403, section, .. }, .. }) => {
            Finding::problem(check, "the credentials cannot see every project")
                .fix(format!("give the user in [{section}] the admin role"))
        }
        _ => Finding::problem(check, format!("{error:#}")),
    }
}

/// Does not connect: a connection that brings no report ties up one of the agent's processes.
fn driver_agent(config: &Config) -> Finding {
    const CHECK: &str = "driver-agent";
    let (path, shown) = (&config.status_socket, config.status_socket.display());
    match (access(path, AccessFlags::W_OK), path.metadata()) {
        (Ok(()), Ok(file)) if file.file_type().is_socket() => Finding::ok(CHECK, format!("{shown} is there")),
        (Err(nix::Error::EACCES), _) => {
            Finding::problem(CHECK, format!("this user may not use {shown}")).fix("run as Octavia's user")
        }
        _ => Finding::problem(CHECK, format!("there is no socket at {shown}"))
            .fix("start octavia-driver-agent on this host, or correct [driver_agent] status_socket_path"),
    }
}
