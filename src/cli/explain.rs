//! `explain`: asks each role what it knows of an address, a range, a port or a load balancer.

use anyhow::{Result, bail, ensure};
use reconcilers::bgp::explain::{Answer, Evidence, Query};
use reconcilers::db::Uuid;
use reconcilers::lb;
use reconcilers::settings::Settings;
use reconcilers::snapshot::{Ovn, Snapshot};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::args::Format;
use super::asking::Conversation;
use super::balancers::BalancerRole;
use super::node::NodeRole;
use super::other_chassis::OtherChassis;
use super::output::{Output, Untyped};
use super::question::{DaemonNote, Question};
use super::{if_any, setup::Roles};
use crate::config::Config;
use crate::frr::BgpdQuery;
use crate::node::{Node, Pass};

/// A node's answer in both of its printed forms, as the daemon sends it.
#[derive(Serialize, Deserialize)]
pub struct Explained {
    text: String,
    addresses: Vec<Value>,
    range: Value,
    is_announced: bool,
}

impl From<Answer> for Explained {
    fn from(answer: Answer) -> Self {
        let addresses = answer.addresses.iter().map(|address| json!(address)).collect();
        Self {
            text: answer.to_string(),
            addresses,
            range: json!(answer.range),
            is_announced: answer.is_announced(),
        }
    }
}

/// Explains `what`. Work is left unless all that `what` names is announced, or in service.
pub async fn run(
    roles: &Roles,
    what: &str,
    chassis: Option<&str>,
    format: Format,
) -> Result<Output<Untyped>> {
    let (Explained { text, addresses, range, is_announced }, note) = match (chassis, roles.node()) {
        (Some(name), _) => (OtherChassis::read(roles, name).await?.explain(what).into(), None),
        (None, Some(node)) => of_node(node, what).await?,
        (None, None) if what.parse::<ipnet::IpNet>().is_ok() => {
            bail!("load balancers are not found by a prefix such as {what}; give a bare address or an id")
        }
        (None, None) => (Answer::default().into(), None),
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
            let document =
                json!({"format": 1, "addresses": addresses, "range": range, "load_balancers": balancers});
            Output::json(Untyped(document)).with_note(note)
        }
        Format::Text if is_unknown && note.is_some_and(|note| !note.stale.is_empty()) => Output::text(
            format!("{what} has no address in the rows that the daemon has, which may not be all.\n"),
        ),
        Format::Text if is_unknown => {
            Output::text(format!("{what} is unknown to OVN, or has no address there.\n"))
        }
        Format::Text => {
            let of_node = Some(text).filter(|_| !addresses.is_empty());
            let texts = of_node.into_iter().chain(balancers.iter().map(ToString::to_string));
            Output::text(texts.collect::<Vec<_>>().join("\n"))
        }
    };
    let is_served = is_announced && balancers.iter().all(|lb| lb.in_service);
    Ok(output.with_work_left(is_unknown || !is_served))
}

async fn of_node(role: &NodeRole, what: &str) -> Result<(Explained, Option<DaemonNote>)> {
    match role.daemon.ask(Question::Explain { what: what.to_owned() }, with_daemon).await? {
        Some((explained, note)) => Ok((explained, Some(note))),
        None => Ok((alone(role, what).await?.into(), None)),
    }
}

/// Searches the whole cloud for the daemon, if it can be read. The daemon adds what it has decided.
async fn with_daemon(conversation: &mut Conversation) -> Result<Explained> {
    let query: Query = conversation.receive()?;
    let lookup = conversation.whole_cloud().await.map(|dump| {
        let is_northbound = conversation.is_northbound();
        let ovn = if is_northbound { Ovn::Northbound(dump.view()) } else { Ovn::Southbound(dump.view()) };
        query.look_up(&ovn, &conversation.basis.config.settings())
    });
    conversation.channel.send(&lookup)?;
    conversation.receive()
}

async fn alone(role: &NodeRole, what: &str) -> Result<Answer> {
    let (inputs, settings) = (role.inputs().await?, &role.config.settings());
    let blank = inputs.are_files() && role.record.is_none();
    if let Some(Pass { snapshot, desired, observed, plan, .. }) = &role.described(&inputs, blank).await? {
        let plan = (!blank).then_some(plan);
        return Ok(
            Evidence { snapshot, settings, desired, host: observed, plan, is_live: false }.answer_alone(what)
        );
    }
    let mut node = Node::connect(&role.config, inputs).await?;
    let (pass, snapshot) = (node.settled_pass().await?, node.inputs.whole_snapshot().await?);
    Ok(with_advertisements(live_evidence(&pass, &snapshot, settings).answer_alone(what), &role.config).await)
}

pub fn live_evidence<'a>(pass: &'a Pass, snapshot: &'a Snapshot, settings: &'a Settings) -> Evidence<'a> {
    let Pass { desired, observed, plan, .. } = pass;
    Evidence { snapshot, settings, desired, host: observed, plan: Some(plan), is_live: true }
}

/// Asks bgpd what it does with each address. After a failure it is left alone, since it may hang.
pub async fn with_advertisements(mut answer: Answer, config: &Config) -> Answer {
    let connect = async || {
        let mut console = BgpdQuery::open(&config.frr_socket_dir).await?;
        Ok::<_, String>((console.sessions().await?, console))
    };
    let mut bgpd = None;
    for explanation in &mut answer.addresses {
        let Some((prefix, via)) = explanation.route else { continue };
        let connection = match &mut bgpd {
            Some(connection) => connection,
            none => none.insert(connect().await),
        };
        let advertisement = match connection {
            Ok((sessions, console)) => console.advertisement(prefix, via, sessions).await,
            Err(why) => Err(why.clone()),
        };
        if let Err(why) = &advertisement {
            *connection = Err(why.clone());
        }
        explanation.note_advertisement(advertisement);
    }
    answer
}

/// Explains load balancers. An id that none has is explained as a missing one, unless it is known to be a port's.
async fn balancers(role: &BalancerRole, what: &str, is_known_to_node: bool) -> Result<Vec<lb::Explanation>> {
    let inputs = role.inputs().await?;
    let id = what.parse().ok().filter(|id| !is_known_to_node || inputs.balancers().contains(id));
    let ids = what.parse().map_or_else(|_| Vec::from_iter(id), |address| inputs.balancers_at(address));
    Ok(ids.into_iter().map(|id| lb::explain(&inputs, id)).collect())
}
