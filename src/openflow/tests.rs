//! The decoder on what ovs-vswitchd sends, and on damaged copies of it.

use reconcilers::net::IfName;
use reconcilers::state::Flow;

use super::matches;
use super::message::{Frame, Incoming, decode_flows};
use super::wire::{Malformed, Version};

const FLOW: &str = "flow br-ex cookie=0x3e7,priority=900,udp6,in_port=7,ipv6_dst=2001:db8::/61,tp_dst=547 \
                    actions=mod_dl_dst:02:00:00:00:00:aa,strip_vlan,output:2,(other)";

/// Open vSwitch 3.1's dump of that flow, in each of the three layouts.
const DUMPS: [(Version, &str); 3] = [
    (
        Version::V10,
        "011100b800000001ffff000000002320000000000000000000a000000000000009f437c0038400000000003b00010001\
         00000000000003e7000000000000000000000000000000000000000200070000060286dd0001292020010db800000000\
         0000000000000000fffffffffffffff8000000000000000000000c011100001802022300000000000005001002000000\
         00aa00000000000000030008000000000000000800020000ffff001000002320000efff803000000",
    ),
    (
        Version::V13,
        "041300c800000001000100000000000000b800000000000009f437c003840000000000040000000000000000000003e7\
         0000000000000000000000000000000000010041800000040000000780000a0286dd8000372020010db8000000000000\
         000000000000fffffffffffffff800000000000000008000140111800020020223000000000000000004004000000000\
         00190010800006060200000000aa0000001200080000000000000010000000020000000000000000ffff001000002320\
         000efff803000000",
    ),
    (
        Version::V15,
        "061300e800000001000100000000000000d8000000000384000000000004000000000000000003e70001004180000004\
         0000000780000a0286dd8000372020010db8000000000000000000000000fffffffffffffff800000000000000008000\
         140111800020020223000000000000000000003480020008000000000a037a0080020208000000000000000080020808\
         000000000000000080020a08000000000000000000000000000400400000000000190010800006060200000000aa0000\
         001200080000000000000010000000020000000000000000ffff001000002320000efff803000000",
    ),
];

fn bytes(hex: &str) -> Vec<u8> {
    (0..hex.len()).step_by(2).map(|at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap()).collect()
}

fn flows(version: Version, received: &[u8]) -> Result<Vec<Flow>, Malformed> {
    let (frame, _) = Frame::decode(received)?.ok_or(Malformed)?;
    match frame.meaning(version)? {
        Incoming::Part { body, .. } => decode_flows(version, IfName::literal("br-ex"), body),
        _ => Err(Malformed),
    }
}

#[test]
fn a_dump_is_decoded_only_once_all_of_it_is_there() {
    for (version, hex) in DUMPS {
        let dump = bytes(hex);
        assert_eq!(flows(version, &dump).unwrap().iter().map(Flow::to_string).collect::<Vec<_>>(), [FLOW]);
        assert!((0..dump.len()).all(|end| matches!(Frame::decode(&dump[..end]), Ok(None))));
    }
}

#[test]
fn a_damaged_dump_is_refused_or_gives_matches_that_can_be_sent_back() {
    let mut random = fastrand::Rng::with_seed(1);
    for (version, hex) in DUMPS {
        let (dump, mut refused, mut opaque) = (bytes(hex), 0, 0);
        for _ in 0..10_000 {
            let decoded = flows(version, &crate::mirror::damaged(&dump, &mut random));
            refused += usize::from(decoded.is_err());
            for Flow { key, .. } in decoded.unwrap_or_default() {
                opaque += usize::from(!key.matches.other.is_empty());
                match matches::encode(version, &key.matches) {
                    Ok(fields) => assert_eq!(matches::decode(version, &fields), Ok(key.matches)),
                    Err(_) => assert!(key.matches.in_port > Some(0xffff)),
                }
            }
        }
        assert!(refused > 100 && opaque > 100, "{version:?}: {refused} refused, {opaque} opaque");
    }
}

#[test]
fn the_version_is_chosen_from_the_bitmap_or_else_from_the_header() {
    let chosen = |hex| Frame::decode(&bytes(hex)).unwrap().unwrap().0.choose_version();
    assert_eq!(chosen("0600000800000001"), Ok(Some(Version::V10)));
    assert_eq!(chosen("ff00000800000001"), Ok(Some(Version::V10)));
    assert_eq!(chosen("06000010000000010001000800000060"), Ok(Some(Version::V14)));
    assert_eq!(chosen("02000010000000010001000800000004"), Ok(None));
    assert_eq!(chosen("06000010000000010001000000000060"), Err(Malformed));
    assert_eq!(chosen("0602000800000001"), Err(Malformed));
}
