//! The reader of `ovn_evpn_driver`: the annotated routers whose gateway is on this chassis.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use ipnet::IpNet;

use super::fabric::Fabric;
use super::names::{Device, Veth};
use crate::bgp::exposure::{Findings, Provider, Role};
use crate::bgp::gateway::{Gateway, Interface, without_link_local};
use crate::bgp::sb;
use crate::db::{Clause, Conditions};
use crate::net::Asn;
use crate::settings::{TenantNetworks, Tenants};
use crate::snapshot::ovs::Mapping;
use crate::snapshot::sb::{Binding, RouterLink};
use crate::snapshot::{PortKind, Southbound};
use crate::state::{Key, Observed, Route, Statement, StatementKey};
use crate::vpn::Vni;

/// What the routers of one VNI expose.
pub(in crate::bgp) struct Routers {
    pub asn: Asn,
    /// The flat network and the VLAN network that they are on: device names allow one of each.
    pub providers: [Option<Arc<Provider>>; 2],
    pub found: Findings,
}

/// The findings that belong to no VNI, those of each VNI, and the rows that this takes.
pub(in crate::bgp) fn read(
    db: &Southbound,
    chassis: &Arc<str>,
    mappings: &[Mapping],
    host: &Observed,
) -> ((Findings, BTreeMap<Vni, Routers>), Conditions) {
    let mut reader = Reader {
        db,
        host,
        found: Findings { providers: sb::providers(db, mappings), ..Findings::default() },
        by_vni: BTreeMap::new(),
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
    ((reader.found, reader.by_vni), sb::conditions(chassis, reader.bindings, false))
}

struct Reader<'a> {
    db: &'a Southbound,
    host: &'a Observed,
    found: Findings,
    by_vni: BTreeMap<Vni, Routers>,
    bindings: BTreeSet<Clause>,
}

impl Reader<'_> {
    /// Of routers that cannot share a VNI, the lowest in rank has it: one that is at work is not displaced.
    fn rank(&self, link: RouterLink) -> (bool, bool) {
        let Some(&Ok((vni, asn))) = link.outer.vpn.as_deref() else {
            return (true, true);
        };
        let instance = self.host.statement(StatementKey::Router(Some(Device::Vrf.of(vni))));
        let has_other_as = matches!(instance, Some(Statement::Router { instance }) if instance.asn != asn);
        // Unlike FRR's instance, the route to a gateway outlives a restart of FRR.
        let is_wired = link.inner.details.ips().map(IpNet::from).any(|to| {
            !self
                .host
                .objects
                .get(&Key::Route { table: vni.into(), to, metric: Route::usual_metric(to) })
                .is_empty()
        });
        (has_other_as, !is_wired)
    }

    fn refuse(&mut self, port: &Binding, why: &str) {
        self.found
            .problems
            .insert(format!("router port {} is not exposed: {why}; correct its external_ids", port.name));
    }

    fn annotation(&mut self, port: &Binding) -> Option<(Vni, Asn)> {
        port.vpn.as_deref()?.as_ref().inspect_err(|why| self.refuse(port, why)).ok().copied()
    }

    fn obstacle(&self, (vni, asn): (Vni, Asn), provider: &Provider) -> Option<String> {
        let tagged = provider.tag.is_some();
        if Veth::of_routers(vni, tagged).is_none() {
            return Some(format!("VNI {vni} is too long for this driver's device names, which allow 999999"));
        }
        let Some(earlier) = self.by_vni.get(&vni) else { return Fabric::table_obstacle(self.host, vni) };
        if earlier.asn != asn {
            return Some(format!("another router has VNI {vni} with AS {}", earlier.asn));
        }
        let other = earlier.providers[usize::from(tagged)]
            .as_ref()
            .filter(|other| other.localnet_uuid != provider.localnet_uuid)?;
        Some(format!("another router is on {other}, and a VNI can have one flat and one VLAN network"))
    }

    fn gateway(&mut self, link: RouterLink) {
        let RouterLink { inner: port, outer: outside } = link;
        let Some(provider) = self.found.providers.of(outside.datapath).cloned() else { return };
        let Some(annotation @ (vni, asn)) = self.annotation(outside) else { return };
        if let Some(why) = self.obstacle(annotation, &provider) {
            return self.refuse(outside, &why);
        }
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
        let mut found = Findings::default();
        gateway.expose_own_addresses(&mut found);
        for RouterLink { inner: interface, outer: peer } in sb::interfaces(self.db, port.datapath) {
            match self.annotation(peer) {
                Some(own) if own == annotation => self.tenant_network(&gateway, interface, peer, &mut found),
                Some(_) => self.refuse(peer, &format!("its router's gateway has VNI {vni} and AS {asn}")),
                None => {}
            }
        }
        let routers = self.by_vni.entry(vni).or_insert(Routers {
            asn,
            providers: [None, None],
            found: Findings::default(),
        });
        routers.providers[usize::from(gateway.provider.tag.is_some())] = Some(gateway.provider.clone());
        routers.found.exposures.append(&mut found.exposures);
        self.found.absorb_remarks(&mut found);
    }

    fn tenant_network(&mut self, gateway: &Gateway, port: &Binding, peer: &Binding, found: &mut Findings) {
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
