//! `announce_with = route`: what a node needs once, so that a host route through `bgp_nic` reaches the fabric just as
//! an address on it does, and no other route does.

use std::net::IpAddr;

use ipnet::IpNet;

use crate::bgp::classes::{dummies_on, dummy, is_nic};
use crate::bgp::desired::Desired;
use crate::bgp::markers::NIC_LINK_LOCAL;
use crate::bgp::methods::attributes::sequence;
use crate::bgp::node::Node;
use crate::net::{Family, IfName, is_link_local};
use crate::plan::Subject;
use crate::settings::AnnounceWith;
use crate::state::{
    Address, Backend, Key, MapClause, MapEntry, MapName, MapQuirk, RedistributeOptions, Route, RouteSource,
    Statement, StatementKey,
};

/// The first entry of our route map, for the host routes through `bgp_nic`. Those of classes follow, and then one that lets
/// tenant subnets pass.
const HOSTS: u16 = 10;

/// Returns the table for the routes that announce addresses, or `None` if addresses are put on `bgp_nic` instead.
pub(super) fn table(node: &Node, desired: &mut Desired) -> Option<u32> {
    let Node { settings, host, .. } = *node;
    if settings.announce_with != AnnounceWith::Route {
        return None;
    }
    if host.why_unreadable(Backend::Frr).is_some() {
        // What FRR would say is not known, so a node that has kept its addresses goes on with them.
        let mut addresses = dummies_on(host, None).chain([settings.nic]).flat_map(|it| host.addresses_on(it));
        let has_addresses = addresses.any(|it| !is_link_local(it.addr()));
        if has_addresses && host.objects.get(&Key::Address(settings.nic, NIC_LINK_LOCAL)).is_empty() {
            return None;
        }
    }
    let lacks_vrf = node.lacks_vrf();
    if let Some(why) = Family::BOTH.into_iter().find_map(|family| obstacle(node, family, lacks_vrf)) {
        let notice = format!("addresses stay on {} in spite of announce_with = route: {why}", settings.nic);
        desired.notices.push(notice.into());
        return None;
    }
    Some(if lacks_vrf { Route::MAIN_TABLE } else { desired.devices.vrf_table })
}

/// Says why FRR would not send the fabric the same for routes as it does for addresses, and what to do.
fn obstacle(node: &Node, family: Family, lacks_vrf: bool) -> Option<String> {
    let vrf = node.settings.vrf;
    let by_default = |source| node.host.statement(StatementKey::Redistribute(None, family, source)).is_some();
    if lacks_vrf && by_default(RouteSource::Connected) && !by_default(RouteSource::Kernel) {
        return Some(format!(
            "{vrf} is no VRF, and the default instance redistributes no {family} kernel routes; \
             add \"redistribute kernel\" there, with a route map"
        ));
    }
    let [connected, kernel] = [RouteSource::Connected, RouteSource::Kernel]
        .map(|source| options(node, family, source).filter(|it| it.customised));
    if kernel.is_some() && kernel != connected {
        return Some(format!(
            "in {vrf}, the {family} \"redistribute kernel\" has other options than \"redistribute connected\"; \
             give both lines the same options, or remove the first"
        ));
    }
    let map = connected?.route_map.as_ref()?;
    Some(match connected?.map_quirk? {
        MapQuirk::Undefined => {
            format!("the route map {map} of \"redistribute connected\" is not defined; define it")
        }
        MapQuirk::MatchesSource => format!(
            "the route map {map} of \"redistribute connected\" tells kernel routes from connected ones; \
             take \"match source-protocol\" out of it"
        ),
    })
}

fn options<'a>(node: &Node<'a>, family: Family, source: RouteSource) -> Option<&'a RedistributeOptions> {
    match node.host.statement(StatementKey::Redistribute(Some(node.settings.vrf), family, source))? {
        Statement::Redistribute { options, .. } => Some(options),
        _ => None,
    }
}

/// Tells whether the node has routes that announce addresses, or is to have some. Those that are held, or have yet to
/// be replaced, need all that new ones do. Nothing is built for a stray one that FRR does not take and that is about to go.
pub(super) fn are_in_use(node: &Node, desired: &Desired) -> bool {
    let has_some = |table| {
        let mut routes = node.host.routes_from(table).take_while(|route| route.table == table);
        routes.any(|route| {
            route.is_announcing() && route.device.is_some_and(|it| is_nic(it, node.settings.nic))
        })
    };
    let is_taken = |family| {
        options(node, family, RouteSource::Kernel).is_some_and(|it| *it != RedistributeOptions::default())
    };
    let may_matter = desired.doubt.is_some()
        || node.host.why_unreadable(Backend::Frr).is_some()
        || Family::BOTH.into_iter().any(is_taken);
    desired.devices.host_routes.is_some()
        || may_matter && (has_some(desired.devices.vrf_table) || has_some(Route::MAIN_TABLE))
}

/// Tells whether a line of the operator's names our route map. Without the map, FRR would deny all its routes.
pub(super) fn is_map_borrowed(node: &Node, family: Family) -> bool {
    options(node, family, RouteSource::Kernel)
        .is_some_and(|it| it.customised && it.named_map() == Some(MapName::Kernel(family)))
}

pub(crate) fn want_link_local(device: IfName, desired: &mut Desired) -> Key {
    desired.objects.add(Address { device, address: NIC_LINK_LOCAL }, &Subject::Node, &[Key::Link(device)])
}

/// Adds the entries for host routes to the route map of `redistribute kernel`, and returns the keys of its statements.
///
/// They take only our routes, and treat them as connected ones are treated. `attributes` has the keys of the route map
/// for those, if that is in use.
pub(super) fn want_route_map(
    node: &Node,
    family: Family,
    attributes: Option<&[Key]>,
    needs: &[Key],
    desired: &mut Desired,
) -> Vec<Key> {
    let Desired { objects, devices, .. } = desired;
    let mut want = |statement, needs: &[Key]| objects.add(statement, &Subject::Node, needs);
    let foreign = devices.foreign_routes.iter().filter(|it| Family::of(it.addr()) == family);
    let denials = foreign.map(|&it| (sequence_of(it), Some(it)));
    let list = denials.chain([(u32::MAX, None)]);
    let mut keys: Vec<_> = list
        .map(|(sequence, denied)| want(Statement::PrefixListEntry { family, sequence, denied }, needs))
        .collect();

    let (map, connected) = (MapName::Kernel(family), options(node, family, RouteSource::Connected));
    let connected = connected.filter(|it| it.customised);
    let own_map = connected.filter(|it| it.named_map() != Some(map)).and_then(|it| it.route_map.clone());
    let needs = [&keys, attributes.unwrap_or_default()].concat();
    let classes =
        node.settings.rules.classes().into_keys().map(|class| (sequence(class), dummy(None, class)));
    for (sequence, device) in [(HOSTS, node.settings.nic)].into_iter().chain(classes) {
        let ours = (sequence != HOSTS).then(|| MapName::Attributes.to_string().into());
        let clauses = [
            Some(MapClause::MatchInterface(device)),
            Some(MapClause::MatchPrefixList(family)),
            connected.and_then(|it| it.metric).map(MapClause::SetMetric),
            own_map.clone().or(ours).map(MapClause::Call),
        ];
        keys.push(want(
            Statement::RouteMapEntry(MapEntry::new(map, sequence, clauses.into_iter().flatten())),
            &needs,
        ));
    }
    keys
}

/// Returns a prefix's place in the list. It does not depend on the others, as FRR ignores an entry that it has already
/// under another number.
fn sequence_of(prefix: IpNet) -> u32 {
    let number = match prefix.addr() {
        IpAddr::V4(ip) => ip.to_bits(),
        IpAddr::V6(ip) => ip
            .octets()
            .into_iter()
            .fold(0, |hash: u32, byte| hash.wrapping_mul(0x0100_0193).wrapping_add(byte.into())),
    };
    number.clamp(1, u32::MAX - 1)
}
