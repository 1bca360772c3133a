//! Parses and writes a row's `external_ids` and `ip_port_mappings`. Neutron and ovn-octavia-provider
//! read them too, so this is a fixed format.

use std::collections::BTreeMap;
use std::net::IpAddr;

use itertools::Itertools;
use serde_json::Value;
use uuid::Uuid;

use super::{SETTINGS_PREFIX, StringMap};
use crate::neutron::key;
use crate::openstack::CommonFields;

pub(crate) const ENABLED_KEY: &str = "enabled";
pub(crate) const MONITORS_KEY: &str = "octavia:healthmonitors";
pub(crate) const SWITCHES_KEY: &str = "ls_refs";
pub(crate) const LISTENER_PREFIX: &str = "listener_";
pub(crate) const POOL_PREFIX: &str = "pool_";
pub(crate) const DISABLED_SUFFIX: &str = ":D";
/// While a listener stays on a pool that Octavia does not know, this key of ours notes the pool that Octavia
/// names.
pub(crate) const OVERRIDDEN_PREFIX: &str = "ovn-reconciler-overridden-";

pub(crate) const CHECK_MONITOR_KEY: &str = "octavia:healthmonitor";
pub(crate) const CHECK_POOL_KEY: &str = "octavia:pool_id";
pub(crate) const CHECK_VIP_KEY: &str = "octavia:vip";

/// One entry of a pool's value.
pub(crate) struct MemberEntry<'a> {
    pub id: &'a str,
    pub address: &'a str,
    pub port: &'a str,
    pub subnet: &'a str,
}

/// Parses an id as OpenStack writes it, and accepts no other spelling.
pub(crate) fn parse_id(text: &str) -> Option<Uuid> {
    text.parse().ok().filter(|id: &Uuid| id.to_string() == text)
}

pub(crate) fn parse_address(text: &str) -> Option<IpAddr> {
    text.trim_start_matches('[').trim_end_matches(']').parse().ok()
}

pub(crate) fn bracketed(address: IpAddr) -> String {
    if address.is_ipv6() { format!("[{address}]") } else { address.to_string() }
}

/// Returns the switch port and the probe source of an `ip_port_mappings` value.
pub(crate) fn parse_mapping(value: &str) -> Option<(&str, IpAddr)> {
    let (port, source) = value.split_once(':')?;
    Some((port, parse_address(source)?))
}

pub(crate) fn child_key(prefix: &str, object: &CommonFields) -> String {
    format!("{prefix}{}{}", object.id, if object.admin_state_up { "" } else { DISABLED_SUFFIX })
}

pub(crate) fn list_at<'a>(ids: &'a StringMap, key: &str) -> impl Iterator<Item = &'a str> + use<'a> {
    ids.get(key).into_iter().flat_map(|value| value.split(',')).filter(|entry| !entry.is_empty())
}

pub(crate) fn pool_members<'a>(
    ids: &'a StringMap,
    pool_key: &str,
) -> impl Iterator<Item = MemberEntry<'a>> + use<'a> {
    list_at(ids, pool_key).filter_map(|entry| {
        let mut parts = entry.split('_').skip(1);
        let id = parts.next()?;
        let (address, port) = parts.next()?.rsplit_once(':')?;
        Some(MemberEntry { id, address, port, subnet: parts.next().unwrap_or_default() })
    })
}

/// Returns the keys that a pool has when it is enabled and when it is disabled.
pub(crate) fn pool_keys(pool: Uuid) -> [String; 2] {
    ["", DISABLED_SUFFIX].map(|suffix| format!("{POOL_PREFIX}{pool}{suffix}"))
}

/// Returns each VIP with its port, the primary one first.
pub(crate) fn vips_and_ports(ids: &StringMap) -> impl Iterator<Item = (IpAddr, Uuid)> {
    let keys = [(key::VIP, key::VIP_PORT), (key::ADDITIONAL_VIPS, key::ADDITIONAL_VIP_PORTS)];
    let pairs = keys.into_iter().flat_map(|(vips, ports)| list_at(ids, vips).zip(list_at(ids, ports)));
    pairs.filter_map(|(vip, port)| parse_address(vip).zip(parse_id(port)))
}

/// Returns the addresses that clients use: the VIPs and their floating IPs.
pub(crate) fn frontend_addresses(ids: &StringMap) -> Vec<IpAddr> {
    let addresses =
        |keys: [_; 2]| keys.into_iter().flat_map(|key| list_at(ids, key)).filter_map(parse_address);
    let floating = addresses([key::VIP_FIP, key::ADDITIONAL_VIP_FIPS]).filter(IpAddr::is_ipv4);
    addresses([key::VIP, key::ADDITIONAL_VIPS]).chain(floating).collect()
}

pub(crate) fn all_members(ids: &StringMap) -> impl Iterator<Item = MemberEntry<'_>> {
    ids.keys().filter(|key| key.starts_with(POOL_PREFIX)).flat_map(|key| pool_members(ids, key))
}

pub(crate) fn json_at(ids: &StringMap, key: &str) -> Option<Value> {
    serde_json::from_str(ids.get(key)?).ok()
}

/// Sorts `items` into the order that their names have in `before`. New ones keep their order, at the end.
pub(crate) fn keep_order<'a, T>(
    items: &mut [T],
    before: impl Iterator<Item = &'a str>,
    name: impl Fn(&T) -> String,
) {
    let places: BTreeMap<_, _> = before.zip(0..).collect();
    items.sort_by_cached_key(|item| places.get(name(item).as_str()).copied().unwrap_or(usize::MAX));
}

/// Builds `external_ids` on top of the old ones: a value that means the same keeps its text, and keys
/// of other software stay.
pub(crate) struct IdsWriter<'a> {
    pub old: &'a StringMap,
    pub new: StringMap,
}

impl<'a> IdsWriter<'a> {
    pub fn new(old: &'a StringMap) -> Self {
        let mut new = old.clone();
        new.retain(|key, _| {
            let per_child = [LISTENER_PREFIX, POOL_PREFIX, OVERRIDDEN_PREFIX, SETTINGS_PREFIX];
            !per_child.iter().any(|prefix| key.starts_with(prefix))
        });
        Self { old, new }
    }

    pub fn text(&mut self, key: &str, value: impl ToString) {
        self.new.insert(key.to_owned(), value.to_string());
    }

    /// Writes a comma-separated list in the order given. An empty list removes the key.
    pub fn list(&mut self, key: &str, entries: impl IntoIterator<Item = impl ToString>) {
        let entries: Vec<_> = entries.into_iter().map(|entry| entry.to_string()).collect();
        if !entries.is_empty() {
            self.text(key, entries.join(","));
        } else if list_at(self.old, key).next().is_some() {
            self.new.remove(key);
        }
    }

    /// Writes a comma-separated list whose order has no meaning, and so keeps the old order.
    pub fn set(&mut self, key: &str, entries: impl IntoIterator<Item = impl ToString>) {
        let mut entries: Vec<_> = entries.into_iter().map(|entry| entry.to_string()).collect();
        keep_order(&mut entries, list_at(self.old, key), String::clone);
        self.list(key, entries);
    }

    /// Writes a JSON object or array. An empty one removes the key.
    pub fn json(&mut self, key: &str, value: Value) {
        if json_at(self.old, key).as_ref() == Some(&value) {
            return;
        }
        let text = match &value {
            Value::Object(map) if !map.is_empty() => {
                format!("{{{}}}", map.iter().map(|(k, v)| format!("{}: {v}", Value::from(&**k))).join(", "))
            }
            Value::Array(list) if !list.is_empty() => format!("[{}]", list.iter().join(", ")),
            _ => return drop(self.new.remove(key)),
        };
        self.text(key, text);
    }
}
