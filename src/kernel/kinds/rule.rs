//! Decodes and changes policy routing rules.

use anyhow::{Result, bail, ensure};
use reconcilers::net::Family;
use reconcilers::plan::Change;
use reconcilers::state::Rule;
use rtnetlink::packet_core::{NLM_F_CREATE, NLM_F_EXCL};
use rtnetlink::packet_route::RouteNetlinkMessage::{DelRule, NewRule};
use rtnetlink::packet_route::rule::{RuleAction, RuleAttribute, RuleMessage};

use super::refuse_ambiguous_removal;
use crate::kernel::devices::Devices;
use crate::kernel::wire::{Message, Request, address_family, ip_family};

const FRA_DST: u16 = 1;
const FRA_PRIORITY: u16 = 6;
const FRA_SUPPRESS_PREFIXLEN: u16 = 14;
const FRA_TABLE: u16 = 15;
const FRA_PAD: u16 = 18;
const FRA_PROTOCOL: u16 = 21;
const FR_ACT_TO_TBL: u8 = 1;
const FIB_RULE_INVERT: u32 = 2;

pub fn decode(message: &Message) -> Result<Option<Rule>> {
    let ([family, to_length, from_length, tos, table, _, _, action, flags @ ..], attributes) =
        message.split::<12>()?;
    let Some(family) = ip_family(family) else { return Ok(None) };
    let has = |wanted: (u16, &[u8])| attributes.iter().any(|attribute| attribute == wanted);
    let whole_table =
        to_length == 0 && has((FRA_SUPPRESS_PREFIXLEN, &[0; 4])) && has((FRA_PROTOCOL, &[Rule::PROTOCOL]));
    // An attribute that a later kernel brings counts as a selector.
    let selects = |(kind, value): (u16, &[u8])| match kind {
        FRA_DST | FRA_PRIORITY | FRA_TABLE | FRA_PAD | FRA_PROTOCOL => false,
        FRA_SUPPRESS_PREFIXLEN => value != [0xff; 4] && !whole_table,
        _ => true,
    };
    Ok(Some(Rule {
        priority: attributes.number(FRA_PRIORITY).unwrap_or(0),
        to: attributes.prefix(FRA_DST, family, to_length)?,
        table: attributes.number(FRA_TABLE).unwrap_or(table.into()),
        special: (from_length, tos, action) != (0, 0, FR_ACT_TO_TBL)
            || u32::from_ne_bytes(flags) & FIB_RULE_INVERT != 0
            || attributes.iter().any(selects),
        whole_table,
    }))
}

pub fn request(change: Change<&Rule>, slot: &[&Rule], _: &Devices) -> Result<Option<Request>> {
    match change {
        Change::Add(rule) if slot.contains(&rule) => Ok(None),
        Change::Add(rule) => {
            // The kernel's test for a duplicate also matches a rule that has a `from` selector besides.
            let exclusive = if slot.iter().any(|other| other.special) { 0 } else { NLM_F_EXCL };
            Ok(Some(Request::new(NewRule(message(rule)?), NLM_F_CREATE | exclusive)))
        }
        Change::Update { .. } => bail!("the kernel cannot change a rule in place"),
        Change::Remove(rule) => {
            // The kernel removes the first rule that has the selectors given, whatever others it has.
            let Some(at) = slot.iter().position(|other| *other == rule) else { return Ok(None) };
            ensure!(
                rule.to.prefix_len() > 0 || rule.whole_table,
                "a rule without a destination cannot be told from others"
            );
            let is_hit = |other: &&&Rule| other.to == rule.to && other.whole_table == rule.whole_table;
            match slot.iter().take(at).find(is_hit) {
                Some(other) => refuse_ambiguous_removal(other),
                None => Ok(Some(Request::new(DelRule(message(rule)?), 0))),
            }
        }
    }
}

fn message(rule: &Rule) -> Result<RuleMessage> {
    ensure!(!rule.special, "not all of its selectors are known");
    let mut message = RuleMessage::default();
    message.header.family = address_family(Family::of(rule.to.addr()));
    message.header.dst_len = rule.to.prefix_len();
    message.header.action = RuleAction::ToTable;
    message.attributes = vec![RuleAttribute::Priority(rule.priority), RuleAttribute::Table(rule.table)];
    if rule.to.prefix_len() > 0 {
        message.attributes.push(RuleAttribute::Destination(rule.to.addr()));
    }
    if rule.whole_table {
        let protocol = RuleAttribute::Protocol(Rule::PROTOCOL.into());
        message.attributes.extend([RuleAttribute::SuppressPrefixLen(0), protocol]);
    }
    Ok(message)
}
