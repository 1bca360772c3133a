//! Subnets and ports, as Neutron's API shows them.

use std::net::IpAddr;
use std::time::Duration;

use ipnet::IpNet;
use serde::{Deserialize, Deserializer, Serialize};
use uuid::Uuid;

/// No request to Octavia runs for this long.
const MAX_REQUEST_TIME: Duration = Duration::from_secs(3600);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Subnet {
    pub network_id: Uuid,
    pub cidr: IpNet,
    /// The segments of its network. They are read only if OVN seems to lack that network.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub segment_ids: Vec<Uuid>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Port {
    /// This is `None` until Neutron has made the port.
    pub id: Option<Uuid>,
    #[serde(deserialize_with = "null_as_empty")]
    pub name: String,
    pub network_id: Uuid,
    #[serde(deserialize_with = "null_as_empty")]
    pub project_id: String,
    pub device_owner: String,
    pub device_id: String,
    pub fixed_ips: Vec<FixedIp>,
    #[serde(default, deserialize_with = "null_as_empty", skip_serializing_if = "String::is_empty")]
    pub description: String,
    /// True if the port is so new that the request which made it may still be running.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub recent: bool,
}

impl Port {
    /// Notes the time since the port was made. That is `None` if Neutron does not say or its clock is ahead.
    pub fn aged(self, age: Option<Duration>) -> Self {
        Self { recent: age.is_none_or(|age| age < MAX_REQUEST_TIME), ..self }
    }

    pub(crate) fn address_on(&self, subnet: Uuid) -> Option<IpAddr> {
        self.fixed_ips.iter().find(|ip| ip.subnet_id == subnet)?.ip_address
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FixedIp {
    pub subnet_id: Uuid,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ip_address: Option<IpAddr>,
}

fn null_as_empty<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    Option::deserialize(deserializer).map(Option::unwrap_or_default)
}
