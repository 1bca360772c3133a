//! What a flow does: a list of actions in OpenFlow 1.0, instructions that hold them later.

use reconcilers::net::Mac;
use reconcilers::state::FlowAction;

use super::matches::{Entry, Field};
use super::wire::{Malformed, Reader, Version, element};

const OUTPUT: u16 = 0;
const STRIP_VLAN_10: u16 = 3;
const SET_DL_DST_10: u16 = 5;
const POP_VLAN: u16 = 18;
const SET_FIELD: u16 = 25;
const APPLY_ACTIONS: u16 = 4;

const PORT_NORMAL: u32 = 0xfffa;
const PORT_CONTROLLER: u32 = 0xfffd;

pub fn encode(version: Version, actions: &[FlowAction]) -> Result<Vec<u8>, String> {
    // The length of an action counts its padding.
    let action = |kind, body: &[u8]| {
        let mut body = body.to_vec();
        body.resize((body.len() + 4).next_multiple_of(8) - 4, 0);
        element(kind, &body)
    };
    let output = |port| version.encode_port(port).map(|port| action(OUTPUT, &[&port[..], &[0; 2]].concat()));
    let set = |field: Field, value: &[u8]| action(SET_FIELD, &field.encode(version, value, &[]));
    let mut list = Vec::new();
    for step in actions {
        list.extend(match (step, version) {
            (FlowAction::Output(port), _) => output(*port)?,
            (FlowAction::Normal, _) => output(PORT_NORMAL)?,
            (FlowAction::SetEthDst(mac), Version::V10) => action(SET_DL_DST_10, &mac.0),
            (FlowAction::SetEthDst(mac), _) => set(Field::EthDst, &mac.0),
            (FlowAction::StripVlan, Version::V10) => action(STRIP_VLAN_10, &[]),
            // The switch refuses pop_vlan in a flow that does not match on a VLAN. This does the same.
            (FlowAction::StripVlan, _) => set(Field::VlanTci, &[0; 2]),
            (FlowAction::Other(_), _) => return Err("an unknown action cannot be written".to_owned()),
        });
    }
    if version == Version::V10 || list.is_empty() {
        return Ok(list);
    }
    Ok(element(APPLY_ACTIONS, &[&[0; 4], &list[..]].concat()))
}

pub fn decode(version: Version, mut bytes: Reader) -> Result<Vec<FlowAction>, Malformed> {
    if version == Version::V10 {
        return decode_list(version, bytes);
    }
    let mut actions = Vec::new();
    while !bytes.0.is_empty() {
        match bytes.element()? {
            (APPLY_ACTIONS, body) => {
                actions.extend(decode_list(version, Reader(body.get(4..).ok_or(Malformed)?))?);
            }
            (kind, body) => actions.push(FlowAction::Other(element(kind, body))),
        }
    }
    Ok(actions)
}

fn decode_list(version: Version, mut bytes: Reader) -> Result<Vec<FlowAction>, Malformed> {
    let mut actions = Vec::new();
    while !bytes.0.is_empty() {
        let (kind, body) = bytes.element()?;
        let known = decode_known(version, kind, Reader(body))?;
        actions.push(known.unwrap_or_else(|| FlowAction::Other(element(kind, body))));
    }
    Ok(actions)
}

fn decode_known(version: Version, kind: u16, mut body: Reader) -> Result<Option<FlowAction>, Malformed> {
    Ok(match (kind, version == Version::V10) {
        (OUTPUT, _) => match version.decode_port(&mut body)? {
            PORT_NORMAL => Some(FlowAction::Normal),
            // It also says how much of the packet to send.
            PORT_CONTROLLER => None,
            port => Some(FlowAction::Output(port)),
        },
        (SET_DL_DST_10, true) => Some(FlowAction::SetEthDst(Mac(body.array()?))),
        (STRIP_VLAN_10, true) | (POP_VLAN, false) => Some(FlowAction::StripVlan),
        (SET_FIELD, false) => {
            let entry = Entry::decode(&mut body)?;
            let untags = entry.exact(Field::VlanTci, version) == Some([0; 2]);
            let mac = entry.exact(Field::EthDst, version);
            mac.map(|mac| FlowAction::SetEthDst(Mac(mac))).or(untags.then_some(FlowAction::StripVlan))
        }
        _ => None,
    })
}
