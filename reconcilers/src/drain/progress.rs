//! How far OVN has followed the priorities.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::Arc;

use serde::Serialize;

use super::cloud::{Cloud, Group, Port};
use super::decide::{Decision, Direction, Request};
use super::obstacle::Obstacle;
use super::ranking::Ranking;
use crate::neutron::ROUTER_PORT_PREFIX;
use crate::plan::Subject;

/// A port that has changed its chassis.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Move {
    pub subject: Subject,
    pub port: Arc<str>,
    pub to: Arc<str>,
}

/// A gateway port that is to leave the chassis, or to be on it.
#[derive(Clone, Debug, PartialEq)]
pub struct Gateway {
    /// The id of its Neutron port.
    pub id: Arc<str>,
    pub addresses: Vec<IpAddr>,
    /// The chassis that the Northbound database says it is on.
    pub reported_at: Option<Arc<str>>,
}

impl Cloud {
    fn ports<'a>(&'a self, decision: &'a Decision) -> impl Iterator<Item = (&'a Group, &'a Port)> {
        let groups = decision.moving.iter().filter_map(|uuid| self.groups.get(uuid));
        groups
            .flat_map(|group| group.ports.iter().filter(|port| port.is_served).map(move |port| (group, port)))
    }

    /// Returns the ports that have arrived, and those that are awaited. `under_way` remembers the ports that were seen
    /// in the wrong place. One that nobody claims is awaited by a drain only if it is among them, since it may
    /// be broken for other reasons.
    pub fn follow(
        &self,
        request: &Request,
        decision: &Decision,
        under_way: &mut BTreeSet<Arc<str>>,
    ) -> (Vec<Move>, Vec<Obstacle>) {
        let (mut moved, mut awaited) = (Vec::new(), Vec::new());
        for (group, Port { name, claimed_by, .. }) in self.ports(decision) {
            let is_here = claimed_by.as_ref() == Some(&request.chassis);
            let is_misplaced = is_here == (request.direction == Direction::Drain);
            under_way.extend(is_misplaced.then(|| name.clone()));
            let (subject, port) = (group.subject.clone(), name.clone());
            match claimed_by.clone() {
                _ if !under_way.contains(name) => {}
                Some(to) if !is_misplaced => moved.push(Move { subject, port, to }),
                at => awaited.push(Obstacle::NotMoved { group: subject, port, at }),
            }
        }
        (moved, awaited)
    }

    /// Lists the gateways whose addresses the chassis is to withdraw, or to announce.
    pub fn gateways(&self, request: &Request, decision: &Decision) -> Vec<Gateway> {
        let ports = self.ports(decision);
        let own = ports.filter(|(group, port)| port.router.is_some() && group.ranking.has(&request.chassis));
        own.map(|(_, port)| Gateway {
            id: port.name.strip_prefix(ROUTER_PORT_PREFIX).unwrap_or(&port.name).into(),
            addresses: port.addresses.clone(),
            reported_at: port.reported_at.clone(),
        })
        .collect()
    }

    /// Lists the groups that record a drain of the chassis, as they are now.
    pub fn drained_groups(&self, chassis: &str) -> Vec<Ranking> {
        self.groups
            .values()
            .map(|group| &group.ranking)
            .filter(|it| it.is_drained(chassis))
            .cloned()
            .collect()
    }
}
