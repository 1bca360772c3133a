//! Reads what FRR's daemons print, from memory.
//!
//! The fuzz targets in `tests/kit/fuzz` call these functions, since the parsers are private to this folder.

use std::net::IpAddr;

use ipnet::IpNet;
use reconcilers::state::{RouterAdvertisement, Statement};

use super::mgmtd::parse_lock;
use super::policy::{Policy, Verdict};
use super::running::{major_version, router_id, statements};
use super::{advertised, evpn, vty, yang};

pub(super) const CONFIGURATION: &str = "\
frr version 10.3
hostname router bgp 2
!
router bgp 1.10 as-notation dot
 bgp router-id 192.0.2.1
 neighbor up description redistribute kernel
 !
 address-family ipv4 unicast
  redistribute kernel metric 4
  redistribute static
  import vrf route-map only
!
  import vrf bgp-vrf
 exit-address-family
 address-family ipv4 multicast
  redistribute connected
 exit-address-family
 vrf-policy other
  redistribute connected
 exit-vrf-policy
exit
router bgp 0.7 vrf bgp-vrf as-notation dot+
 address-family ipv6 unicast
  redistribute connected
 exit-address-family
 address-family l2vpn evpn
  vni 5
   redistribute kernel
  exit-vni
 exit-address-family
exit
router bgp 3 view glass
 bgp router-id 10.0.0.3
exit
router bgp 4 vrf longer-than-any-device-name
 bgp router-id 10.0.0.4
exit
route-map only permit 1
 description router bgp 5
 router bgp 6
exit
";

const DOCUMENTS: [&str; 6] = [
    r#"{"192.0.2.9":{"bgpState":"Established","remoteAs":1,"localAs":2,"addressFamilyInfo":{"l2VpnEvpn":{}}}}"#,
    r#"{"[3]":{"paths":[[{"path":"1 2","nexthops":[{"ip":"192.0.2.2"}]}]]}}"#,
    r#"{"vrfs":{"a":{"type":"VRF","routerId":"10.0.0.1"},"default":{"type":"DFLT","routerId":"192.0.2.1"}}}"#,
    r#"{"default":{"ipv4Unicast":{"peers":{"192.0.2.9":{"state":"Established","peerState":"Policy","pfxSnt":3}}}}}"#,
    r#"{"advertisedTo":{"192.0.2.1":{}},"paths":[{"sourced":true,"valid":true},
        {"valid":true,"bestpath":{"overall":true},"peer":{"peerId":"192.0.2.9"}}]}"#,
    r#"{"1:1":{"rd":"1:1","[5]":{"ip":"2001:db8::5","ipLen":128,
        "paths":[[{"sourced":true,"valid":true,"bestpath":{"overall":true},"advertisedTo":{"192.0.2.1":{}}}]]}}}"#,
];

/// What zebra and staticd have been sent by mgmtd.
pub(super) const COPIES: [&str; 2] = [
    r#"{"frr-interface:lib":{"interface":[{"name":"empty"},{"name":"named","description":"x"},
        {"name":"inside","frr-zebra:zebra":{"ipv6-router-advertisements":{
        "send-advertisements":true,"managed-flag":true,"other-config-flag":true,"prefix-list":{"prefix":[
        {"prefix-spec":"2001:db8::/64","autonomous-flag":false},{"prefix-spec":"2001:db8:1::/64"}]},
        "rdnss":{"rdnss-address":[{"address":"2001:db8::53"}]}}}}]},
        "frr-vrf:lib":{"vrf":[{"name":"vrf-7","frr-zebra:zebra":{"l3vni-id":7}},{"name":"vrf-8"}]}}"#,
    r#"{"frr-routing:routing":{"control-plane-protocols":{"control-plane-protocol":[{"type":"frr-staticd:staticd",
        "name":"staticd","vrf":"vrf-7","frr-staticd:staticd":{"route-list":[{"prefix":"1.0.0.0/8"}]}}]}},
        "frr-vrf:lib":{"vrf":[{"name":"vrf-7"},{"name":"vrf-8"}]}}"#,
];

/// Returns valid answers in JSON, as a vty socket sends them.
pub fn documents() -> Vec<Vec<u8>> {
    DOCUMENTS.into_iter().chain(COPIES).map(answer).collect()
}

fn answer(text: &str) -> Vec<u8> {
    [text.as_bytes(), &[0; 4]].concat()
}

/// Returns valid configurations, among them those given, as a vty socket sends them.
pub fn texts(desired: impl Iterator<Item = String>) -> Vec<Vec<u8>> {
    let adverts = "interface a\n ipv6 nd managed-config-flag\n ipv6 nd other-config-flag\n \
                   ipv6 nd rdnss 2001:db8::53\n ipv6 nd prefix 2001:db8::/64 no-autoconfig\n";
    desired.chain([CONFIGURATION, adverts].map(str::to_owned)).map(|text| answer(&text)).collect()
}

/// Gives the input to each parser of text, and returns true if any found something.
pub fn text(input: &[u8]) -> bool {
    let Some(Ok(text)) = vty::outcome("show", input) else { return false };
    let found = statements(&text);
    found.iter().for_each(assert_reads_back);
    let (policy, prefix) = (Policy::parse(&text), IpNet::from(IpAddr::from([192, 0, 2, 1])));
    major_version(&text).is_some()
        | (policy.route_map("only", Some(prefix)) == Verdict::Permits)
        | policy.suppressors(None, prefix).next().is_some()
        | !evpn::unresolved_next_hops(&text).is_empty()
        | parse_lock(&text, &text).is_some()
        | !found.is_empty()
}

/// The commands that make a statement are read as that statement, and as nothing but its blocks beside.
pub fn assert_reads_back(statement: &Statement) {
    // These are no lines of a configuration.
    if matches!(
        statement,
        Statement::Other { .. }
            | Statement::KnownVrf { .. }
            | Statement::RouterAdvertisement { advert: RouterAdvertisement::Suppress, .. }
    ) {
        return;
    }
    let lines = statement.blocks().into_iter().map(|(opener, _)| opener).chain([statement.line()]);
    let own: Vec<_> = lines.enumerate().map(|(depth, line)| " ".repeat(depth) + &line).collect();
    let again = statements(&own.join("\n"));
    let is_there = again.iter().any(|found| found.to_string() == statement.to_string());
    assert!(is_there && again.len() <= own.len(), "{own:?} is read as {again:?}");
}

/// Gives the input to each parser of JSON, and returns true if any found something.
pub fn json(input: &[u8]) -> bool {
    let Some(Ok(Ok(json))) =
        vty::outcome("show", input).map(|text| text.map(|text| vty::json("show", &text)))
    else {
        return false;
    };
    router_id(&json).is_some()
        | !advertised::sessions(&json).is_empty()
        | advertised::entry(&json).is_some()
        | !advertised::type_5(&json).is_empty()
        | !evpn::loop_checking_peers(&json).is_empty()
        | !evpn::relayed_endpoints(&json).is_empty()
        | !yang::statements(&[json]).is_empty()
}
