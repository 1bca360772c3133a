//! The reader of `ovn_stretched_l2_bgp_driver`, which finds every routed tenant subnet of the cloud.
//!
//! Where a gateway is bound plays no part, so a failover changes nothing in BGP.

use std::collections::BTreeSet;

use ipnet::IpNet;

use super::gateway::without_link_local;
use crate::bgp::select::announcement::{Origin, Role, RoutedSubnet};
use crate::bgp::select::exclusion::Exclusion;
use crate::bgp::select::policy::admit_routed_subnet;
use crate::bgp::select::selection::Selection;
use crate::settings::Tenants;
use crate::snapshot::Southbound;
use crate::snapshot::sb::RouterLink;

pub(crate) fn read(db: &Southbound, tenants: &Tenants) -> (Selection, Vec<RoutedSubnet>) {
    let (mut found, mut subnets) = (Selection::default(), Vec::new());
    let providers: BTreeSet<_> = db.localnets().map(|port| port.datapath).collect();
    for (_, RouterLink { inner, outer }) in db.gateways() {
        found.warn_of_invalid("port", &inner.name, &inner.details.problems);
        let gateway = without_link_local(&inner.details.addresses);
        for link in db.interfaces_of(inner.datapath) {
            found.warn_of_invalid("port", &link.inner.name, &link.inner.details.problems);
            let addresses = without_link_local(&link.inner.details.addresses);
            if addresses.iter().any(|address| gateway.contains(address)) {
                continue;
            }
            let (name, scopes) = (&link.outer.name, &link.outer.details.scopes);
            for prefix in addresses.iter().map(IpNet::trunc) {
                let origin = Origin {
                    role: Role::TenantSubnet,
                    name: name.clone(),
                    gateway: Some(outer.name.clone()),
                };
                match admit_routed_subnet(tenants, prefix, scopes, &outer.details.scopes, &gateway) {
                    // The peers cannot reach a gateway that is on another router's tenant network.
                    Ok(_) if !providers.contains(&outer.datapath) => {
                        found.leave_out(prefix, origin, Exclusion::GatewayNotOnProvider)
                    }
                    Ok(next_hop) => subnets.push(RoutedSubnet { prefix, origin, next_hop }),
                    Err(cause) => found.leave_out(prefix, origin, cause),
                }
            }
        }
    }
    (found, subnets)
}
