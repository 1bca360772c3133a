//! Finds the addresses that concern a chassis, and decides which of them are announced.

pub(crate) mod conflict;
pub(crate) mod exposure;
pub(crate) mod gateway;
pub(crate) mod nb;
pub(crate) mod protected;
pub(crate) mod reason;
pub(crate) mod sb;
