//! Enough of an OVSDB server to run the transactions that load balancers need.

use std::collections::{BTreeMap, BTreeSet};

use reconcilers::db::{Datum, Op, Uuid};
use serde_json::{Value, json};

use super::{World, id};

pub fn set(value: &Value) -> Vec<Value> {
    match value {
        Value::Null => Vec::new(),
        _ if value[0] == "set" || value[0] == "map" => value[1].as_array().unwrap().clone(),
        one => vec![one.clone()],
    }
}

pub fn uuids(value: &Value) -> Vec<Uuid> {
    set(value).iter().map(|reference| id(&reference[1])).collect()
}

pub fn pairs(value: &Value) -> BTreeMap<String, String> {
    set(value).into_iter().map(|pair| serde_json::from_value(pair).unwrap()).collect()
}

fn same(a: &Value, b: &Value) -> bool {
    let datum = |value: &Value| if value.is_null() { Datum::Empty } else { Datum::from_json(value).unwrap() };
    datum(a) == datum(b)
}

impl World {
    fn select(&self, op: &Value) -> Vec<Uuid> {
        let holds = |uuid: Uuid, row: &Value, clause: &Value| match clause[0].as_str().unwrap() {
            "_uuid" => clause[2] == json!(["uuid", uuid]),
            column if clause[1] == "includes" => {
                set(&clause[2]).iter().all(|x| set(&row[column]).contains(x))
            }
            column => same(&row[column], &clause[2]),
        };
        let clauses = op["where"].as_array().cloned().unwrap_or_default();
        let rows = self.rows(op["table"].as_str().unwrap());
        rows.filter(|(uuid, row)| clauses.iter().all(|c| holds(*uuid, row, c)))
            .map(|(uuid, _)| uuid)
            .collect()
    }

    /// Runs a transaction, and returns false if one of its guards fails. The guards all come before the first
    /// write.
    pub fn transact(&mut self, ops: &[Op]) -> bool {
        let empty = |_: &str, column: &str| match column {
            "vip" => json!(""),
            "vips" | "options" | "external_ids" | "ip_port_mappings" => json!(["map", []]),
            _ => json!(["set", []]),
        };
        let ops: Vec<_> = ops.iter().map(|op| op.to_json(&empty)).collect();
        let mut text = json!(ops).to_string();
        for name in ops.iter().filter_map(|op| op["uuid-name"].as_str()) {
            let uuid = self.fresh_id();
            text = text.replace(&json!(["named-uuid", name]).to_string(), &json!(["uuid", uuid]).to_string());
            text = text.replace(&format!(r#""uuid-name":"{name}""#), &format!(r#""uuid":"{uuid}""#));
        }
        for op in serde_json::from_str::<Vec<Value>>(&text).unwrap() {
            let found = self.select(&op);
            match op["op"].as_str().unwrap() {
                "wait" => {
                    let expected = op["rows"].as_array().unwrap();
                    let agrees = |(uuid, row): (&Uuid, &Value)| {
                        row.as_object()
                            .unwrap()
                            .iter()
                            .all(|(column, v)| same(&self.get(*uuid).unwrap()[column], v))
                    };
                    if found.len() != expected.len() || !found.iter().zip(expected).all(agrees) {
                        return false;
                    }
                }
                "insert" => {
                    drop(self.table(op["table"].as_str().unwrap()).insert(id(&op["uuid"]), op["row"].clone()))
                }
                "delete" => self.remove(found[0]),
                "update" => {
                    self.at(found[0]).as_object_mut().unwrap().extend(op["row"].as_object().unwrap().clone())
                }
                _ if found.is_empty() => {}
                _ => {
                    let mutation = &op["mutations"][0];
                    self.link(
                        found[0],
                        mutation[0].as_str().unwrap(),
                        id(&mutation[2][1]),
                        mutation[1] == "insert",
                    );
                }
            }
        }
        self.collect_garbage();
        true
    }

    /// Adds a reference to a set, or takes it out.
    pub fn link(&mut self, row: Uuid, column: &str, to: Uuid, present: bool) {
        let column = &mut self.at(row)[column];
        let references: BTreeSet<_> =
            uuids(column).into_iter().filter(|other| *other != to).chain(present.then_some(to)).collect();
        *column = json!(["set", references.iter().map(|uuid| json!(["uuid", uuid])).collect::<Vec<_>>()]);
    }

    pub fn datapaths(&self) -> impl Iterator<Item = (Uuid, &Value)> {
        self.rows("Logical_Switch").chain(self.rows("Logical_Router"))
    }

    pub fn collect_garbage(&mut self) {
        let checks: Vec<_> =
            self.rows("Load_Balancer").flat_map(|(_, row)| uuids(&row["health_check"])).collect();
        self.table("Load_Balancer_Health_Check").retain(|uuid, _| checks.contains(uuid));
        let acls: Vec<_> = self.rows("Port_Group").flat_map(|(_, group)| uuids(&group["acls"])).collect();
        self.tables.get_mut("ACL").into_iter().for_each(|table| table.retain(|uuid, _| acls.contains(uuid)));
        let attached = self
            .datapaths()
            .flat_map(|(at, row)| uuids(&row["load_balancer"]).into_iter().map(move |lb| (at, lb)));
        for (at, row) in attached.filter(|(_, row)| self.get(*row).is_none()).collect::<Vec<_>>() {
            self.link(at, "load_balancer", row, false);
        }
    }
}
