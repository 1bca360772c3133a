//! Tells iBGP neighbours from eBGP ones.

use std::collections::BTreeMap;

use serde_json::Value;

use super::advertised::{BgpdQuery, members};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PeerKind {
    Internal,
    /// The peer is in another AS of this node's confederation.
    Confederate,
    External,
}

impl PeerKind {
    /// `neighbour` is an entry of `show bgp neighbors json`.
    pub(super) fn of(neighbour: &Value) -> Self {
        if neighbour["nbrInternalLink"] == true || neighbour["nbrConfedInternalLink"] == true {
            Self::Internal
        } else if neighbour["nbrConfedExternalLink"] == true {
            Self::Confederate
        } else {
            Self::External
        }
    }
}

impl BgpdQuery {
    /// Returns the kind of each neighbour of the default instance, whether or not its session is up.
    pub async fn peer_kinds(&mut self) -> Result<BTreeMap<String, PeerKind>, String> {
        let neighbours = self.neighbours().await?;
        let peers = members(&neighbours["default"]).filter(|(_, about)| about["bgpState"].is_string());
        Ok(peers.map(|(peer, about)| (peer.clone(), PeerKind::of(about))).collect())
    }
}
