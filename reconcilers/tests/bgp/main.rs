//! The BGP reconciler, from rows to plans, against a modelled cloud and a simulated host.

#![allow(clippy::unwrap_used, clippy::panic)]

mod addresses;
mod annotation_slips;
mod bridged;
mod cache;
mod cleanup;
mod cleanup_laws;
mod conditions;
mod delivery_laws;
mod doubt;
mod holding;
mod host_routes;
mod laws;
mod local_ovn;
mod ordering;
mod overview;
mod ownership;
mod repeats;
mod returning_vni;
mod routed;
mod router_vrfs;
mod rule_laws;
mod rules;
mod situations;
mod steering;
mod stretched;
mod surroundings;
mod takeover;
mod tenant_ranges;
mod tenants;
mod topology_laws;
mod tunnel_repair;
mod vni_ordering;
mod vni_ownership;
mod wiring;
