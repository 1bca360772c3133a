//! The node's side of a drain: whether FRR has followed the gateways. It writes nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::io::ErrorKind;
use std::time::Duration;

use anyhow::{Context, Error, Result};
use ipnet::IpNet;
use reconcilers::bgp::{self, Outcome, OvnDatabase, ReaderKind, Reason};
use reconcilers::db::Replica;
use reconcilers::drain::{Gateway, Obstacle};
use reconcilers::plan::Subject;
use reconcilers::snapshot::Ovs;
use reconcilers::state::{BgpSession, Via};
use reconcilers::vpn::Vni;
use tokio::net::UnixStream;
use tokio::time::timeout;
use tracing::debug;

use super::{Inputs, Node, Pass, system_id};
use crate::config::Config;
use crate::db_source::DbSources;
use crate::frr::BgpdQuery;

/// A node is often drained because something on it hangs, and that must not hold the gateways there for long.
const FIRST_LOOK: Duration = Duration::from_secs(5);

/// Reads the node's Open vSwitch database once, with the chassis name that ovn-controller uses.
pub(crate) async fn read_switch(config: &Config, db_sources: &DbSources) -> Result<Ovs> {
    let rows: Ovs = db_sources.read_once(Ovs::LAYOUT, None, || config.ovs()).await?.view().rows;
    let is_live = !db_sources.is_file(Ovs::LAYOUT);
    Ok(rows.with_chassis_override(is_live.then(system_id::read_override).flatten()))
}

pub(crate) struct Handover<'a> {
    config: &'a Config,
    db_sources: &'a DbSources,
    node: Option<Node>,
    /// The addresses that FRR may be sending. Once a gateway has left, OVN no longer says that they were here.
    seen: BTreeMap<(IpNet, Option<Vni>), Via>,
}

fn is_routed(reason: &Reason) -> bool {
    !matches!(reason.status, Outcome::LeftOut(_))
}

fn is_of(reason: &Reason, gateways: &BTreeSet<&str>) -> bool {
    reason.origin.gateway.as_deref().is_some_and(|id| gateways.contains(id))
}

impl<'a> Handover<'a> {
    /// Returns `None` if what the node announces does not depend on where the gateways are.
    pub fn new(config: &'a Config, db_sources: &'a DbSources) -> Option<Self> {
        let follows_gateways = bgp::profile(&config.settings()).reader != ReaderKind::RoutedSubnets;
        follows_gateways.then(|| Self { config, db_sources, node: None, seen: BTreeMap::new() })
    }

    /// Notes what the node announces before anything moves.
    pub async fn begin(&mut self) {
        if let Ok(Err(error)) = timeout(FIRST_LOOK, self.look()).await {
            debug!("{error:#}");
        }
    }

    async fn look(&mut self) -> Result<Pass> {
        let node = match &mut self.node {
            Some(node) => node,
            none => {
                let inputs = Inputs::open(self.config, self.db_sources, None, None).await?;
                none.insert(Node::connect(self.config, inputs).await?)
            }
        };
        let pass = node.settled_pass().await?;
        for (prefix, reason) in pass.desired.reasons().filter(|(_, reason)| is_routed(reason)) {
            self.seen.insert((*prefix, reason.vni()), reason.via(node.settings.vrf));
        }
        Ok(pass)
    }

    /// Returns `None` if bgpd is not running.
    async fn bgpd(&self) -> Result<Option<(BgpdQuery, Vec<BgpSession>)>> {
        let dir = &self.config.frr_socket_dir;
        if let Err(error) = UnixStream::connect(dir.join("bgpd.vty")).await
            && matches!(error.kind(), ErrorKind::NotFound | ErrorKind::ConnectionRefused)
        {
            return Ok(None);
        }
        let mut query = BgpdQuery::open(dir).await.map_err(Error::msg)?;
        let sessions = query.sessions().await.map_err(Error::msg)?;
        Ok(Some((query, sessions)))
    }

    /// Lists what FRR still sends, apart from the addresses of what stays on the node.
    pub async fn still_announced(&mut self, gateways: &[Gateway]) -> Result<Vec<Obstacle>> {
        let Some((mut bgpd, sessions)) = self.bgpd().await? else { return Ok(Vec::new()) };
        let Pass { desired, plan, .. } = self.look().await?;
        let (settings, ids) = (self.config.settings(), gateways.iter().map(|it| &*it.id).collect());
        let staying = desired.reasons().filter(|(_, reason)| is_routed(reason) && !is_of(reason, &ids));
        let staying: BTreeSet<_> = staying.map(|(prefix, reason)| (*prefix, reason.vni())).collect();

        // If an earlier run moved the gateways, what is left of them on the host names their addresses.
        let removals = plan.actions.iter().filter(|action| action.change.is_removal()).map(|it| &it.subject);
        let left_over =
            removals.chain(plan.held.iter().map(|held| &held.subject)).filter_map(|subject| match subject {
                Subject::Prefix(prefix) if !desired.addresses.get(prefix).is_some_and(is_routed) => {
                    Some(*prefix)
                }
                _ => None,
            });
        let mut announced: BTreeSet<_> = left_over.collect();
        let mut suspects = self.seen.clone();
        if bgp::profile(&settings).announces_only_on_nic {
            let own =
                gateways.iter().flat_map(|gateway| &gateway.addresses).map(|address| IpNet::from(*address));
            let both = std::mem::take(&mut announced).into_iter().chain(own);
            suspects.extend(both.map(|prefix| ((prefix, None), Via::Leak(settings.vrf))));
        }
        for ((prefix, _), via) in suspects.into_iter().filter(|(key, _)| !staying.contains(key)) {
            if bgpd.advertisement(prefix, via, &sessions).await.map_err(Error::msg)?.is_sent() {
                announced.insert(prefix);
            }
        }
        Ok(announced.into_iter().map(Obstacle::StillAnnounced).collect())
    }

    /// Lists the addresses of these gateways that FRR does not send yet, unless the operator's policy is the cause.
    pub async fn not_announced(&mut self, chassis: &str, gateways: &[Gateway]) -> Result<Vec<Obstacle>> {
        let settings = self.config.settings();
        let is_untold = |gateway: &Gateway| gateway.reported_at.as_deref().is_some_and(|at| at != chassis);
        if bgp::profile(&settings).database() == OvnDatabase::Northbound && gateways.iter().any(is_untold) {
            return Ok(vec![Obstacle::Unreadable(
                "ovn-northd has yet to report where the gateways are".into(),
            )]);
        }
        let (mut bgpd, sessions) = self.bgpd().await?.context("bgpd is not running")?;
        let (desired, ids) = (self.look().await?.desired, gateways.iter().map(|it| &*it.id).collect());
        let mut missing = Vec::new();
        for (prefix, reason) in
            desired.reasons().filter(|(_, reason)| is_routed(reason) && is_of(reason, &ids))
        {
            match bgpd
                .advertisement(*prefix, reason.via(settings.vrf), &sessions)
                .await
                .map_err(Error::msg)?
            {
                answer if answer.is_as_meant() => {}
                why => missing.push(Obstacle::NotAnnounced(*prefix, why)),
            }
        }
        Ok(missing)
    }

    /// Fails unless FRR has a peer to announce to.
    pub async fn check_sessions(&self) -> Result<()> {
        let (_, sessions) = self.bgpd().await?.context("bgpd is not running; start FRR")?;
        let session = sessions.iter().find(|session| session.is_established());
        session.map(drop).context("FRR has no established session; see \"show bgp summary\" in vtysh")
    }
}
