//! What a node needs once: the VRF, the dummy device in it, and FRR's leak into the default VRF.

use super::host_routes;
use crate::bgp::classes::{self, Line};
use crate::bgp::desired::Desired;
use crate::bgp::methods::attributes::{self, Entries, Mark};
use crate::bgp::methods::import_map;
use crate::bgp::node::Node;
use crate::bgp::notice::Notice;
use crate::net::{Family, IfName};
use crate::plan::Subject;
use crate::rules::{Class, Rule};
use crate::settings::{Settings, TenantAdvertisement};
use crate::state::{
    Instance, Key, Link, LinkKind, MapClause, MapEntry, MapName, RedistributeOptions, RouteSource, Statement,
    StatementKey,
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
    desired.objects.add(
        Link { master: Some(vrf), ..Link::up(nic, nic_kind) },
        &Subject::Node,
        std::slice::from_ref(&vrf_key),
    );
    let announces_hosts = sources.contains(&RouteSource::Connected);
    if announces_hosts {
        desired.devices.host_routes = host_routes::table(node, desired);
    }
    let has_host_routes = announces_hosts && host_routes::are_in_use(node, desired);
    note_lack_of_vrf(node, sources, desired);
    // Only `ovn_stretched_l2_bgp_driver` announces no hosts, and its routes need their own device for their next hops.
    let (dummies, attributes, first) = match announces_hosts {
        true => (want_dummies(node, vrf_key, desired), want_attributes(node, sources, desired), Vec::new()),
        false => (Vec::new(), None, import_map::want_attributes(node, desired)),
    };
    // With rules, a subnet may be all that a device has.
    let has_rules = attributes.is_some() || !node.settings.rules.is_empty();
    if has_host_routes || has_rules && sources.contains(&RouteSource::Kernel) {
        for device in [nic].into_iter().chain(dummies) {
            host_routes::want_link_local(device, desired);
        }
    }
    want_leak(node, sources, has_host_routes, attributes.as_deref(), &first, desired);
}

/// Adds the dummy device of each class, and returns their names.
fn want_dummies(node: &Node, vrf: Key, desired: &mut Desired) -> Vec<IfName> {
    let want = |(class, rules): (Class, Vec<&Rule>)| {
        let (name, subject) = (classes::dummy(None, class), attributes::subject(class, &rules, desired));
        let link = Link {
            master: Some(node.settings.vrf),
            group: Some(Link::GROUP),
            ..Link::up(name, LinkKind::Dummy)
        };
        desired.objects.add(link, &subject, std::slice::from_ref(&vrf));
        name
    };
    node.settings.rules.classes().into_iter().map(want).collect()
}

/// Adds the route map for the rules' attributes. Returns what a line needs before it names that, if any should.
fn want_attributes(node: &Node, sources: &[RouteSource], desired: &mut Desired) -> Option<Vec<Key>> {
    let entries =
        Entries { map: MapName::Attributes, mark: Mark::Dummy, asn: node.settings.asn, prepends_later: true };
    lines(sources).for_each(|line| entries.check_line(node, line, desired));
    entries.want(node, desired)
}

fn lines(sources: &[RouteSource]) -> impl Iterator<Item = Line> {
    Family::BOTH.into_iter().flat_map(|family| sources.iter().map(move |&source| (None, family, source)))
}

/// Keeps every announcement out of the classes if FRR takes them in by the operator's lines in the default instance.
fn note_lack_of_vrf(node: &Node, sources: &[RouteSource], desired: &mut Desired) {
    let Settings { vrf, ref rules, .. } = *node.settings;
    if node.lacks_vrf() && !rules.classes().is_empty() {
        desired.devices.classes.unserved.extend(lines(sources));
        let cause = format!("{vrf} is no VRF, so none of our \"redistribute\" lines applies");
        let fix = format!("delete {vrf}, or name a VRF in bgp_vrf");
        desired.notices.push(Notice::SetNotServed { cause, fix });
    }
}

/// Returns the kinds of route that FRR must redistribute. It sees an address on the dummy device as a connected
/// route, and a subnet as a kernel route.
pub(crate) fn sources(settings: &Settings) -> &'static [RouteSource] {
    match settings.tenants.advertisement {
        TenantAdvertisement::Host => &[RouteSource::Connected],
        TenantAdvertisement::Subnet => &[RouteSource::Connected, RouteSource::Kernel],
    }
}

/// Adds FRR's instances and lines. `attributes` has the keys of that route map, and no line is to come before `first`.
fn want_leak(
    node: &Node,
    sources: &[RouteSource],
    has_host_routes: bool,
    attributes: Option<&[Key]>,
    first: &[Key],
    desired: &mut Desired,
) {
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
        let (map, with_subnets) = (MapName::Kernel(family), sources.contains(&RouteSource::Kernel));
        let mut entries = Vec::new();
        if has_host_routes || host_routes::is_map_borrowed(node, family) {
            entries = host_routes::want_route_map(node, family, attributes, &needs, desired);
        }
        let mut want = |statement, more: &[Key]| {
            desired.objects.add(statement, &Subject::Node, &[&needs, more].concat())
        };
        if with_subnets && (!entries.is_empty() || attributes.is_some()) {
            let call = attributes.map(|_| MapClause::Call(MapName::Attributes.to_string().into()));
            let subnets = Statement::RouteMapEntry(MapEntry::new(map, MapEntry::LAST, call));
            entries.push(want(subnets, attributes.unwrap_or_default()));
        }
        // The first request for a line stands, so these two take the place of plain ones.
        if !entries.is_empty() {
            want(redistribute(RouteSource::Kernel, RedistributeOptions::with_our_map(map)), &entries);
        }
        if let Some(entries) = attributes.filter(|_| sources.contains(&RouteSource::Connected)) {
            want(
                redistribute(RouteSource::Connected, RedistributeOptions::with_our_map(MapName::Attributes)),
                entries,
            );
        }
        for &source in sources {
            want(redistribute(source, RedistributeOptions::default()), first);
        }
    }
    if id.is_none() && !has_id {
        desired.frr_obstacle =
            Some("FRR has no default BGP instance with a router id: configure one, or set bgp_router_id");
    }
}
