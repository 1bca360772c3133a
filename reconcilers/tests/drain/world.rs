//! A small cloud in memory, with the part of ovsdb-server, ovn-controller and Neutron that a drain meets.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use reconcilers::db::{Atom, Datum, Dump, Mutation, Op, Row, RowRef, Uuid};
use reconcilers::drain::{Cloud, Decision, Direction, Request};

const LIVE: i64 = 7;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Health {
    Live,
    Silent,
    Unmapped,
    Unregistered,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Group {
    pub name: String,
    uuid: Uuid,
    pub is_legacy: bool,
    /// The position of the router's group, if this is the group of a network that is linked to one.
    pub leader: Option<usize>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct World {
    pub nb: Dump,
    pub chassis: BTreeMap<String, Health>,
    pub groups: Vec<Group>,
    rows: u128,
}

fn map(pairs: &[(&str, &str)]) -> Datum {
    Datum::map(pairs.iter().map(|(key, value)| (Atom::from(*key), Atom::from(*value))))
}

impl World {
    /// Makes a cloud of live chassis, from `gw-1` up, with no router.
    pub fn of(count: usize) -> Self {
        let chassis = (1..=count).map(|number| (format!("gw-{number}"), Health::Live)).collect();
        Self { nb: Dump::default(), chassis, groups: Vec::new(), rows: 0 }
    }

    /// Makes a cloud. In a tidy one, each group's priorities are distinct and above 0.
    pub fn random(rng: &mut Rng, is_tidy: bool) -> Self {
        let faults = [Health::Silent, Health::Unmapped, Health::Unregistered];
        let count = rng.usize(2..=5);
        let mut health = || if rng.u8(..4) == 0 { rng.choice(faults).unwrap() } else { Health::Live };
        let chassis = (1..=count).map(|number| (format!("gw-{number}"), health())).collect();
        let mut world = Self { nb: Dump::default(), chassis, groups: Vec::new(), rows: 0 };
        for _ in 0..rng.usize(1..=4) {
            let mut names: Vec<_> = world.chassis.keys().cloned().collect();
            rng.shuffle(&mut names);
            names.truncate(rng.usize(1..=count + 2));
            let mut priority = rng.choice([if is_tidy { 20 } else { 2 }, 32767]).unwrap();
            let members = names.into_iter().map(|name| {
                let member = (name, priority);
                priority = (priority - rng.i64(i64::from(is_tidy)..=3)).max(0);
                member
            });
            let members: Vec<_> = members.collect();
            let router = world.add_router(rng.u8(..3) == 0, &members);
            if rng.u8(..3) == 0 {
                world.link_network(router);
            }
        }
        world
    }

    fn insert(&mut self, table: &'static str, row: Row) -> Uuid {
        self.rows += 1;
        self.nb.tables.entry(table).or_default().insert(Uuid::from_u128(self.rows), row);
        Uuid::from_u128(self.rows)
    }

    fn row(&mut self, table: &str, uuid: Uuid) -> &mut Row {
        self.nb.tables.get_mut(table).unwrap().get_mut(&uuid).unwrap()
    }

    /// Returns a group's table, its column of members, and the members' table.
    fn tables(&self, group: usize) -> (&'static str, &'static str, &'static str) {
        match self.groups[group].is_legacy {
            true => ("Logical_Router_Port", "gateway_chassis", "Gateway_Chassis"),
            false => ("HA_Chassis_Group", "ha_chassis", "HA_Chassis"),
        }
    }

    fn add_group(&mut self, group: Group, members: &[(String, i64)]) -> usize {
        self.groups.push(group);
        let at = self.groups.len() - 1;
        members.iter().for_each(|(chassis, priority)| self.add_member(at, chassis, *priority));
        at
    }

    pub fn add_member(&mut self, group: usize, chassis: &str, priority: i64) {
        let ((table, column, members), uuid) = (self.tables(group), self.groups[group].uuid);
        let member =
            self.insert(members, Row::default().with("chassis_name", chassis).with("priority", priority));
        let row = self.row(table, uuid);
        row.set(column, Datum::refs(row.uuids(column).update(member)));
    }

    pub fn add_router(&mut self, is_legacy: bool, members: &[(String, i64)]) -> usize {
        let name = format!("r{}", self.groups.len());
        let named = Row::default().with("name", &*format!("neutron-{name}"));
        let mut port = Row::default().with("name", &*format!("lrp-{name}"));
        let group = (!is_legacy).then(|| {
            self.insert(
                "HA_Chassis_Group",
                named.clone().with("external_ids", map(&[("neutron:router_id", &name)])),
            )
        });
        group.iter().for_each(|group| port.set("ha_chassis_group", (*group).into()));
        let port = self.insert("Logical_Router_Port", port);
        self.insert("Logical_Router", named.with("ports", port));
        self.add_group(Group { name, uuid: group.unwrap_or(port), is_legacy, leader: None }, members)
    }

    /// Adds a network with an external port, and gives its group the router's present priorities.
    pub fn link_network(&mut self, router: usize) -> usize {
        let name = format!("n{}", self.groups.len());
        let keys = map(&[("neutron:router_id", &self.groups[router].name), ("neutron:network_id", &name)]);
        let row = Row::default().with("name", &*format!("neutron-{name}")).with("external_ids", keys);
        let uuid = self.insert("HA_Chassis_Group", row);
        let port =
            Row::default().with("name", &*name).with("type", "external").with("ha_chassis_group", uuid);
        self.insert("Logical_Switch_Port", port);
        self.add_group(Group { name, uuid, is_legacy: false, leader: Some(router) }, &self.members(router))
    }

    /// Lists a group's members with their priorities, in OVN's order of preference.
    pub fn members(&self, group: usize) -> Vec<(String, i64)> {
        let (table, column, members) = self.tables(group);
        let rows = self.nb.tables[table][&self.groups[group].uuid].uuids(column);
        let member = |uuid| {
            let row = &self.nb.tables[members][&uuid];
            (row.text("chassis_name").unwrap().to_string(), row.integer("priority").unwrap())
        };
        let mut members: Vec<_> = rows.into_iter().map(member).collect();
        members.sort_by(|a, b| (b.1, &b.0).cmp(&(a.1, &a.0)));
        members
    }

    pub fn order(&self, group: usize) -> Vec<String> {
        self.members(group).into_iter().map(|(chassis, _)| chassis).collect()
    }

    pub fn orders(&self) -> Vec<Vec<String>> {
        (0..self.groups.len()).map(|group| self.order(group)).collect()
    }

    /// Returns the chassis that OVN's BFD leads to, whether or not it can carry the packets.
    pub fn active(&self, group: usize) -> Option<String> {
        self.order(group).into_iter().find(|name| self.chassis[name] != Health::Unregistered)
    }

    /// Lists the keys of ours that any row has.
    pub fn recorded(&self) -> BTreeSet<String> {
        let rows = self.nb.tables.values().flat_map(|rows| rows.values());
        let keys = rows.flat_map(|row| row.entries("external_ids")).map(|(key, _)| key.to_string());
        keys.filter(|key| key.starts_with("ovn-reconciler:")).collect()
    }

    /// Does what Neutron does when a chassis's row goes and comes back. It ends up last, at priority 0.
    pub fn reboot(&mut self, chassis: &str) {
        self.remove(chassis).into_iter().for_each(|group| self.add_member(group, chassis, 0));
    }

    /// Takes a chassis out of its groups, and returns those.
    pub fn remove(&mut self, chassis: &str) -> Vec<usize> {
        let mut groups = Vec::new();
        for group in 0..self.groups.len() {
            let mut order = self.order(group);
            let Some(at) = order.iter().position(|name| name == chassis) else { continue };
            order.remove(at);
            let ((table, column, members), uuid) = (self.tables(group), self.groups[group].uuid);
            for member in self.row(table, uuid).uuids(column) {
                let name = self.row(members, member).text("chassis_name").unwrap().to_string();
                match order.iter().rev().position(|other| *other == name) {
                    Some(from_last) => {
                        self.row(members, member).set("priority", (from_last as i64 + 2).into())
                    }
                    None => {
                        self.nb.tables.get_mut(members).unwrap().remove(&member);
                        let row = self.row(table, uuid);
                        row.set(column, Datum::refs(row.uuids(column).without(&member)));
                    }
                }
            }
            groups.push(group);
        }
        groups
    }

    fn southbound(&self) -> Dump {
        let mut sb = Self { nb: Dump::default(), ..self.clone() };
        let mut uuids = BTreeMap::new();
        for (name, health) in self.chassis.iter().filter(|(_, health)| **health != Health::Unregistered) {
            let mappings = if *health == Health::Unmapped { "other:br-ex" } else { "physnet1:br-ex" };
            let named = Row::default().with("name", &**name);
            let row = named.clone().with("other_config", map(&[("ovn-bridge-mappings", mappings)]));
            uuids.insert(name.clone(), sb.insert("Chassis", row));
            sb.insert("Chassis_Private", named.with("nb_cfg", LIVE - i64::from(*health == Health::Silent)));
        }
        let port = |name: &str, kind: &str| Row::default().with("logical_port", name).with("type", kind);
        let public = Uuid::max();
        let localnet = port("provnet", "localnet").with("options", map(&[("network_name", "physnet1")]));
        sb.insert("Port_Binding", localnet.with("datapath", public));
        for (at, Group { name, leader, .. }) in self.groups.iter().enumerate() {
            let claimer = self.active(at).map_or(Datum::Empty, |active| uuids[&active].into());
            if leader.is_some() {
                sb.insert("Port_Binding", port(name, "external").with("chassis", claimer));
                continue;
            }
            sb.insert("Port_Binding", port(name, "patch").with("datapath", public));
            sb.insert(
                "Port_Binding",
                port(&format!("lrp-{name}"), "patch").with("options", map(&[("peer", name)])),
            );
            sb.insert(
                "Port_Binding",
                port(&format!("cr-lrp-{name}"), "chassisredirect").with("chassis", claimer),
            );
        }
        sb.nb
    }

    pub fn plan(&self, direction: Direction, chassis: &str) -> (Decision, Vec<Op>) {
        let cloud = Cloud::new(self.nb.view().rows, self.southbound().view().rows);
        let request = Request { direction, chassis: chassis.into(), live_since: LIVE, plugged: [].into() };
        let decision = cloud.decide(&request);
        let ops = cloud.transaction(&decision.plan);
        (decision, ops)
    }

    /// Runs a transaction, and returns false if one of its guards fails.
    pub fn commit(&mut self, ops: &[Op]) -> bool {
        let mut next = self.clone();
        for op in ops {
            match op {
                Op::WaitUnchanged(table, uuid, columns) => {
                    let row = next.nb.tables[table].get(uuid);
                    if !row.is_some_and(|row| columns.iter().all(|(column, value)| row.get(column) == value))
                    {
                        return false;
                    }
                }
                Op::Update(table, RowRef::Uuid(uuid), columns) => {
                    columns
                        .iter()
                        .for_each(|(column, value)| next.row(table, *uuid).set(column, value.clone()));
                }
                Op::Mutate(table, RowRef::Uuid(uuid), mutations) => {
                    let [Mutation::Delete(column, keys), Mutation::Insert(_, pairs)] = &mutations[..] else {
                        panic!("{op:?}")
                    };
                    let row = next.row(table, *uuid);
                    let kept = row.get(column).pairs().iter().filter(|(key, _)| !keys.atoms().contains(key));
                    row.set(column, Datum::map(kept.chain(pairs.pairs()).cloned()));
                }
                _ => panic!("{op:?}"),
            }
        }
        *self = next;
        true
    }

    pub fn run(&mut self, direction: Direction, chassis: &str) -> Decision {
        let (decision, ops) = self.plan(direction, chassis);
        assert!(self.commit(&ops));
        decision
    }

    /// Lists the live chassis in random order.
    pub fn live(&self, rng: &mut Rng) -> Vec<String> {
        let live = self.chassis.iter().filter(|(_, health)| **health == Health::Live);
        let mut names: Vec<_> = live.map(|(name, _)| name.clone()).collect();
        rng.shuffle(&mut names);
        names
    }
}
