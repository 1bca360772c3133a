//! The reader of `ovn_stretched_l2_bgp_driver`, which finds every routed tenant subnet of the cloud.
//!
//! Where a gateway is bound plays no part, so a failover changes nothing in BGP.

use ipnet::IpNet;
use uuid::Uuid;

use super::gateway::without_link_local;
use super::{Reader, sb};
use crate::bgp::select::announcement::{Origin, Role, RoutedSubnet};
use crate::bgp::select::exclusion::Exclusion;
use crate::bgp::select::policy::{Affiliation, admit_routed_subnet};
use crate::bgp::select::selection::Selection;
use crate::rules::Rules;
use crate::settings::Tenants;
use crate::snapshot::Southbound;
use crate::snapshot::sb::{Binding, RouterLink};

pub(crate) struct RoutedSubnetReader<'a> {
    db: &'a Southbound,
    tenants: &'a Tenants,
    found: Selection,
}

impl Reader for RoutedSubnetReader<'_> {
    fn rows(&self) -> Vec<Uuid> {
        self.db.anchors().map(|anchor| anchor.uuid).collect()
    }

    fn read(&mut self, row: Uuid) -> bool {
        let db = self.db;
        let Some(anchor) = db.bindings.get(row).filter(|port| port.may_anchor_gateway()) else {
            return false;
        };
        db.gateway_at(anchor).into_iter().for_each(|link| self.read_gateway(link));
        true
    }

    fn found(&mut self) -> &mut Selection {
        &mut self.found
    }
}

impl<'a> RoutedSubnetReader<'a> {
    pub fn new(db: &'a Southbound, tenants: &'a Tenants, rules: &Rules) -> Self {
        Self { db, tenants, found: Selection::new(sb::providers(db, &[]), rules) }
    }

    fn read_gateway(&mut self, RouterLink { inner, outer }: RouterLink) {
        let (db, tenants, found) = (self.db, self.tenants, &mut self.found);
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
                    Ok(_) if !found.providers.has_localnet(outer.datapath) => {
                        found.leave_out(prefix, origin, Exclusion::GatewayNotOnProvider)
                    }
                    Ok(next_hop) => offer(prefix, origin, next_hop, [outer, link.outer], found),
                    Err(cause) => found.leave_out(prefix, origin, cause),
                }
            }
        }
    }
}

/// Offers a subnet that the options admit. The two ports are the switches' ends of the router's links.
fn offer(
    prefix: IpNet,
    origin: Origin,
    next_hop: IpNet,
    [gateway, interface]: [&Binding; 2],
    found: &mut Selection,
) {
    let physnets = found.providers.physnets_of(gateway.datapath);
    match found.rule_on(prefix, origin.role, Some(&physnets), Affiliation::of(&interface.details)) {
        Ok(rule) => {
            found.warn_if_partly_refused(prefix, rule.as_deref());
            // The routers of all projects share a provider subnet, so it belongs to none.
            let shared = Affiliation { on: &gateway.details, project: Some(&[]) };
            let segment = found.rule_on(next_hop.trunc(), Role::ProviderSubnet, Some(&physnets), shared);
            found.routed.push(RoutedSubnet { prefix, origin, next_hop, rule, segment });
        }
        Err(cause) => found.leave_out(prefix, origin, cause),
    }
}
