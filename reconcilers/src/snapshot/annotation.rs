//! The `neutron_bgpvpn:*` keys that operators put on rows. An error says what is wrong with which key.

use std::str::FromStr;

use crate::db::Row;
use crate::net::{Asn, Invalid};
use crate::neutron::key::BGPVPN_PREFIX as PREFIX;
use crate::vpn::{Annotation, Layer, RouteTag, Vni, VpnPolicy};

fn is_annotated(row: &Row) -> bool {
    row.entries("external_ids").any(|(key, _)| key.starts_with(PREFIX))
}

fn optional<T>(
    row: &Row,
    key: &str,
    parse: impl Fn(&str) -> Result<T, Invalid>,
) -> Result<Option<T>, String> {
    let text = row.external_id(&format!("{PREFIX}{key}"));
    text.map(|text| parse(text).map_err(|problem| format!("in {PREFIX}{key}, {problem}"))).transpose()
}

fn required<T>(row: &Row, key: &str, parse: impl Fn(&str) -> Result<T, Invalid>) -> Result<T, String> {
    optional(row, key, parse)?.ok_or_else(|| format!("{PREFIX}{key} is missing"))
}

pub(super) fn of_switch(row: &Row) -> Option<Result<Annotation, String>> {
    let layer = |text: &str| Layer::from_str(text).map_err(|_| Invalid::new(text, "l2 or l3"));
    let list = |key| optional(row, key, RouteTag::list).map(Option::unwrap_or_default);
    is_annotated(row).then(|| {
        let (layer, vni) = (required(row, "type", layer)?, required(row, "vni", Vni::from_str)?);
        let both = list("rt")?;
        let policy = VpnPolicy {
            distinguisher: list("rd")?.first().copied(),
            import: list("it")?.into_iter().chain(both.iter().copied()).collect(),
            export: list("et")?.into_iter().chain(both).collect(),
        };
        Ok(Annotation { layer, vni, policy })
    })
}

pub(super) fn of_port(row: &Row) -> Option<Result<(Vni, Asn), String>> {
    is_annotated(row).then(|| Ok((required(row, "vni", Vni::from_str)?, required(row, "as", Asn::from_str)?)))
}
