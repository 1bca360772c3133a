//! The reader of `ovn_evpn_driver`: the annotated routers whose gateway is on this chassis.
//!
//! A port whose annotations cannot be followed goes on as it is served, if it is.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::fabric::Fabric;
use super::served;
use crate::bgp::notice::Refusal;
use crate::bgp::select::exposure::{Provider, Role, Selection};
use crate::bgp::select::gateway::{Gateway, Interface, without_link_local};
use crate::bgp::select::sb;
use crate::bgp::vni_names::Veth;
use crate::db::{Clause, Conditions};
use crate::net::Asn;
use crate::settings::{TenantNetworks, Tenants};
use crate::snapshot::ovs::Mapping;
use crate::snapshot::sb::{Binding, RouterLink};
use crate::snapshot::{PortKind, Southbound};
use crate::state::Observed;
use crate::vpn::Vni;

/// What the routers of one VNI expose.
#[derive(Default)]
pub(crate) struct Routers {
    /// `None` until FRR can be read, if no valid annotation names it.
    pub asn: Option<Asn>,
    /// For the VNI's ports, while a router goes on in spite of its gateway's annotations.
    pub record: Option<String>,
    /// The flat network and the VLAN network that they are on: device names allow one of each.
    pub providers: [Option<Arc<Provider>>; 2],
    pub found: Selection,
}

#[derive(Default)]
pub(crate) struct Reading {
    pub by_vni: BTreeMap<Vni, Routers>,
    pub refusals: BTreeSet<Refusal>,
}

/// The findings that belong to no VNI, those of each VNI, and the rows that this takes.
pub(crate) fn read(
    db: &Southbound,
    chassis: &Arc<str>,
    mappings: &[Mapping],
    host: &Observed,
) -> ((Selection, Reading), Conditions) {
    let mut reader = Reader {
        db,
        host,
        found: Selection { providers: sb::providers(db, mappings), ..Selection::default() },
        by_vni: BTreeMap::new(),
        refusals: BTreeSet::new(),
        bindings: BTreeSet::from([Clause::equals("type", "localnet")]),
    };
    if let Some(uuid) = sb::chassis(db, chassis, &mut reader.found) {
        reader.bindings.insert(Clause::equals("chassis", uuid));
        if db.bound_to(uuid).any(Binding::may_anchor_gateway) {
            reader.bindings.extend(sb::router_ports());
        }
        let mut gateways: Vec<_> = db.bound_to(uuid).filter_map(|port| db.gateway_at(port)).collect();
        gateways.sort_by_cached_key(|link| (reader.rank(*link), link.outer.name.clone()));
        gateways.into_iter().for_each(|link| reader.gateway(link));
    }
    (
        (reader.found, Reading { by_vni: reader.by_vni, refusals: reader.refusals }),
        sb::conditions(chassis, reader.bindings, false),
    )
}

struct Reader<'a> {
    db: &'a Southbound,
    host: &'a Observed,
    found: Selection,
    by_vni: BTreeMap<Vni, Routers>,
    refusals: BTreeSet<Refusal>,
    bindings: BTreeSet<Clause>,
}

impl Reader<'_> {
    /// The VNI that the node serves a router in.
    fn served(&self, link: RouterLink) -> Option<Vni> {
        let asked = link.outer.vpn.as_deref()?.as_ref().ok().map(|(vni, _)| *vni);
        let provider = self.found.providers.of(link.outer.datapath)?;
        served::gateway_vni(self.host, provider, &link.inner.details, asked)
    }

    /// Of routers that cannot share a VNI, the lowest in rank has it: one that is at work is not displaced.
    fn rank(&self, link: RouterLink) -> (bool, bool, bool) {
        let served = self.served(link);
        let Some(&Ok((vni, asn))) = link.outer.vpn.as_deref() else { return (served.is_none(), false, true) };
        (served.is_none(), served != Some(vni), served::asn(self.host, vni).is_some_and(|other| other != asn))
    }

    fn refuse(&mut self, port: &Binding, why: &str, goes_on: bool) {
        let outcome = if goes_on { "is served as before" } else { "is not exposed" };
        let owner = format!("router port {}", port.name);
        self.refusals.insert(Refusal { owner, outcome: outcome.to_string(), cause: why.to_string() });
    }

    fn obstacle(&self, vni: Vni, asn: Option<Asn>, provider: &Provider) -> Option<String> {
        let tagged = provider.tag.is_some();
        if Veth::of_routers(vni, tagged).is_none() {
            return Some(format!("VNI {vni} is too long for this driver's device names, which allow 999999"));
        }
        let Some(earlier) = self.by_vni.get(&vni) else { return Fabric::table_obstacle(self.host, vni) };
        if let Some((other, _)) = earlier.asn.zip(asn).filter(|(other, asn)| other != asn) {
            return Some(format!("another router has VNI {vni} with AS {other}"));
        }
        let other = earlier.providers[usize::from(tagged)]
            .as_ref()
            .filter(|other| other.localnet_uuid != provider.localnet_uuid)?;
        Some(format!("another router is on {other}, and a VNI can have one flat and one VLAN network"))
    }

    /// Why a router that is served cannot have the other VNI or AS that its gateway asks for.
    fn obstacle_to_change(&self, link: RouterLink, asked @ (vni, asn): (Vni, Asn)) -> Option<String> {
        let served = self.served(link)?;
        if served == vni {
            let present = served::asn(self.host, vni).filter(|present| *present != asn)?;
            return Some(format!("VNI {vni} has AS {present}, which cannot change while it is served"));
        }
        let disagrees = |interface: &RouterLink| {
            interface.outer.vpn.as_deref().is_some_and(|own| *own != Ok(asked))
                && served::has_subnet(self.host, served, &link.inner.details, &interface.inner.details)
        };
        let interface = sb::interfaces(self.db, link.inner.datapath).find(disagrees)?;
        Some(format!("its router's port {} does not have VNI {vni} and AS {asn} too", interface.outer.name))
    }

    /// The VNI and AS that a router is served with, and whether they are its gateway's own.
    fn place(&mut self, link: RouterLink, provider: &Provider) -> Option<(Vni, Option<Asn>, bool)> {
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
        let present = self.served(link).map(|vni| {
            (
                vni,
                self.by_vni.get(&vni).and_then(|earlier| earlier.asn).or(served::asn(self.host, vni)),
                false,
            )
        });
        let present = present.filter(|&(vni, asn, _)| {
            (asn.is_some() || served::is_unread(self.host)) && self.obstacle(vni, asn, provider).is_none()
        });
        self.refuse(link.outer, &why, present.is_some());
        present
    }

    /// Whether an interface is served, behind a gateway with this VNI and AS.
    fn admits(&mut self, gateway: &Binding, interface: RouterLink, vni: Vni, asn: Option<Asn>) -> bool {
        let why = match (interface.outer.vpn.as_deref(), asn) {
            (None, _) => return false,
            (Some(Ok(own)), _) if own.0 == vni && asn.is_none_or(|asn| asn == own.1) => return true,
            (Some(Ok(_)), Some(asn)) => format!("its router's gateway has VNI {vni} and AS {asn}"),
            (Some(Ok(_)), None) => format!("its router's gateway has VNI {vni}"),
            (Some(Err(why)), _) => why.clone(),
        };
        let goes_on = served::has_subnet(self.host, vni, &gateway.details, &interface.inner.details);
        self.refuse(interface.outer, &why, goes_on);
        goes_on
    }

    fn gateway(&mut self, link: RouterLink) {
        let RouterLink { inner: port, outer: outside } = link;
        let Some(provider) = self.found.providers.of(outside.datapath).cloned() else { return };
        let Some((vni, asn, is_own)) = self.place(link, &provider) else { return };
        self.found.report("port", &port.name, &port.details.problems);
        let networks = without_link_local(&port.details.addresses);
        if networks.is_empty() {
            return;
        }
        let provider = Arc::new(Provider { vni: Some(vni), ..Provider::clone(&provider) });
        let gateway = Gateway {
            id: outside.name.clone(),
            mac: port.details.mac,
            networks,
            siblings: Vec::new(),
            provider,
        };
        let mut found = Selection::default();
        gateway.expose_own_addresses(&mut found);
        for interface in sb::interfaces(self.db, port.datapath) {
            if self.admits(port, interface, vni, asn) {
                self.tenant_network(&gateway, interface.inner, interface.outer, &mut found);
            }
        }
        let routers = self.by_vni.entry(vni).or_default();
        routers.asn = routers.asn.or(asn);
        if !is_own {
            routers.record = asn.map(served::asn_record);
        }
        routers.providers[usize::from(gateway.provider.tag.is_some())] = Some(gateway.provider.clone());
        routers.found.candidates.append(&mut found.candidates);
        self.found.absorb_remarks(&mut found);
    }

    fn tenant_network(&mut self, gateway: &Gateway, port: &Binding, peer: &Binding, found: &mut Selection) {
        found.report("port", &port.name, &port.details.problems);
        let cidrs = without_link_local(&port.details.addresses);
        let interface =
            Interface { id: &peer.name, cidrs: &cidrs, scopes: &peer.details.scopes, translated: &[] };
        let subnets = gateway.expose_subnets(
            &interface,
            &Tenants { expose: TenantNetworks::All, ..Tenants::default() },
            found,
        );
        self.bindings.insert(Clause::equals("datapath", peer.datapath));
        let in_use =
            |port: &&Binding| port.kind == PortKind::Virtual || port.kind.is_host() && port.chassis.is_some();
        for host in self.db.on_datapath(peer.datapath).filter(in_use) {
            found.report("port", &host.name, &host.details.problems);
            for ip in host.details.ips() {
                gateway.expose_inside(ip, gateway.origin(Role::TenantHost, &host.name), &subnets, found);
            }
        }
        let links = self.db.on_datapath(peer.datapath).filter_map(|port| self.db.link_at(port));
        for nested in links.filter(RouterLink::is_gateway) {
            gateway.expose_nested(&sb::addresses(self.db, nested, &[]), &subnets, found);
        }
    }
}
