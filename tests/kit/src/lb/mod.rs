//! A cloud in memory: Octavia's and Neutron's objects as their APIs give them, and OVN's rows in OVSDB
//! notation. It has the shape of the recordings in `fixtures/lb`.

mod build;
mod facts;
mod ovsdb;
mod probes;
mod topology;

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use reconcilers::db::{Dump, Replica, Row, Table, Uuid, View};
use reconcilers::lb::{self, ApiState, Backend, Inputs, LbObject, OctaviaState};
use reconcilers::openstack::{BalancerTree, Child, ObjectKind, Port, Subnet};
use reconcilers::plan::{Change, Plan};
use serde_json::{Value, from_value, json};

pub use build::{Edit, Service};
pub use ovsdb::{pairs, set, uuids};

pub const OCTAVIA: [&str; 5] = ["members", "healthmonitors", "pools", "listeners", "loadbalancers"];

#[derive(Clone, Debug, Default, PartialEq)]
pub struct World {
    pub tables: BTreeMap<String, BTreeMap<Uuid, Value>>,
    /// What the daemon remembers: refusals, and floating IPs that it had refreshed.
    pub memory: ApiState,
    /// Subnets on which Neutron makes no more ports.
    pub exhausted: Vec<Uuid>,
    /// Addresses for which OVN gets no result, as for a port that is not bound.
    pub silent: Vec<&'static str>,
    /// The seconds for which every load balancer has been unchanged.
    pub age: Option<u64>,
    /// What the schema of the northbound database lacks.
    pub missing: BTreeSet<String>,
    count: u64,
}

pub fn id(value: &Value) -> Uuid {
    from_value(value.clone()).unwrap()
}

/// Plans one load balancer, as a pass of the daemon does.
pub fn plan_one(inputs: &Inputs, balancer: Uuid) -> Plan<LbObject> {
    lb::Job::Balancer(balancer).plan(inputs).plan
}

impl World {
    pub fn fresh_id(&mut self) -> Uuid {
        self.count += 1;
        // Scattered, so that nothing can rely on ids being in the order of creation.
        Uuid::from_u64_pair(self.count.wrapping_mul(0x9e37_79b9_7f4a_7c15), self.count)
    }

    pub fn rows(&self, table: &str) -> impl Iterator<Item = (Uuid, &Value)> + use<'_> {
        self.tables.get(table).into_iter().flatten().map(|(id, row)| (*id, row))
    }

    pub fn table(&mut self, table: &str) -> &mut BTreeMap<Uuid, Value> {
        self.tables.entry(table.to_owned()).or_default()
    }

    pub fn find(&self, table: &str, field: &str, value: impl serde::Serialize) -> Option<Uuid> {
        self.rows(table).find(|(_, row)| row[field] == json!(value)).map(|(id, _)| id)
    }

    /// Ids are unique across tables.
    pub fn get(&self, id: Uuid) -> Option<&Value> {
        self.tables.values().find_map(|table| table.get(&id))
    }

    pub fn at(&mut self, id: Uuid) -> &mut Value {
        self.tables.values_mut().find_map(|table| table.get_mut(&id)).unwrap()
    }

    pub fn remove(&mut self, id: Uuid) {
        self.tables.values_mut().for_each(|table| drop(table.remove(&id)));
    }

    pub fn patch(&mut self, patch: &Value) {
        for (table, changes) in patch.as_object().into_iter().flatten() {
            for (id, row) in changes.as_object().unwrap() {
                self.table(table).insert(id.parse().unwrap(), row.clone());
            }
            self.table(table).retain(|_, row| !row.is_null());
        }
    }

    /// Returns the rows of one database. The laws parse nearly the same rows thousands of times, so each
    /// row's last parsing is remembered.
    pub fn dump<R: Replica>(&self) -> Dump {
        thread_local!(static PARSED: RefCell<BTreeMap<Uuid, (Value, Row)>> = RefCell::default());
        let parse = |table: &Table, (uuid, json): (Uuid, &Value)| {
            PARSED.with_borrow_mut(|parsed| {
                if parsed.get(&uuid).is_none_or(|(last, _)| last != json) {
                    parsed.insert(uuid, (json.clone(), Row::from_json(table, json).unwrap()));
                }
                (uuid, parsed[&uuid].1.clone())
            })
        };
        let rows = |table: &'static Table| {
            (table.name, self.rows(table.name).map(|row| parse(table, row)).collect())
        };
        Dump { tables: R::LAYOUT.tables.iter().map(rows).collect(), ..Dump::default() }
    }

    fn view<R: Replica>(&self) -> View<R> {
        self.dump::<R>().view()
    }

    /// Returns what an audit would find, after a second one has confirmed it.
    pub fn inputs(&self) -> Inputs {
        let mut inputs = Inputs {
            nb: View { missing: self.missing.clone(), ..self.view() },
            sb: self.view(),
            api: ApiState { listed: true, ..self.memory.clone() },
        };
        let (api, mut subnets) = (&mut inputs.api, BTreeSet::new());
        let ports: Vec<Port> =
            self.rows("ports").map(|(_, port)| from_value(port.clone()).unwrap()).collect();
        for port in &ports {
            port.made_for().into_iter().for_each(|lb| api.vip_ports.add(lb, [port.clone()]));
            port.monitored_subnet()
                .into_iter()
                .for_each(|on| api.monitor_ports.entry(on).or_default().push(port.clone()));
        }
        for (id, balancer) in self.rows("loadbalancers") {
            let find = |kind: ObjectKind, id| {
                Some(Child::parse(kind, id, self.tables.get(&format!("{kind}s"))?.get(&id)?))
            };
            let tree = match BalancerTree::assemble(from_value(balancer.clone()).unwrap(), find) {
                Ok(tree) => BalancerTree { age: self.age, ..tree },
                Err(why) => {
                    api.balancers.insert(id, OctaviaState::Unreadable(why));
                    continue;
                }
            };
            let given = ports
                .iter()
                .filter(|p| p.made_for() != Some(id) && tree.vip_ports().any(|v| p.id == Some(v)));
            api.vip_ports.add(id, given.cloned());
            subnets.extend(tree.subnets());
            api.balancers.insert(id, OctaviaState::Found(Arc::new(tree)));
        }
        for id in inputs.balancers() {
            if !inputs.api.balancers.contains_key(&id) {
                inputs.api.balancers.insert(id, OctaviaState::NotFound { confirmed: true });
            }
            subnets.extend(inputs.nb.rows.members_of(id).map(|(subnet, _)| subnet));
            if inputs.api.tree(id).is_none() && inputs.nb.rows.has_rows(id) {
                let is_named = |port: &&Port| inputs.nb.rows.vip_ports_of(id).any(|it| port.id == Some(it));
                let given = ports.iter().filter(is_named).filter(|port| port.made_for() != Some(id));
                inputs.api.vip_ports.add(id, given.cloned());
            }
        }
        // A member can be on any subnet of a router, without naming it.
        if self.rows("members").any(|(_, it)| it["subnet_id"].is_null() || !it["monitor_address"].is_null()) {
            subnets.extend(self.rows("subnets").map(|(id, _)| id));
        }
        for id in subnets {
            let subnet = self.get(id).map(|found| {
                let segment_ids = Vec::from_iter(self.find("segments", "network_id", &found["network_id"]));
                Subnet { segment_ids, ..from_value(found.clone()).unwrap() }
            });
            inputs.api.subnets.insert(id, subnet);
            inputs.api.monitor_ports.entry(id).or_default();
        }
        inputs
    }

    pub fn plan(&self) -> Plan<LbObject> {
        lb::plan_all(&self.inputs())
    }

    /// Carries out the first batch that any load balancer has, or only its first `limit` changes
    /// if it is not a transaction. Gives what it did.
    pub fn step(&mut self, limit: usize) -> Vec<Change<LbObject>> {
        self.answer_probes();
        let inputs = self.inputs();
        let each = inputs.balancers().into_iter().map(|id| (id, plan_one(&inputs, id)));
        for (balancer, plan) in each.chain(std::iter::once_with(|| (Uuid::nil(), lb::plan_all(&inputs)))) {
            // The reverse of the daemon's preference, so that only the plan keeps the order safe.
            for backend in Backend::ALL.into_iter().rev() {
                let mut batch = lb::batch(&plan, backend);
                if batch.is_empty() {
                    continue;
                } else if backend == Backend::Northbound {
                    assert!(self.transact(&lb::transaction(&inputs, balancer, &batch)), "a guard failed");
                } else {
                    batch.truncate(limit);
                    batch.iter().for_each(|change| self.carry_out(balancer, change));
                }
                return batch.into_iter().cloned().collect();
            }
        }
        Vec::new()
    }

    /// Runs until nothing more can be done, and gives all that was done.
    pub fn settle(&mut self) -> Vec<Change<LbObject>> {
        let mut done = Vec::new();
        for _ in 0..100 {
            match self.step(usize::MAX) {
                batch if batch.is_empty() => return done,
                batch => done.extend(batch),
            }
        }
        panic!("it never settles: {:#?}", self.plan().actions);
    }

    /// Returns the load balancers of which something is kept although Octavia does not know it.
    pub fn unknown(&self) -> BTreeSet<Uuid> {
        lb::unknown_to_octavia(&self.plan()).map(|it| it.balancer).collect()
    }

    /// Does what `apply --prune` does.
    pub fn prune(&mut self) {
        self.settle();
        let inputs = self.inputs();
        for lb::Pruning { balancer, northbound, neutron } in lb::prunings(&inputs) {
            let ops = lb::transaction(&inputs, balancer, &Vec::from_iter(&northbound));
            assert!(self.transact(&ops), "a guard failed");
            neutron.iter().for_each(|change| self.carry_out(balancer, change));
        }
        self.settle();
    }

    /// Does what `hand-back` does.
    pub fn hand_back(&mut self, may_open: bool) -> Vec<lb::HandBack> {
        let inputs = self.inputs();
        let all = lb::hand_back(&inputs, may_open);
        for lb::HandBack { id, changes, .. } in &all {
            assert!(
                self.transact(&lb::transaction(&inputs, *id, &Vec::from_iter(changes))),
                "a guard failed"
            );
        }
        all
    }

    fn carry_out(&mut self, balancer: Uuid, change: &Change<LbObject>) {
        match change.object() {
            LbObject::Port(port) => match port.id {
                Some(id) if change.is_removal() => self.delete_port(id),
                Some(id) => *self.at(id) = json!(port),
                None if self.exhausted.contains(&port.fixed_ips[0].subnet_id) => {
                    self.memory.refused.insert(port.fixed_ips[0].subnet_id, "no address is left".into());
                }
                None => drop(self.create_port(json!(port))),
            },
            LbObject::Refresh { floating_ip, .. } => {
                self.memory.refreshed.entry(balancer).or_default().insert(*floating_ip);
            }
            LbObject::Status(status) => {
                let record =
                    json!({"provisioning_status": status.provisioning, "operating_status": status.operating});
                self.report(status.id, &record);
            }
            other => panic!("{other} is not for Neutron or Octavia"),
        }
    }

    /// Takes a status report as Octavia's driver agent does, without a look at the present status.
    pub fn report(&mut self, id: Uuid, record: &Value) {
        if record["provisioning_status"] == "DELETED" {
            self.remove(id);
            for parent in OCTAVIA.map(|table| self.rows(table).map(|(id, _)| id).collect::<Vec<_>>()).concat()
            {
                for value in self.at(parent).as_object_mut().unwrap().values_mut() {
                    match value {
                        Value::Array(references) => references.retain(|child| child["id"] != json!(id)),
                        _ if *value == json!(id) => *value = Value::Null,
                        _ => {}
                    }
                }
            }
            return;
        }
        for field in ["provisioning_status", "operating_status"].into_iter().filter(|f| !record[f].is_null())
        {
            self.at(id)[field] = record[field].clone();
        }
    }

    /// Returns an object's two statuses, such as "ACTIVE ONLINE", or "gone".
    pub fn status(&self, id: Uuid) -> String {
        let words = |object: &Value| {
            ["provisioning_status", "operating_status"].map(|f| object[f].as_str().unwrap()).join(" ")
        };
        self.get(id).map_or("gone".to_owned(), words)
    }
}
