//! Encodes and decodes a flow's actions, and the instructions that hold them.

use reconcilers::net::Mac;
use reconcilers::state::FlowAction;

use super::matches::{Field, RawField};
use super::wire::{Malformed, Reader, decode_port, encode_port, tlv};

const OUTPUT: u16 = 0;
const POP_VLAN: u16 = 18;
const SET_FIELD: u16 = 25;
const APPLY_ACTIONS: u16 = 4;

const PORT_NORMAL: u32 = 0xfffa;
const PORT_CONTROLLER: u32 = 0xfffd;

pub fn encode(actions: &[FlowAction]) -> Result<Vec<u8>, String> {
    // The length of an action counts its padding.
    let action = |kind, body: &[u8]| {
        let mut body = body.to_vec();
        body.resize((body.len() + 4).next_multiple_of(8) - 4, 0);
        tlv(kind, &body)
    };
    let output = |port| encode_port(port).map(|port| action(OUTPUT, &[&port[..], &[0; 2]].concat()));
    let set = |field: Field, value: &[u8]| action(SET_FIELD, &field.encode(value, &[]));
    let mut list = Vec::new();
    for step in actions {
        list.extend(match step {
            FlowAction::Output(port) => output(*port)?,
            FlowAction::Normal => output(PORT_NORMAL)?,
            FlowAction::SetEthDst(mac) => set(Field::EthDst, &mac.0),
            // The switch refuses pop_vlan in a flow that does not match on a VLAN. This has the same effect.
            FlowAction::StripVlan => set(Field::VlanTci, &[0; 2]),
            FlowAction::Other(_) => return Err("an unknown action cannot be written".to_owned()),
        });
    }
    Ok(if list.is_empty() { list } else { tlv(APPLY_ACTIONS, &[&[0; 4], &list[..]].concat()) })
}

pub fn decode(mut instructions: Reader) -> Result<Vec<FlowAction>, Malformed> {
    let mut actions = Vec::new();
    while !instructions.0.is_empty() {
        let (kind, body) = instructions.tlv()?;
        if kind != APPLY_ACTIONS {
            actions.push(FlowAction::Other(tlv(kind, body)));
            continue;
        }
        let mut list = Reader(body.get(4..).ok_or(Malformed)?);
        while !list.0.is_empty() {
            let (kind, body) = list.tlv()?;
            let known = decode_known(kind, Reader(body))?;
            actions.push(known.unwrap_or_else(|| FlowAction::Other(tlv(kind, body))));
        }
    }
    Ok(actions)
}

fn decode_known(kind: u16, mut body: Reader) -> Result<Option<FlowAction>, Malformed> {
    Ok(match kind {
        OUTPUT => match decode_port(body.array()?) {
            PORT_NORMAL => Some(FlowAction::Normal),
            // This action also says how much of the packet to send, which `FlowAction` cannot hold.
            PORT_CONTROLLER => None,
            port => Some(FlowAction::Output(port)),
        },
        POP_VLAN => Some(FlowAction::StripVlan),
        SET_FIELD => {
            let field = RawField::decode(&mut body)?;
            let untags = field.exact(Field::VlanTci) == Some([0; 2]);
            let mac = field.exact(Field::EthDst);
            mac.map(|mac| FlowAction::SetEthDst(Mac(mac))).or(untags.then_some(FlowAction::StripVlan))
        }
        _ => None,
    })
}
