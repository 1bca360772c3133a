//! The part of the configuration that decides what is desired.

use std::net::{IpAddr, Ipv4Addr};
use std::time::Duration;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use crate::net::{Asn, IfName};
use crate::rules::Rules;

/// The option `driver`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Driver {
    #[default]
    #[serde(rename = "ovn_bgp_driver")]
    Southbound,
    #[serde(rename = "nb_ovn_bgp_driver")]
    Northbound,
    #[serde(rename = "ovn_evpn_driver")]
    Evpn,
    #[serde(rename = "ovn_stretched_l2_bgp_driver")]
    StretchedL2,
}

/// The option `exposing_method`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ExposingMethod {
    #[default]
    Underlay,
    Vrf,
    Ovn,
    L2vni,
    Dynamic,
}

/// Which tenant subnets may be announced.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum TenantNetworks {
    #[default]
    None,
    GlobalIpv6,
    All,
}

/// Says whether a tenant subnet is announced address by address, or as one prefix.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum TenantAdvertisement {
    #[default]
    Host,
    Subnet,
}

/// What a policy rule sends to a provider bridge's table: one address, or all that the table has a route for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Steering {
    #[default]
    Address,
    Table,
}

/// The object that makes FRR announce an address: the address itself on `bgp_nic`, or a host route through that device.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum AnnounceWith {
    #[default]
    Address,
    Route,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Tenants {
    pub expose: TenantNetworks,
    pub advertisement: TenantAdvertisement,
    pub require_snat_disabled: bool,
    /// Only the subnets of these address scopes are exposed. If it is empty, any subnet may be.
    pub address_scopes: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EvpnSettings {
    pub local_ip: Option<IpAddr>,
    pub nic: Option<IfName>,
    pub udp_port: u16,
    pub delete_vrf_on_disconnect: bool,
    /// With `dynamic`, a network without annotations is served as by `underlay`.
    pub expose_unannotated: bool,
}

/// The node-local OVN of `exposing_method = ovn`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LocalOvnSettings {
    pub external_nics: Vec<IfName>,
    pub peer_ips: Vec<IpAddr>,
    /// `provider_networks_pool_prefixes` as it is written, host bits included.
    pub pool: Vec<IpNet>,
    pub chassis_id: String,
    pub bfd: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Settings {
    pub driver: Driver,
    pub method: ExposingMethod,
    pub asn: Asn,
    pub router_id: Option<Ipv4Addr>,
    pub nic: IfName,
    pub vrf: IfName,
    pub vrf_table: u32,
    pub steering: Steering,
    pub announce_with: AnnounceWith,
    pub tenants: Tenants,
    pub rules: Rules,
    /// How long an announcement may go on that OVN does not call for.
    pub max_hold_age: Duration,
    /// Ranges that no tenant subnet may overlap. They have no host bits.
    pub protected_prefixes: Vec<IpNet>,
    /// The database servers that the configuration gives by address.
    pub ovn_servers: Vec<IpAddr>,
    pub evpn: EvpnSettings,
    pub local_ovn: LocalOvnSettings,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            driver: Driver::default(),
            method: ExposingMethod::default(),
            asn: Asn(64999),
            router_id: None,
            nic: const { IfName::literal("bgp-nic") },
            vrf: const { IfName::literal("bgp-vrf") },
            vrf_table: 10,
            steering: Steering::default(),
            announce_with: AnnounceWith::default(),
            tenants: Tenants::default(),
            rules: Rules::default(),
            max_hold_age: Duration::from_secs(600),
            protected_prefixes: Vec::new(),
            ovn_servers: Vec::new(),
            evpn: EvpnSettings {
                local_ip: None,
                nic: None,
                udp_port: 4789,
                delete_vrf_on_disconnect: true,
                expose_unannotated: true,
            },
            local_ovn: LocalOvnSettings {
                external_nics: Vec::new(),
                peer_ips: Vec::new(),
                pool: vec![IpNet::new_assert(IpAddr::V4(Ipv4Addr::new(192, 168, 0, 0)), 16)],
                chassis_id: "bgp".to_owned(),
                bfd: true,
            },
        }
    }
}
