//! Checks whether FRR takes in the EVPN routes of the other nodes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use reconcilers::net::IfName;
use reconcilers::snapshot::Ovn;
use reconcilers::state::{HostObject, Statement};
use reconcilers::text::some_of;
use reconcilers::vpn::Vni;

use super::Finding;
use crate::frr::BgpdQuery;
use crate::node::Pass;

const CHECK: &str = "evpn";

/// Looks for what keeps the other nodes' routes out of `vnis`, which are the VNIs of this node.
pub(super) async fn faults(
    pass: &Pass,
    vnis: &BTreeSet<Vni>,
    query: &mut BgpdQuery,
) -> Result<Vec<Finding>, String> {
    if vnis.is_empty() {
        return Ok(Vec::new());
    }
    let unresolved = query.unresolved_next_hops().await?;
    if !unresolved.is_empty() {
        let text = format!("FRR has no route to {}, so it uses no route from there", some_of(&unresolved));
        let fix = "have each node announce its tunnel endpoint with \"network\", and the others accept it with \
                   \"neighbor PEER allowas-in 1\" in \"address-family ipv4 unicast\"; a default route counts only \
                   with \"ip nht resolve-via-default\"";
        return Ok(vec![Finding::problem(CHECK, text).fix(fix)]);
    }
    Ok(Vec::from_iter(as_loop(pass, vnis, query).await?))
}

/// Looks for routes that FRR drops as an AS loop. It also counts a loop whenever a peer sends it back its own
/// routes, so loops matter only if routes are missing.
async fn as_loop(
    pass: &Pass,
    vnis: &BTreeSet<Vni>,
    query: &mut BgpdQuery,
) -> Result<Option<Finding>, String> {
    let peers = query.loop_checking_peers().await?;
    let Some(peer) = peers.first() else { return Ok(None) };
    let mut heard = BTreeMap::new();
    for &vni in vnis {
        heard.insert(vni, query.relayed_endpoints(vni, vrf_of(pass, vni)).await?.len());
    }
    let cause = format!("FRR drops as a loop the routes from {} that have its own AS", some_of(&peers));
    let finding = match other_hosts(pass) {
        Some(hosts) => {
            let short =
                heard.iter().filter(|(vni, heard)| hosts.get(vni).is_some_and(|hosts| hosts.len() > **heard));
            let short: Vec<_> = short.map(|(vni, _)| vni).collect();
            let text = format!("VNI {} lacks the routes of other nodes: {cause}", some_of(&short));
            (!short.is_empty()).then(|| Finding::problem(CHECK, text))
        }
        None => (heard.values().all(|heard| *heard == 0))
            .then(|| Finding::warning(CHECK, format!("no VNI has a route of another node: {cause}"))),
    };
    let fix = format!(
        "add \"neighbor {peer} allowas-in 1\" to \"address-family l2vpn evpn\", or give each node its own AS"
    );
    Ok(finding.map(|finding| finding.fix(fix)))
}

fn vrf_of(pass: &Pass, wanted: Vni) -> Option<IfName> {
    pass.desired.objects.objects().find_map(|object| match object {
        HostObject::Statement(Statement::RoutedVni { vrf, vni, .. }) if *vni == wanted => Some(*vrf),
        _ => None,
    })
}

/// Returns, for each VNI, the other hosts that have a running VM in it, if the driver reads their ports.
fn other_hosts(pass: &Pass) -> Option<BTreeMap<Vni, BTreeSet<&Arc<str>>>> {
    let Ovn::Northbound(view) = &pass.snapshot.ovn else { return None };
    let (db, mut hosts) = (&view.rows, BTreeMap::<_, BTreeSet<_>>::new());
    let ovs = &pass.snapshot.ovs.rows;
    let hostname = ovs.setting("hostname").map(|name| &**name).or(pass.observed.hostname.as_deref());
    let own = [hostname, ovs.chassis().map(|name| &**name)];
    for switch in db.localnets().filter_map(|port| db.switch_of(port)) {
        let Some(Ok(annotation)) = switch.annotation.as_deref() else { continue };
        let places = db.ports_of(switch).filter(|port| port.up).filter_map(|port| db.hosts_of(port).first());
        hosts.entry(annotation.vni).or_default().extend(places.filter(|host| !own.contains(&Some(host))));
    }
    Some(hosts)
}
