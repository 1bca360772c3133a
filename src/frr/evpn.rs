//! What bgpd shows of the routes from other tunnel endpoints, and of why it lacks them.

use std::collections::BTreeSet;
use std::net::IpAddr;

use reconcilers::net::IfName;
use reconcilers::state::BgpSession;
use reconcilers::vpn::Vni;
use serde_json::Value;

use super::advertised::{BgpdQuery, members};

impl BgpdQuery {
    /// Returns the eBGP peers whose EVPN routes are dropped if they have this node's AS in their path.
    pub(crate) async fn loop_checking_peers(&mut self) -> Result<Vec<String>, String> {
        Ok(loop_checking_peers(&self.show("show bgp neighbors json").await?))
    }

    /// Returns the tunnel endpoints behind the peers that have routes in a VNI. `vrf` is that of a routed VNI.
    pub(crate) async fn relayed_endpoints(
        &mut self,
        vni: Vni,
        vrf: Option<IfName>,
    ) -> Result<BTreeSet<IpAddr>, String> {
        let command = match vrf {
            Some(vrf) => format!("show bgp vrf {vrf} ipv4 unicast json"),
            None => format!("show bgp l2vpn evpn route vni {vni} type multicast json"),
        };
        Ok(relayed_endpoints(&self.show(&command).await?))
    }

    /// Returns the next hops of learnt routes that zebra has no route to.
    pub(crate) async fn unresolved_next_hops(&mut self) -> Result<BTreeSet<IpAddr>, String> {
        Ok(unresolved_next_hops(&self.run("show bgp nexthop").await?))
    }
}

pub(super) fn loop_checking_peers(neighbours: &Value) -> Vec<String> {
    let checks = |about: &Value| {
        let family = &about["addressFamilyInfo"][BgpSession::EVPN];
        let allows = family["allowAsInOrigin"] == true || family["allowAsInCount"].is_number();
        // FRR 8 does not count the loops.
        let has_dropped = about["prefixStats"]["aspathLoop"] != 0;
        about["bgpState"] == "Established"
            && about["remoteAs"] != about["localAs"]
            && family.is_object()
            && !allows
            && has_dropped
    };
    members(neighbours).filter(|(_, about)| checks(about)).map(|(peer, _)| peer.clone()).collect()
}

/// Picks the next hops of the routes that a peer relays. Its own routes have its AS alone in their path.
pub(super) fn relayed_endpoints(table: &Value) -> BTreeSet<IpAddr> {
    let unicast = members(&table["routes"]).map(|(_, paths)| paths);
    let evpn = members(table).map(|(_, route)| &route["paths"]);
    let paths = unicast.chain(evpn).filter_map(Value::as_array).flatten();
    // An EVPN table wraps each path in a list of its own.
    let paths = paths.map(|path| path.get(0).unwrap_or(path));
    let relayed = paths.filter(|path| path["path"].as_str().is_some_and(|path| path.contains(' ')));
    relayed.filter_map(|path| path["nexthops"][0]["ip"].as_str()?.parse().ok()).collect()
}

/// Reads the text of `show bgp nexthop`, since FRR 8 has no JSON for it.
pub(super) fn unresolved_next_hops(cache: &str) -> BTreeSet<IpAddr> {
    let unresolved =
        |line: &str| match line.split([' ', ',']).filter(|word| !word.is_empty()).collect::<Vec<_>>()[..] {
            [address, "invalid", "#paths", paths, ..] if paths != "0" => address.parse().ok(),
            _ => None,
        };
    cache.lines().filter_map(unresolved).collect()
}
