//! The settings that ovn-octavia-provider's keys have no room for. A main row notes them, so that a child which
//! Octavia forgets keeps its weight or its source ranges.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use uuid::Uuid;

use super::{IdsWriter, StringMap, json_at};

/// A child's id follows this in the key. ovn-octavia-provider would misread a key with `pool` or `listener` in it.
pub(crate) const SETTINGS_PREFIX: &str = "ovn-reconciler-settings-";

/// The settings of one listener, pool or member. One that has its usual value is `None`.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Settings {
    pub allowed_cidrs: Option<Vec<String>>,
    /// A pool has this only if it differs from what the main row's `selection_fields` say.
    pub by_source: Option<bool>,
    pub weight: Option<i64>,
    pub backup: Option<bool>,
    pub monitor_address: Option<IpAddr>,
    pub monitor_port: Option<u16>,
}

impl Settings {
    pub fn read(ids: &StringMap, child: Uuid) -> Self {
        let noted = json_at(ids, &format!("{SETTINGS_PREFIX}{child}"));
        noted.and_then(|value| serde_json::from_value(value).ok()).unwrap_or_default()
    }

    pub fn write(&self, ids: &mut IdsWriter, child: Uuid) {
        let Value::Object(mut fields) = json!(self) else { return };
        fields.retain(|_, value| !value.is_null());
        if !fields.is_empty() {
            ids.text(&format!("{SETTINGS_PREFIX}{child}"), Value::Object(fields));
        }
    }
}
