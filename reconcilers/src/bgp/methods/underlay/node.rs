//! What a node needs once: the VRF, the dummy device in it, and FRR's leak into the default VRF.

use super::host_routes;
use crate::bgp::desired::Desired;
use crate::bgp::node::Node;
use crate::net::Family;
use crate::plan::Subject;
use crate::settings::{Settings, TenantAdvertisement};
use crate::state::{
    Instance, Key, Link, LinkKind, RedistributeOptions, RouteSource, Statement, StatementKey,
};

/// Adds only the means of announcing: the VRF, the dummy device in it, and FRR's leak of these `sources`.
pub(crate) fn build_leak(node: &Node, sources: &[RouteSource], desired: &mut Desired) {
    let Settings { vrf, nic, vrf_table, .. } = *node.settings;
    let table = node.vrf_table();
    desired.devices.vrf_table = table;
    let mut kinds = [(vrf, LinkKind::Vrf { table }), (nic, LinkKind::Dummy)];
    // Recreating either would withdraw every address, so a pair that is in place is used as it is.
    if node.nic_is_in_vrf() {
        for (name, kind) in &mut kinds {
            if let Some(link) = node.host.link(*name).filter(|link| link.device != *kind) {
                let notice = format!("{name} is a {}, not a {kind}; it is used as it is", link.device);
                desired.notices.push(notice.into());
                *kind = LinkKind::Provided;
            }
        }
    }
    if table != vrf_table {
        let notice =
            format!("{vrf} has table {table}, not bgp_vrf_table_id {vrf_table}; it is used as it is");
        desired.notices.push(notice.into());
    }
    let [(_, vrf_kind), (_, nic_kind)] = kinds;
    let vrf_key = desired.objects.add(Link::up(vrf, vrf_kind), &Subject::Node, &[]);
    desired.objects.add(Link { master: Some(vrf), ..Link::up(nic, nic_kind) }, &Subject::Node, &[vrf_key]);
    let announces_hosts = sources.contains(&RouteSource::Connected);
    if announces_hosts {
        desired.devices.host_routes = host_routes::table(node, desired);
    }
    let has_host_routes = announces_hosts && host_routes::are_in_use(node, desired);
    if has_host_routes {
        host_routes::want_link_local(node, desired);
    }
    want_leak(node, sources, has_host_routes, desired);
}

/// Returns the kinds of route that FRR must redistribute. It sees an address on the dummy device as a connected
/// route, and a subnet as a kernel route.
pub(crate) fn sources(settings: &Settings) -> &'static [RouteSource] {
    match settings.tenants.advertisement {
        TenantAdvertisement::Host => &[RouteSource::Connected],
        TenantAdvertisement::Subnet => &[RouteSource::Connected, RouteSource::Kernel],
    }
}

fn want_leak(node: &Node, sources: &[RouteSource], has_host_routes: bool, desired: &mut Desired) {
    let Node { settings, host, .. } = *node;
    let mut want =
        |statement: Statement, needs: &[Key]| desired.objects.add(statement, &Subject::Node, needs);
    let default = Instance { asn: settings.asn, vrf: None };
    let instance = Instance { asn: settings.asn, vrf: Some(settings.vrf) };
    let default_key = want(Statement::Router { instance: default }, &[]);
    let mut ready = want(Statement::Router { instance }, &[default_key, Key::Link(settings.nic)]);

    // Without an id of its own the instance would take one of the announced addresses, and reset
    // whenever that address left.
    let has_id = host.statement(StatementKey::RouterId(instance.vrf)).is_some();
    let id = settings.router_id.or(host.router_id);
    if let Some(id) = id {
        ready = want(Statement::RouterId { instance, id }, &[ready]);
    }

    let needs = [ready];
    for family in Family::BOTH {
        let import = Statement::ImportVrf { instance: default, family, vrf: settings.vrf };
        desired.objects.add(import, &Subject::Node, &needs);
        let redistribute = |source, options| Statement::Redistribute { instance, family, source, options };
        // The first request for a line stands, so this one takes the place of a plain one.
        if has_host_routes || host_routes::is_map_borrowed(node, family) {
            let with_subnets = sources.contains(&RouteSource::Kernel);
            let map = host_routes::want_route_map(node, family, with_subnets, &needs, desired);
            let line = redistribute(RouteSource::Kernel, RedistributeOptions::with_our_map(family));
            desired.objects.add(line, &Subject::Node, &map);
        }
        for &source in sources {
            desired.objects.add(redistribute(source, RedistributeOptions::default()), &Subject::Node, &needs);
        }
    }
    if id.is_none() && !has_id {
        desired.frr_obstacle =
            Some("FRR has no default BGP instance with a router id: configure one, or set bgp_router_id");
    }
}
