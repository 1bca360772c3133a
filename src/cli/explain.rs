//! `explain`: asks each role what it knows of an address, a port or a load balancer.

use anyhow::{Result, ensure};
use reconcilers::bgp::explain::{Evidence, Explanation, explain};
use reconcilers::db::Uuid;
use reconcilers::lb;
use serde_json::json;

use super::args::Format;
use super::balancers::BalancerRole;
use super::node::NodeRole;
use super::other_chassis::OtherChassis;
use super::output::Output;
use super::{if_any, setup::Roles};
use crate::frr::BgpdQuery;
use crate::node::{Node, Pass};

/// Explains `what`. Work is left unless all that `what` names is announced, or in service.
pub async fn run(roles: &Roles, what: &str, chassis: Option<&str>, format: Format) -> Result<Output> {
    let addresses = match chassis {
        Some(name) => OtherChassis::read(roles, name).await?.explain(what),
        None => if_any(roles.node().map(|node| addresses(node, what))).await?.unwrap_or_default(),
    };
    let balancers = roles.balancers.as_ref().map(|role| balancers(role, what, !addresses.is_empty()));
    let balancers = if_any(balancers).await?.unwrap_or_default();
    let is_id = what.parse::<Uuid>().is_ok() || what.parse::<std::net::IpAddr>().is_ok();
    let is_unknown = addresses.is_empty() && balancers.is_empty();
    ensure!(
        is_id || !is_unknown,
        "{what:?} is not an address or a prefix, and no port or load balancer has that id; give ids, not names"
    );
    let output = match format {
        Format::Json => {
            Output::json(json!({"format": 1, "addresses": addresses, "load_balancers": balancers}))
        }
        Format::Text if is_unknown => {
            Output::text(format!("{what} is unknown to OVN, or has no address there.\n"))
        }
        Format::Text => {
            let texts =
                addresses.iter().map(ToString::to_string).chain(balancers.iter().map(ToString::to_string));
            Output::text(texts.collect::<Vec<_>>().join("\n"))
        }
    };
    let is_served = addresses.iter().all(|a| a.announced) && balancers.iter().all(|lb| lb.in_service);
    Ok(output.with_work_left(is_unknown || !is_served))
}

async fn addresses(role: &NodeRole, what: &str) -> Result<Vec<Explanation>> {
    let (inputs, settings) = (role.inputs().await?, &role.config.settings());
    let blank = inputs.are_files() && role.record.is_none();
    if let Some(Pass { snapshot, desired, observed, plan, .. }) = &role.described(&inputs, blank).await? {
        let plan = (!blank).then_some(plan);
        let evidence = Evidence { snapshot, settings, desired, host: observed, plan, is_live: false };
        return Ok(explain(what, evidence));
    }

    let mut node = Node::connect(&role.config, inputs).await?;
    let Pass { desired, observed, plan, .. } = &node.settled_pass().await?;
    let snapshot = &node.inputs.whole_snapshot().await?;
    let evidence = Evidence { snapshot, settings, desired, host: observed, plan: Some(plan), is_live: true };
    let mut explanations = explain(what, evidence);
    for explanation in &mut explanations {
        // With VNIs, only the desired state says in which VRF to look.
        let lingering =
            explanation.lingers_as.filter(|_| reconcilers::bgp::profile(settings).announces_only_on_nic);
        let Some(prefix) = explanation.announced_as.or(lingering) else { continue };
        let asked = async {
            let mut console = BgpdQuery::open(&role.config.frr_socket_dir).await?;
            let sessions = console.sessions().await?;
            let via = desired.addresses.get(&prefix).map_or(settings.vrf.into(), |it| it.via(settings.vrf));
            console.advertisement(prefix, via, &sessions).await
        };
        explanation.advertisement =
            Some(asked.await.map_or_else(|why| format!("cannot ask: {why}"), |a| a.to_string()));
    }
    Ok(explanations)
}

/// Explains load balancers. An id that none has is explained as a missing one, unless it is known to be a port's.
async fn balancers(role: &BalancerRole, what: &str, is_known_to_node: bool) -> Result<Vec<lb::Explanation>> {
    let inputs = role.inputs().await?;
    let id = what.parse().ok().filter(|id| !is_known_to_node || inputs.balancers().contains(id));
    let ids = what.parse().map_or_else(|_| Vec::from_iter(id), |address| inputs.balancers_at(address));
    Ok(ids.into_iter().map(|id| lb::explain(&inputs, id)).collect())
}
