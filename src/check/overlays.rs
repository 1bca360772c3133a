//! Checks what the EVPN modes and a node's own OVN need beyond plain BGP.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;

use reconcilers::bgp::report::Problem;
use reconcilers::bgp::{Outcome, Wait};
use reconcilers::net::IfName;
use reconcilers::snapshot::Ovn;
use reconcilers::state::{BgpSession, HostObject, Link, LinkKind, LocalTable, MgmtdLock, Statement};
use reconcilers::text::{count, some_of};
use reconcilers::vpn::Vni;

use super::{Finding, Severity};
use crate::config::Config;
use crate::frr::{self, BgpdQuery, Inspection};
use crate::node::Pass;
use crate::status;

const EVPN: &str = "evpn";

/// Lists the VNI, the device and the local endpoint of each tunnel that the node should have.
fn tunnels(pass: &Pass) -> impl Iterator<Item = (Vni, IfName, IpAddr)> {
    pass.desired.objects.objects().filter_map(|object| match object {
        HostObject::Link(Link { name, device: LinkKind::Vxlan { vni, local, .. }, .. }) => {
            Some((*vni, *name, *local))
        }
        _ => None,
    })
}

pub(super) async fn evpn(
    even_without_tunnels: bool,
    pass: Option<&Pass>,
    query: &mut BgpdQuery,
    statements: &[Statement],
    sessions: &[BgpSession],
) -> Result<Vec<Finding>, String> {
    let tunnels: Vec<_> = pass.into_iter().flat_map(tunnels).collect();
    let verdict =
        if even_without_tunnels || !tunnels.is_empty() { Severity::Problem } else { Severity::Warning };
    let lack = |text, line| {
        let fix = format!("add \"{line}\" to \"address-family l2vpn evpn\" of the default BGP instance");
        Finding::new(EVPN, verdict, text).fix(fix)
    };
    let mut faults = Vec::new();
    let is_all_vnis = |line: &_| matches!(line, Statement::AllVnis { instance } if instance.vrf.is_none());
    let exists = |device| pass.is_some_and(|pass| pass.observed.link(device).is_some());
    let made = tunnels.iter().filter(|(_, device, _)| exists(*device));
    let vnis: BTreeSet<_> = made.map(|(vni, ..)| *vni).collect();
    if !statements.iter().any(is_all_vnis) {
        faults.push(lack("FRR announces no VNI", "advertise-all-vni"));
    } else {
        let known = query.vnis().await?;
        let unknown: Vec<_> = vnis.iter().filter(|vni| !known.contains(vni)).collect();
        faults.extend((!unknown.is_empty()).then(|| {
            Finding::problem(EVPN, format!("bgpd does not have VNI {}", some_of(&unknown)))
                .fix("check that zebra runs, and see \"show evpn vni\" in vtysh")
        }));
    }
    if !sessions.iter().any(BgpSession::carries_evpn) {
        faults.push(lack("no EVPN session is established", "neighbor PEER activate"));
    } else if let Some(pass) = pass.filter(|_| faults.is_empty() && !vnis.is_empty()) {
        faults.extend(missing_routes(pass, &vnis, query).await?);
    }
    faults.extend(pass.and_then(|pass| endpoint(pass, &tunnels)).map(|text| {
        Finding::problem(EVPN, text).fix("set evpn_local_ip to an address of this node, or put a /32 on lo")
    }));
    Ok(Finding::ok(EVPN, format!("a session is established, for {}", count(tunnels.len(), "VNI", "VNIs")))
        .or_faults(faults))
}

fn endpoint(pass: &Pass, tunnels: &[(Vni, IfName, IpAddr)]) -> Option<String> {
    if pass.desired.reasons().any(|(_, reason)| reason.status == Outcome::Waiting(Wait::Endpoint)) {
        return Some("no address can be the VXLAN endpoint".to_owned());
    }
    let (.., local) = tunnels.first()?;
    let is_it =
        |object: &HostObject| matches!(object, HostObject::Address(own) if own.address.addr() == *local);
    (!pass.observed.objects.iter().any(is_it))
        .then(|| format!("the VXLAN endpoint {local} is not on this node"))
}

/// Looks for what keeps the other nodes' routes out of `vnis`, which are the VNIs of this node.
async fn missing_routes(
    pass: &Pass,
    vnis: &BTreeSet<Vni>,
    query: &mut BgpdQuery,
) -> Result<Option<Finding>, String> {
    let unresolved = query.unresolved_next_hops().await?;
    if !unresolved.is_empty() {
        let text = format!("FRR has no route to {}, so it uses no route from there", some_of(&unresolved));
        let fix = "have each node announce its tunnel endpoint with \"network\", and the others accept it with \
                   \"neighbor PEER allowas-in 1\" in \"address-family ipv4 unicast\"; a default route counts only \
                   with \"ip nht resolve-via-default\"";
        return Ok(Some(Finding::problem(EVPN, text).fix(fix)));
    }

    // FRR may drop routes as an AS loop. It also counts a loop whenever a peer sends it back its own routes, so
    // loops matter only if routes are missing.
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
            (!short.is_empty()).then(|| Finding::problem(EVPN, text))
        }
        None => (heard.values().all(|heard| *heard == 0))
            .then(|| Finding::warning(EVPN, format!("no VNI has a route of another node: {cause}"))),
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

pub(super) async fn mgmtd(config: &Config) -> Option<Finding> {
    const CHECK: &str = "mgmtd";
    let lock = match frr::inspect_mgmtd(&config.frr_socket_dir).await {
        Err(why) => return Some(Finding::problem(CHECK, why)),
        Ok(Inspection::NotUsed) => return None,
        Ok(Inspection::Unlocked) => None,
        Ok(Inspection::Locked(lock)) => Some(lock),
        Ok(Inspection::InUse) => {
            let daemon = status::ask(std::slice::from_ref(&config.state_dir)).await;
            let Some(node) = daemon.ok().and_then(|status| status.node) else {
                let text = "another ovn-reconciler has the session with mgmtd, and cannot be asked whether it is locked";
                let fix = "run this with the daemon's user and state_dir";
                return Some(Finding::warning(CHECK, text).fix(fix));
            };
            let frr = node.sources.into_iter().find(|source| source.name == "frr");
            if let Some(why) = frr.and_then(|source| source.problem) {
                return Some(Finding::problem(CHECK, format!("the daemon cannot read FRR: {why}")));
            }
            node.mgmtd_lock
        }
    };
    of_mgmtd_lock(lock)
}

pub(super) fn of_mgmtd_lock(lock: Option<MgmtdLock>) -> Option<Finding> {
    lock.map_or(Some(Finding::ok("mgmtd", "it is not locked")), |lock| {
        Finding::of(Problem::MgmtdLocked(lock))
    })
}

/// Checks the BFD sessions of the node's own OVN, which sends nothing to a peer whose session is not up.
pub(super) fn bfd(pass: &Pass) -> Vec<Finding> {
    const CHECK: &str = "bfd";
    let rows = pass.observed.objects.iter().filter_map(HostObject::try_as_local_row_ref);
    let rows = rows.filter(|row| row.table == LocalTable::Bfd);
    let (up, down): (Vec<_>, Vec<_>) = rows.partition(|row| row.values("status").eq(["up"]));
    let fault = |peer: &str| {
        let same_family = |other: &str| other.contains(':') == peer.contains(':');
        let has_other = up.iter().flat_map(|row| row.values("dst_ip")).any(same_family);
        let verdict = if has_other { Severity::Warning } else { Severity::Problem };
        Finding::new(CHECK, verdict, format!("the session with {peer} is not up, so OVN does not use it"))
            .fix("check the uplink, and that the peer answers BFD; or set bfd = false")
    };
    Finding::ok(CHECK, format!("{} sessions are up", up.len()))
        .or_faults(down.iter().flat_map(|row| row.values("dst_ip")).map(fault))
}
