//! The OpenFlow and FRR backends against real daemons, each in a directory of its own and without root.
#![cfg(test)]

mod frr;
mod openflow;
mod probes;
mod route_maps;
mod router;
mod support;
