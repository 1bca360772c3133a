//! What bgpd does with a prefix: whether it has it, and to which peers it sends it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ipnet::IpNet;
use reconcilers::net::{Family, IfName};
use reconcilers::state::{Advertisement, BgpSession, Filter, Statement, Via};
use reconcilers::vpn::Vni;
use serde_json::Value;

use super::held_back::{why_not_leaked, why_unsent};
use super::policy::Policy;
use super::running;
use super::vty::{self, Vty, describe_error};

/// A connection for questions, apart from the one that changes the configuration.
pub struct BgpdQuery {
    vty: Vty,
    pub(super) socket: PathBuf,
    pub(super) round: Round,
}

/// What has been read since the sessions last were, and need not be read again for each prefix.
#[derive(Default)]
pub(super) struct Round {
    /// These are the type 5 routes of each VRF. A VRF without a VNI has `None`.
    exported: BTreeMap<IfName, Option<BTreeMap<IpNet, OwnRoute>>>,
    policy: Option<Arc<Policy>>,
    neighbours: Option<Arc<Value>>,
    pub zebra: Option<Vty>,
    pub is_zebra_silent: bool,
}

impl BgpdQuery {
    /// Connects to bgpd. `dir` holds the vty sockets.
    pub async fn open(dir: &Path) -> Result<Self, String> {
        let socket = dir.join("bgpd.vty");
        let vty = Vty::connect(&socket).await.map_err(|error| describe_error(&socket, &error))?;
        Ok(Self { vty, socket, round: Round::default() })
    }

    pub fn is_in(&self, dir: &Path) -> bool {
        self.socket.parent() == Some(dir)
    }

    pub(super) async fn run(&mut self, command: &str) -> Result<String, String> {
        self.vty.run(command).await.map_err(|error| describe_error(&self.socket, &error))?
    }

    /// Runs a `show … json` command.
    pub async fn show(&mut self, command: &str) -> Result<Value, String> {
        vty::json(command, &self.run(command).await?)
    }

    pub async fn sessions(&mut self) -> Result<Vec<BgpSession>, String> {
        self.round = Round::default();
        let mut sessions = sessions(&self.show("show bgp vrf all summary json").await?);
        // The summary does not say in which direction a policy is lacking.
        if sessions.iter().any(|session| session.lacks_policy) {
            let neighbours = self.neighbours().await?;
            for session in &mut sessions {
                let family = &neighbours[&session.vrf][&session.peer]["addressFamilyInfo"][&session.family];
                session.lacks_policy &= !family["outboundEbgpRequiresPolicy"].is_null();
            }
        }
        Ok(sessions)
    }

    pub(super) async fn neighbours(&mut self) -> Result<Arc<Value>, String> {
        if self.round.neighbours.is_none() {
            self.round.neighbours = Some(self.show("show bgp vrf all neighbors json").await?.into());
        }
        Ok(self.round.neighbours.clone().unwrap_or_default())
    }

    pub(super) async fn policy(&mut self) -> Result<Arc<Policy>, String> {
        if self.round.policy.is_none() {
            self.round.policy = Some(Policy::parse(&self.run("show running-config").await?).into());
        }
        Ok(self.round.policy.clone().unwrap_or_default())
    }

    /// Returns the VRFs whose instances are shutting down gracefully. `None` is the default one, or all of them.
    pub async fn graceful_shutdowns(&mut self) -> Result<BTreeSet<Option<IfName>>, String> {
        Ok(self.policy().await?.graceful_shutdowns.clone())
    }

    pub async fn statements(&mut self) -> Result<Vec<Statement>, String> {
        Ok(running::statements(&self.run("show running-config").await?))
    }

    /// Returns the VNIs, routed and bridged, whose devices zebra has told bgpd of.
    pub async fn vnis(&mut self) -> Result<BTreeSet<Vni>, String> {
        let shown = self.show("show bgp l2vpn evpn vni json").await?;
        let live = members(&shown).filter(|(_, about)| about["inKernel"] == "True");
        Ok(live.filter_map(|(vni, _)| vni.parse().ok()).collect())
    }

    /// Looks a prefix up among a VRF's type 5 routes. bgpd would walk the whole fabric's table for one EVPN prefix,
    /// so this reads the VRF's own part.
    async fn exported(&mut self, prefix: IpNet, vrf: IfName) -> Result<Option<OwnRoute>, String> {
        if !self.round.exported.contains_key(&vrf) {
            let about = self.show(&format!("show bgp vrf {vrf} vni json")).await?;
            let routes = match about["rd"].as_str().filter(|_| about["l3vni"] != 0) {
                Some(rd) => {
                    let command = format!("show bgp l2vpn evpn route rd {rd} type prefix json");
                    Some(type_5(&self.show(&command).await?))
                }
                None => None,
            };
            self.round.exported.insert(vrf, routes);
        }
        Ok(self.round.exported.get(&vrf).and_then(|routes| routes.as_ref()?.get(&prefix)).cloned())
    }

    /// Finds out how far a prefix gets. It asks for this prefix alone, since a table may hold the whole fabric.
    pub async fn advertisement(
        &mut self,
        prefix: IpNet,
        via: Via,
        sessions: &[BgpSession],
    ) -> Result<Advertisement, String> {
        let (prefix, family) = (prefix.trunc(), Family::of(prefix.addr()));
        let (vrf, leaked) = match via {
            Via::Leak(vrf) => {
                (vrf, entry(&self.show(&format!("show bgp {family} unicast {prefix} json")).await?))
            }
            Via::Evpn(vrf) => (vrf, self.exported(prefix, vrf).await?),
        };
        if let Some(OwnRoute::Best { peers, .. }) = &leaked
            && !peers.is_empty()
        {
            return Ok(Advertisement::To(peers.clone()));
        }
        let inside = entry(&self.show(&format!("show bgp vrf {vrf} {family} unicast {prefix} json")).await?);
        let communities = match (leaked, inside) {
            (_, Some(OwnRoute::Best { peers, .. })) if !peers.is_empty() => {
                return Ok(Advertisement::To(peers));
            }
            (None, None) => return self.why_absent(prefix, vrf).await,
            (Some(OwnRoute::NotBestPath(peer)), _) => return Ok(Advertisement::NotBestPath(peer)),
            (Some(OwnRoute::Best { communities, .. }), _) => Some(communities),
            (None, Some(_)) => None,
        };
        let policy = self.policy().await?;
        // An aggregate suppresses a prefix in the last instance that has it.
        let instance = Some(vrf).filter(|_| communities.is_none() || via == Via::Evpn(vrf));
        for aggregate in Vec::from_iter(policy.suppressors(instance, prefix)) {
            match Box::pin(self.advertisement(aggregate, via, sessions)).await? {
                Advertisement::To(peers) => {
                    return Ok(Advertisement::Filtered(Filter::Aggregate { aggregate, peers }));
                }
                // bgpd has not made this aggregate.
                Advertisement::Missing => {}
                // The default instance imports a suppressed prefix too, so the aggregate is not what stops it.
                _ if communities.is_none() && via == Via::Leak(vrf) => {}
                // The prefix goes wherever its aggregate does.
                other => return Ok(other),
            }
        }
        Ok(match communities {
            None if matches!(self.round.exported.get(&vrf), Some(None)) => Advertisement::NotLeaked(vrf),
            None => why_not_leaked(&policy, prefix, via).unwrap_or(Advertisement::NotLeaked(vrf)),
            Some(_) if !sessions.iter().any(|it| it.can_carry(prefix, via)) => via.without_peer(prefix),
            Some(communities) => {
                why_unsent(&policy, &*self.neighbours().await?, (prefix, via), &communities, sessions)
            }
        })
    }
}

pub(super) fn members(object: &Value) -> impl Iterator<Item = (&String, &Value)> {
    object.as_object().into_iter().flatten()
}

pub(super) fn sessions(summary: &Value) -> Vec<BgpSession> {
    let mut sessions = Vec::new();
    for (vrf, families) in members(summary) {
        for (family, table) in members(families) {
            sessions.extend(members(&table["peers"]).map(|(peer, about)| BgpSession {
                vrf: vrf.clone(),
                peer: peer.clone(),
                family: family.clone(),
                state: about["state"].as_str().unwrap_or("unknown").to_owned(),
                prefixes_sent: about["pfxSnt"].as_u64().unwrap_or_default(),
                lacks_policy: about["peerState"] == "Policy" && about["state"] == "Established",
            }));
        }
    }
    sessions
}

/// A table's entry for a prefix that has a route of this node's own.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum OwnRoute {
    /// This node's route is the best, and is sent to these peers.
    Best {
        peers: Vec<String>,
        communities: Vec<String>,
    },
    NotBestPath(String),
}

pub(super) fn type_5(table: &Value) -> BTreeMap<IpNet, OwnRoute> {
    let route = |(_, route): (_, &Value)| {
        let length = route["ipLen"].as_u64()?.try_into().ok()?;
        Some((IpNet::new(route["ip"].as_str()?.parse().ok()?, length).ok()?, entry(route)?))
    };
    members(table).flat_map(|(_, routes)| members(routes)).filter_map(route).collect()
}

pub(super) fn entry(answer: &Value) -> Option<OwnRoute> {
    // An EVPN table wraps each path in a list of its own.
    let paths = answer["paths"].as_array()?.iter().map(|path| path.get(0).unwrap_or(path));
    let is_own =
        |path: &Value| (path["sourced"] == true || path["aggregated"] == true) && path["valid"] == true;
    paths.clone().find(|path| is_own(path))?;
    Some(match paths.clone().find(|path| path["bestpath"]["overall"] == true) {
        Some(best) if !is_own(best) => {
            OwnRoute::NotBestPath(best["peer"]["peerId"].as_str().unwrap_or("a peer").to_owned())
        }
        // Newer versions list the peers with each path, older ones with the prefix.
        best => {
            let lists = best.into_iter().chain([answer]).map(|place| &place["advertisedTo"]);
            let peers = lists.into_iter().find(|list| list.is_object()).into_iter().flat_map(members);
            let communities = best.and_then(|path| path["community"]["string"].as_str()).unwrap_or_default();
            OwnRoute::Best {
                peers: peers.map(|(peer, _)| peer.clone()).collect(),
                communities: communities.split_whitespace().map(str::to_owned).collect(),
            }
        }
    })
}

#[test]
fn evpn_routes_are_found_by_prefix_among_the_tables_other_members() {
    let table = serde_json::json!({"numPrefix": 1, "1:1": {"rd": "1:1", "[5]:[0]:[32]:[203.0.113.5]": {
        "ip": "203.0.113.5", "ipLen": 32, "advertisedTo": {"192.0.2.1": {}},
        "paths": [[{"sourced": true, "valid": true, "bestpath": {"overall": true}}]],
    }}});
    let expected = (
        "203.0.113.5/32".parse().unwrap(),
        OwnRoute::Best { peers: vec!["192.0.2.1".into()], communities: Vec::new() },
    );
    assert_eq!(type_5(&table), [expected].into());
}

#[test]
fn only_a_route_of_this_node_counts_as_advertised() {
    use serde_json::json;
    let own = |best| json!({"sourced": true, "valid": true, "bestpath": {"overall": best}});
    let learnt = json!({"valid": true, "bestpath": {"overall": true}, "peer": {"peerId": "192.0.2.9"}});
    let with = |paths| entry(&json!({"advertisedTo": {"192.0.2.1": {}}, "paths": paths}));
    assert_eq!(
        with(json!([own(true)])),
        Some(OwnRoute::Best { peers: vec!["192.0.2.1".into()], communities: Vec::new() })
    );
    assert_eq!(with(json!([learnt])), None);
    assert_eq!(with(json!([learnt, own(false)])), Some(OwnRoute::NotBestPath("192.0.2.9".into())));
    assert_eq!(entry(&json!({"warning": "View/Vrf is unknown"})), None);
}
