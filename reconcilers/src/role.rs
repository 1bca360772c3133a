//! The kinds of address that a node announces.

use serde::{Deserialize, Serialize};

/// The kind of an address. An address of several kinds is described by the first of them.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    strum::Display,
    strum::VariantArray,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Role {
    Vm,
    VirtualPort,
    Gateway,
    DistributedFloatingIp,
    CentralisedFloatingIp,
    BalancerFloatingIp,
    PortForwarding,
    ProviderVip,
    TenantSubnet,
    TenantHost,
    TenantVip,
    /// The subnet of a gateway port, which `ovn_stretched_l2_bgp_driver` announces for its next hops.
    ProviderSubnet,
}

impl Role {
    /// Tells whether the address is on a tenant network, behind a router.
    pub(crate) fn is_tenants(self) -> bool {
        matches!(self, Self::TenantSubnet | Self::TenantHost | Self::TenantVip)
    }
}
