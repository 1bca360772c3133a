//! What the load balancer role needs: both databases, credentials that see every project, the driver
//! agent, and sources that describe the same cloud.

use std::collections::BTreeSet;
use std::os::unix::fs::FileTypeExt;

use nix::unistd::{AccessFlags, access};
use reconcilers::db::{Dump, Replica};
use reconcilers::lb::{self, ApiState, Inputs, LbProblem, Northbound, Southbound};

use super::{Finding, Severity};
use crate::lb::{Apis, Config};
use crate::openstack::{self, Cause, Neutron, Octavia};
use crate::ovsdb;

const SAME_CLOUD: &str = "same-cloud";
const BALANCERS: &str = "load-balancers";

pub async fn balancers(config: &Config) -> Vec<Finding> {
    let (northbound, southbound) = (config.options.northbound(), config.options.southbound());
    let (nb, sb, octavia, neutron) = tokio::join!(
        ovsdb::fetch(&northbound, Northbound::LAYOUT),
        ovsdb::fetch(&southbound, Southbound::LAYOUT),
        credentials("octavia", async { Ok(Octavia::new(&config.octavia)?.ask_as_administrator().await?) }),
        credentials("neutron", async { Ok(Neutron::new(&config.neutron)?.ask_as_administrator().await?) }),
    );
    let database = |check, fetched: &ovsdb::Result<Dump>| match fetched {
        Ok(_) => Finding::ok(check, "it answers"),
        Err(error) => Finding::problem(check, error),
    };
    let mut findings = vec![database("northbound", &nb), database("southbound", &sb), octavia, neutron];
    if let (Ok(nb), Ok(sb)) = (nb, sb)
        && findings.iter().all(|finding| finding.verdict == Severity::Ok)
    {
        let inputs = Inputs { nb: nb.view(), sb: sb.view(), api: ApiState::default() };
        match Apis::new(config) {
            Ok(apis) => {
                findings.push(same_cloud(&apis, &inputs.nb.rows).await);
                findings.extend(each_balancer(&apis, config, inputs).await);
            }
            Err(error) => findings.push(Finding::problem(BALANCERS, format!("{error:#}"))),
        }
    }
    findings.push(driver_agent(config));
    findings
}

/// Compares Neutron's networks with the switches, which works even if there is no load balancer yet.
async fn same_cloud(apis: &Apis, nb: &Northbound) -> Finding {
    let (lacking, all) = match apis.gather(|answers| lb::networks_not_in(nb, answers)).await {
        Ok(found) => found,
        Err(error) => {
            return Finding::warning(SAME_CLOUD, format!("cannot list Neutron's networks: {error}"));
        }
    };
    let finding = match lacking.first() {
        None => return Finding::ok(SAME_CLOUD, "the northbound database has every network of Neutron"),
        Some(_) if lacking.len() == all => Finding::problem(
            SAME_CLOUD,
            format!(
                "the northbound database has none of Neutron's {all} networks, so it is empty or another cloud's"
            ),
        ),
        // A network that is being made is in Neutron first.
        Some(network) => Finding::warning(
            SAME_CLOUD,
            format!(
                "the northbound database lacks {} of Neutron's {all} networks, such as {network}",
                lacking.len()
            ),
        ),
    };
    finding.fix("check [ovn] ovn_nb_connection; if it is right, run neutron-ovn-db-sync-util in repair mode")
}

async fn each_balancer(apis: &Apis, config: &Config, inputs: Inputs) -> Vec<Finding> {
    let inputs = match apis.read_once(inputs).await {
        Ok(inputs) => inputs,
        Err(error) => return vec![Finding::problem(BALANCERS, error)],
    };
    let mut found = lb::all_problems(&inputs);
    // A request that ran while the APIs were read shows as a fault only before or only after it.
    if !found.is_empty()
        && let Ok(nb) = ovsdb::fetch(&config.options.northbound(), Northbound::LAYOUT).await
    {
        let after = BTreeSet::from_iter(lb::all_problems(&Inputs { nb: nb.view(), ..inputs }));
        found.retain(|problem| after.contains(problem));
    }
    let finding = |problem: LbProblem| match problem.is_mismatch() {
        true => Finding::problem(BALANCERS, problem),
        false => Finding::warning(BALANCERS, problem),
    };
    let good = Finding::ok(BALANCERS, "Octavia knows every one that OVN has, and OVN has their networks");
    good.or_faults(found.into_iter().map(finding))
}

/// Judges a request that the service refuses to credentials of one project. A list would hide that limit.
async fn credentials(check: &'static str, request: impl Future<Output = anyhow::Result<()>>) -> Finding {
    let Err(error) = request.await else {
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

/// Checks the socket without connecting, because a connection that brings no report ties up one of the agent's
/// processes.
fn driver_agent(config: &Config) -> Finding {
    const CHECK: &str = "driver-agent";
    let (path, shown) = (&config.options.status_socket_path, config.options.status_socket_path.display());
    match (access(path, AccessFlags::W_OK), path.metadata()) {
        (Ok(()), Ok(file)) if file.file_type().is_socket() => Finding::ok(CHECK, format!("{shown} is there")),
        (Err(nix::Error::EACCES), _) => {
            Finding::problem(CHECK, format!("this user may not use {shown}")).fix("run as Octavia's user")
        }
        _ => Finding::problem(CHECK, format!("there is no socket at {shown}"))
            .fix("start octavia-driver-agent on this host, or correct [driver_agent] status_socket_path"),
    }
}
