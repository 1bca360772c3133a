//! The addresses at which tunnels end.

use std::net::IpAddr;

use ipnet::IpNet;

use crate::db::Index;

/// The tunnel endpoints that one database knows. A copy is free, however many chassis the cloud has.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct TunnelEndpoints(pub(super) Index<IpAddr>);

impl TunnelEndpoints {
    /// Finds the lowest endpoint inside a prefix.
    pub(crate) fn first_within(&self, prefix: IpNet) -> Option<IpAddr> {
        self.0.first_from(prefix.network()).copied().filter(|endpoint| prefix.contains(endpoint))
    }
}
