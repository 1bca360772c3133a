//! Reads from OVN who has which address, and how packets reach it. Each driver has a reader.

mod conditions;
mod gateway;
pub(in crate::bgp) mod nb;
mod provider_subnets;
mod reader;
pub(in crate::bgp) mod routed_subnets;
pub(in crate::bgp) mod routers;
pub(in crate::bgp) mod sb;
mod survey;

pub(in crate::bgp) use conditions::conditions;
pub(in crate::bgp) use gateway::without_link_local;
pub(in crate::bgp) use provider_subnets::provider_subnets;
pub(in crate::bgp) use reader::{ChassisKey, Reader};
pub(in crate::bgp) use survey::{Lead, PortLocation, survey};
