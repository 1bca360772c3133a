//! What the rows of a load balancer list now for each of its ports.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use uuid::Uuid;

use super::{BalancerRow, Northbound, Role};
use crate::openstack::Protocol;

/// A listener's port in one address family. All VIPs and floating IPs of that family lead to the same backends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Service {
    pub protocol: Protocol,
    pub port: u16,
    pub is_ipv6: bool,
}

pub(crate) struct ListedBackends<'a> {
    pub row: &'a BalancerRow,
    /// A weighted backend is here several times.
    pub backends: Vec<SocketAddr>,
    pub has_check: bool,
}

impl Northbound {
    /// Returns the backends in `vips`, of the rows whose role is accepted.
    pub(crate) fn listed_backends(
        &self,
        balancer: Uuid,
        accepts: impl Fn(Role) -> bool,
    ) -> BTreeMap<Service, ListedBackends<'_>> {
        let mut listed = BTreeMap::new();
        for ovn_row in self.rows_of(balancer).filter(|it| accepts(it.row.role)) {
            let row = &ovn_row.row;
            for (key, value) in &row.vips {
                let (Some(protocol), Ok(front)) = (row.protocol, key.parse::<SocketAddr>()) else { continue };
                let service = Service { protocol, port: front.port(), is_ipv6: front.is_ipv6() };
                listed.entry(service).or_insert_with(|| ListedBackends {
                    row,
                    backends: value.split(',').filter_map(|backend| backend.parse().ok()).collect(),
                    has_check: self.checks.pick(ovn_row.checks.iter().copied()).any(|it| it.vip == *key),
                });
            }
        }
        listed
    }
}
