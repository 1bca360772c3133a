//! Reads from OVN who has which address, and how packets reach it. Each driver has a reader.

mod conditions;
mod gateway;
pub(crate) mod nb;
mod provider_subnets;
mod reader;
pub(crate) mod routed_subnets;
pub(crate) mod routers;
pub(crate) mod sb;
mod survey;

pub(crate) use conditions::conditions;
pub(crate) use gateway::without_link_local;
pub(crate) use provider_subnets::provider_subnets;
pub(crate) use reader::Reader;
pub(crate) use survey::{Lead, PortLocation, survey};
