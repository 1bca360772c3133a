//! The decoder on what ovs-vswitchd sends.

use reconcilers::net::IfName;
use reconcilers::state::Flow;

use super::fuzz::{DUMP, bytes};
use super::message::{Frame, Incoming, decode_flows};
use super::wire::Malformed;

const FLOW: &str = "flow br-ex cookie=0x3e7,priority=900,udp6,in_port=7,ipv6_dst=2001:db8::/61,tp_dst=547 \
                    actions=mod_dl_dst:02:00:00:00:00:aa,strip_vlan,output:2,(other)";

fn flows(received: &[u8]) -> Result<Vec<Flow>, Malformed> {
    let (frame, _) = Frame::decode(received)?.ok_or(Malformed)?;
    match frame.parse()? {
        Incoming::Part { body, .. } => decode_flows(IfName::literal("br-ex"), body),
        _ => Err(Malformed),
    }
}

#[test]
fn a_dump_is_decoded_only_once_all_of_it_is_there() {
    let dump = bytes(DUMP);
    assert_eq!(flows(&dump).unwrap().iter().map(Flow::to_string).collect::<Vec<_>>(), [FLOW]);
    assert!((0..dump.len()).all(|end| matches!(Frame::decode(&dump[..end]), Ok(None))));
}

#[test]
fn the_offered_versions_are_those_of_the_bitmap_or_else_those_up_to_the_headers() {
    let offers = |hex| Frame::decode(&bytes(hex)).unwrap().unwrap().0.offers_our_version();
    assert_eq!(offers("0600000800000001"), Ok(true));
    assert_eq!(offers("ff00000800000001"), Ok(true));
    assert_eq!(offers("0300000800000001"), Ok(false));
    assert_eq!(offers("06000010000000010001000800000050"), Ok(true));
    assert_eq!(offers("06000010000000010001000800000060"), Ok(false));
    assert_eq!(offers("02000010000000010001000800000004"), Ok(false));
    assert_eq!(offers("06000010000000010001000000000060"), Err(Malformed));
    assert_eq!(offers("0602000800000001"), Err(Malformed));
}
