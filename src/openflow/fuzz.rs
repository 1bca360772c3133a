//! Reads what a switch sends, from memory.
//!
//! The fuzz targets in `tests/kit/fuzz` call these functions, since the parsers are private to this folder.
#![allow(clippy::unwrap_used, reason = "a panic is a finding")]

use reconcilers::net::IfName;
use reconcilers::plan::Change;
use reconcilers::state::Flow;

use super::matches;
use super::message::{Frame, Incoming, decode_flows, flow_mod, hello};
use super::wire::Malformed;

/// Open vSwitch 3.1's dump of one flow.
pub(super) const DUMP: &str = "041300c800000001000100000000000000b800000000000009f437c003840000000000040000000000000000000003e7\
     0000000000000000000000000000000000010041800000040000000780000a0286dd8000372020010db8000000000000\
     000000000000fffffffffffffff800000000000000008000140111800020020223000000000000000004004000000000\
     00190010800006060200000000aa0000001200080000000000000010000000020000000000000000ffff001000002320\
     000efff803000000";

pub(super) fn bytes(hex: &str) -> Vec<u8> {
    (0..hex.len()).step_by(2).map(|at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap()).collect()
}

/// A hello, a dump, an echo and an error.
pub fn seeds() -> Vec<Vec<u8>> {
    vec![[hello().encode(1), bytes(DUMP), bytes("0402000a00000000abcd0401000c0000000200050001")].concat()]
}

/// Returns true if the input is a well-formed session. Each text in it goes to `check_text`.
pub fn accepts(input: &[u8], check_text: fn(&str)) -> bool {
    read(input, check_text).is_ok()
}

fn read(mut input: &[u8], check_text: fn(&str)) -> Result<(), Malformed> {
    let (hello, length) = Frame::decode(input)?.ok_or(Malformed)?;
    hello.offers_our_version()?.then_some(()).ok_or(Malformed)?;
    input = &input[length..];
    while !input.is_empty() {
        let (frame, length) = Frame::decode(input)?.ok_or(Malformed)?;
        match frame.parse()? {
            Incoming::Echo(reply) => assert_eq!(reply.encode(frame.xid)[2..], input[2..length]),
            Incoming::Error(why) => check_text(&why),
            Incoming::Part { body, .. } => {
                for flow in decode_flows(IfName::literal("br-ex"), body)? {
                    check_text(&flow.to_string());
                    check(flow);
                }
            }
            Incoming::BarrierDone | Incoming::Extension | Incoming::Other => {}
        }
        input = &input[length..];
    }
    Ok(())
}

/// A removal must name the very flow that was read.
fn check(flow: Flow) {
    let found = &flow.key.matches;
    match matches::encode(found) {
        Ok(fields) => assert_eq!(matches::decode(&fields).as_ref(), Ok(found)),
        Err(_) => assert!(found.in_port > Some(0xffff)),
    }
    for message in [Change::Add(flow.clone()), Change::Remove(flow)].iter().flat_map(flow_mod) {
        let sent = message.encode(1);
        assert_eq!(Frame::decode(&sent).unwrap().unwrap().1, sent.len());
    }
}
