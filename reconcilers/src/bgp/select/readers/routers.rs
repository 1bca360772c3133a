//! The reader of `ovn_evpn_driver`, which finds the annotated routers whose gateway is on a chassis.
//!
//! A port whose annotations cannot be followed goes on as it is served, if it is.

use std::collections::BTreeSet;
use std::sync::Arc;

use itertools::Itertools;
use uuid::Uuid;

use super::conditions::sb::router_ports;
use super::gateway::{Gateway, without_link_local};
use super::{Assignment, Assignments, Reader, sb};
use crate::bgp::notice::Refusal;
use crate::bgp::select::announcement::Role;
use crate::bgp::select::chassis::Chassis;
use crate::bgp::select::policy::Access;
use crate::bgp::select::provider::{Provider, Providers};
use crate::bgp::select::selection::Selection;
use crate::bgp::vni_names::Veth;
use crate::db::Clause;
use crate::db::trace::{ReadKey, traced};
use crate::net::Asn;
use crate::persistent::{Memo, SetUnion, Shared};
use crate::rules::Rules;
use crate::settings::{TenantNetworks, Tenants};
use crate::snapshot::sb::{Binding, RouterLink};
use crate::snapshot::{PortDetails, PortKind, Southbound};
use crate::state::Observed;
use crate::vpn::Vni;

/// Tells the reader how a node serves routers now. The method finds that out from the host.
pub(crate) trait ServedRouters {
    /// Returns the VNI whose VRF has a route to a router's gateway port. `likely` is tried first.
    fn gateway_vni(&self, provider: &Provider, gateway: &PortDetails, likely: Option<Vni>) -> Option<Vni>;
    /// Tells whether a VNI's VRF routes a subnet of a router's interface to its gateway port.
    fn has_subnet(&self, vni: Vni, gateway: &PortDetails, interface: &PortDetails) -> bool;
    fn asn(&self, vni: Vni) -> Option<Asn>;
    /// Tells whether a part of the host that could know a VNI's AS has yet to answer.
    fn is_unread(&self) -> bool;
    /// Says why a new VNI cannot have its routing table.
    fn table_obstacle(&self, vni: Vni) -> Option<String>;
}

/// Keeps which routers and interfaces are served, until the host changes or a row that was read for that. A new one
/// goes through them all.
#[derive(Default)]
pub(crate) struct Choice {
    last: Memo<(Chassis, Observed), (Southbound, BTreeSet<ReadKey>, Chosen)>,
    clauses: SetUnion<Clause>,
}

struct Chosen {
    found: Selection,
    refusals: BTreeSet<Refusal>,
    assignments: Assignments,
}

impl Choice {
    /// Chooses each router's VNI, and hands the reader of their addresses to `run`. Returns all that is found, and the
    /// annotations that are not followed. `served` may know only what `host` does.
    pub fn read(
        &mut self,
        db: &Southbound,
        chassis: &Chassis,
        (host, rules): (&Observed, &Rules),
        served: &dyn ServedRouters,
        run: impl FnOnce(&mut dyn Reader) -> Selection,
    ) -> (Selection, BTreeSet<Refusal>) {
        let inputs = (chassis.clone(), host.clone());
        let (keys, chosen) = match self.last.take(&inputs) {
            Some((old, keys, chosen))
                if !db.changes_since(&old).places.iter().any(|it| keys.contains(it)) =>
            {
                (keys, chosen)
            }
            _ => {
                let (chosen, keys) = traced(|| choose(db, chassis, served));
                (keys.into_iter().collect(), chosen)
            }
        };
        let assignments = chosen.assignments.clone();
        let mut found =
            run(&mut AddressReader { db, assignments, found: Selection::new(Providers::default(), rules) });
        let (Selection { providers, routers, mut problems, clauses, .. }, refusals) =
            (chosen.found.clone(), chosen.refusals.clone());
        found.problems.append(&mut problems);
        found.clauses = self.clauses.of([found.clauses, clauses]);
        self.last.keep(inputs, (db.clone(), keys, chosen));
        (Selection { providers, routers, ..found }, refusals)
    }
}

fn choose(db: &Southbound, chassis: &Chassis, served: &dyn ServedRouters) -> Chosen {
    let (found, row) = sb::begin(db, chassis, &Rules::default());
    let mut reader = RouterReader { db, served, found, refusals: BTreeSet::new(), assignments: Vec::new() };
    let anchors: Vec<_> =
        row.into_iter().flat_map(|row| db.bound_to(row)).filter(|port| port.may_anchor_gateway()).collect();
    if !anchors.is_empty() {
        reader.found.clauses.extend(router_ports());
    }
    // A standby has the rows of its gateways beforehand, so that a failover does not wait for them.
    for standby in db.memberships(&chassis.name).filter_map(|row| db.gateways_open_to(row, &chassis.name)) {
        let interfaces = standby.iter().flat_map(|link| db.interfaces_of(link.router()));
        let annotated = interfaces.filter(|interface| interface.outer.vpn.is_some());
        reader.found.clauses.extend(router_ports());
        reader.found.clauses.extend(annotated.map(|link| Clause::equals("datapath", link.switch())));
    }
    let mut gateways: Vec<_> = anchors.into_iter().filter_map(|port| db.gateway_at(port)).collect();
    gateways.sort_by_cached_key(|link| (reader.rank(*link), link.outer.name.clone()));
    gateways.into_iter().for_each(|link| reader.read_gateway(link));

    let RouterReader { found, refusals, mut assignments, .. } = reader;
    assignments.sort();
    Chosen { found, refusals, assignments: Shared(assignments.into()) }
}

struct RouterReader<'a> {
    db: &'a Southbound,
    served: &'a dyn ServedRouters,
    found: Selection,
    refusals: BTreeSet<Refusal>,
    assignments: Vec<Assignment>,
}

impl RouterReader<'_> {
    /// Returns the VNI in which the node serves a router now.
    fn served_vni(&self, link: RouterLink) -> Option<Vni> {
        let asked = link.outer.vpn.as_deref()?.as_ref().ok().map(|(vni, _)| *vni);
        let provider = self.found.providers.of(link.outer.datapath)?;
        self.served.gateway_vni(provider, &link.inner.details, asked)
    }

    /// Orders the routers. Of two that cannot share a VNI the first has it, so one that is served is not displaced.
    fn rank(&self, link: RouterLink) -> (bool, bool, bool) {
        let served = self.served_vni(link);
        let Some(&Ok((vni, asn))) = link.outer.vpn.as_deref() else { return (served.is_none(), false, true) };
        (served.is_none(), served != Some(vni), self.served.asn(vni).is_some_and(|other| other != asn))
    }

    fn refuse(&mut self, port: &Binding, cause: String, is_served: bool) {
        let owner = format!("router port {}", port.name);
        self.refusals.insert(Refusal { owner, is_served, cause });
    }

    /// Says why a router on this provider network cannot have this VNI and AS.
    fn obstacle(&self, vni: Vni, asn: Option<Asn>, provider: &Provider) -> Option<String> {
        let tagged = provider.tag.is_some();
        if Veth::of_routers(vni, tagged).is_none() {
            return Some(format!("VNI {vni} is too long for this driver's device names, which allow 999999"));
        }
        let Some(earlier) = self.found.routers.get(&vni) else { return self.served.table_obstacle(vni) };
        if let Some((other, _)) = earlier.asn.zip(asn).filter(|(other, asn)| other != asn) {
            return Some(format!("another router has VNI {vni} with AS {other}"));
        }
        let other = earlier.providers[usize::from(tagged)].as_ref();
        let other = other.filter(|other| other.localnet_uuid != provider.localnet_uuid)?;
        Some(format!("another router is on {other}, and a VNI can have one flat and one VLAN network"))
    }

    /// Says why a router that is served cannot have the other VNI or AS that its gateway asks for.
    fn obstacle_to_change(&self, link: RouterLink, asked @ (vni, asn): (Vni, Asn)) -> Option<String> {
        let served = self.served_vni(link)?;
        if served == vni {
            let present = self.served.asn(vni).filter(|present| *present != asn)?;
            return Some(format!("VNI {vni} has AS {present}, which cannot change while it is served"));
        }
        let disagrees = |interface: &RouterLink| {
            interface.outer.vpn.as_deref().is_some_and(|own| *own != Ok(asked))
                && self.served.has_subnet(served, &link.inner.details, &interface.inner.details)
        };
        let interface = self.db.interfaces_of(link.inner.datapath).find(disagrees)?;
        Some(format!("its router's port {} does not have VNI {vni} and AS {asn} too", interface.outer.name))
    }

    /// Returns the VNI and AS that a router is served with, and whether they are its gateway's own.
    fn choose_vni(&mut self, link: RouterLink, provider: &Provider) -> Option<(Vni, Option<Asn>, bool)> {
        let why = match link.outer.vpn.as_deref()? {
            Err(why) => why.clone(),
            &Ok((vni, asn)) => {
                let obstacle = self.obstacle(vni, Some(asn), provider);
                match obstacle.or_else(|| self.obstacle_to_change(link, (vni, asn))) {
                    Some(why) => why,
                    None => return Some((vni, Some(asn), true)),
                }
            }
        };
        let present = self.served_vni(link).and_then(|vni| {
            let asn = self.found.routers.get(&vni).and_then(|earlier| earlier.asn).or(self.served.asn(vni));
            let may_have_asn = asn.is_some() || self.served.is_unread();
            (may_have_asn && self.obstacle(vni, asn, provider).is_none()).then_some((vni, asn, false))
        });
        self.refuse(link.outer, why, present.is_some());
        present
    }

    /// Tells whether an interface is served, behind a gateway with this VNI and AS.
    fn admits(&mut self, gateway: &Binding, interface: RouterLink, vni: Vni, asn: Option<Asn>) -> bool {
        let why = match (interface.outer.vpn.as_deref(), asn) {
            (None, _) => return false,
            (Some(Ok(own)), _) if own.0 == vni && asn.is_none_or(|asn| asn == own.1) => return true,
            (Some(Ok(_)), Some(asn)) => format!("its router's gateway has VNI {vni} and AS {asn}"),
            (Some(Ok(_)), None) => format!("its router's gateway has VNI {vni}"),
            (Some(Err(why)), _) => why.clone(),
        };
        let goes_on = self.served.has_subnet(vni, &gateway.details, &interface.inner.details);
        self.refuse(interface.outer, why, goes_on);
        goes_on
    }

    fn read_gateway(&mut self, link: RouterLink) {
        let inner = link.inner;
        let Some(provider) = self.found.providers.of(link.switch()).cloned() else { return };
        let Some((vni, asn, is_own)) = self.choose_vni(link, &provider) else { return };
        self.found.warn_of_invalid("port", &inner.name, &inner.details.problems);
        let provider = Arc::new(Provider { vni: Some(vni), ..Provider::clone(&provider) });
        if without_link_local(&inner.details.addresses).is_empty() {
            return;
        }
        let interfaces = self.db.interfaces_of(link.router());
        let served = Vec::from_iter(interfaces.filter(|interface| self.admits(inner, *interface, vni, asn)));
        let ends = |link: RouterLink| [link.inner.uuid, link.outer.uuid];
        let assign = |each| Assignment { link: ends(each), gateway: ends(link), provider: provider.clone() };
        self.assignments.extend(served.into_iter().chain([link]).map(assign));
        let routers = self.found.routers.entry(vni).or_default();
        routers.asn = routers.asn.or(asn);
        if !is_own {
            routers.kept_asn = asn;
        }
        routers.providers[usize::from(provider.tag.is_some())] = Some(provider.clone());
    }
}

/// Finds the addresses of the gateways and interfaces that are served.
struct AddressReader<'a> {
    db: &'a Southbound,
    assignments: Assignments,
    found: Selection,
}

impl Reader for AddressReader<'_> {
    fn rows(&self) -> Vec<Uuid> {
        self.assignments.0.iter().map(|it| it.link[0]).dedup().collect()
    }

    fn read(&mut self, row: Uuid) -> bool {
        let db = self.db;
        let link = |[inner, outer]: [Uuid; 2]| {
            Some(RouterLink { inner: db.bindings.get(inner)?, outer: db.bindings.get(outer)? })
        };
        let own = self.assignments.0.partition_point(|it| it.link[0] < row)
            ..self.assignments.0.partition_point(|it| it.link[0] <= row);
        for at in own.clone() {
            let Assignment { link: ends, gateway: gateway_ends, provider } = self.assignments.0[at].clone();
            let Some((own, gateway)) = link(ends).zip(link(gateway_ends)) else { continue };
            let gateway = sb::gateway(gateway, Vec::new(), Access::new(Ok(provider)));
            if ends == gateway_ends {
                gateway.offer_own_addresses(&mut self.found);
            } else {
                self.read_tenant_network(&gateway, own);
            }
        }
        !own.is_empty()
    }

    fn found(&mut self) -> &mut Selection {
        &mut self.found
    }

    fn assignments(&self) -> Assignments {
        self.assignments.clone()
    }
}

impl AddressReader<'_> {
    /// Offers an interface's subnets and hosts. Its annotation exposes them, so the tenant options do not apply.
    fn read_tenant_network(&mut self, gateway: &Gateway, link: RouterLink) {
        let (db, found) = (self.db, &mut self.found);
        let everything = Tenants { expose: TenantNetworks::All, ..Tenants::default() };
        let start = found.bookmark();
        let network = sb::offer_subnets(gateway, link, &everything, found);
        found.clauses.insert(Clause::equals("datapath", link.switch()));
        for port in db.on_datapath(link.switch()) {
            if port.kind == PortKind::Virtual || port.kind.is_host() && port.chassis.is_some() {
                found.warn_of_invalid("port", &port.name, &port.details.problems);
                for ip in port.details.ips() {
                    network.offer(ip, (Role::TenantHost, &port.name, port.details.project()), true, found);
                }
            } else if let Some(nested) = db.link_at(port).filter(RouterLink::is_gateway) {
                network.offer_nested(&sb::addresses(db, nested, &[]), found);
            }
        }
        found.settle_rules(start);
    }
}
