//! Spells one load balancer's northbound changes as the operations of one OVSDB transaction.

use serde_json::{Value, json};
use uuid::Uuid;

use super::stored::Stored;
use super::{Check, DatapathKind, Inputs, LbObject, Map, Protocol, Row, Slot, layout};
use crate::plan::Change;

const ROWS: &str = "Load_Balancer";
const CHECKS: &str = "Load_Balancer_Health_Check";

/// The transaction fails as a whole if the rows that the plan was made from have changed since.
pub fn transaction(inputs: &Inputs, balancer: Uuid, changes: &[&Change<LbObject>]) -> Vec<Value> {
    let mut guards: Vec<_> = inputs.nb.rows.rows_of(balancer).map(unchanged).collect();
    let mut writes = Vec::new();
    for (at, change) in changes.iter().enumerate() {
        let verb = if change.is_removal() { "delete" } else { "insert" };
        match (change, change.object()) {
            (Change::Add(_), LbObject::Row(row)) => {
                guards.push(absent(row));
                writes.push(json!({"op": "insert", "table": ROWS, "uuid-name": name(row.protocol), "row": columns(row)}));
            }
            (Change::Update { .. }, LbObject::Row(row)) => {
                writes.push(
                    json!({"op": "update", "table": ROWS, "where": is(slot(row.slot)), "row": columns(row)}),
                );
            }
            (Change::Remove(_), LbObject::Row(row)) => {
                writes.push(json!({"op": "delete", "table": ROWS, "where": is(slot(row.slot))}));
            }
            (Change::Update { from: LbObject::Check(old), .. }, LbObject::Check(new)) => {
                let merged = |old: &Map, new: &Map| old.clone().into_iter().chain(new.clone()).collect();
                let (options, external_ids) =
                    (merged(&old.options, &new.options), merged(&old.external_ids, &new.external_ids));
                let row = check_columns(&Check { options, external_ids, ..new.clone() });
                writes.push(json!({"op": "update", "table": CHECKS, "where": is(json!(["uuid", old.uuid])), "row": row}));
            }
            // A check that no row refers to is collected by the server.
            (_, LbObject::Check(check)) => {
                let name = format!("check{at}");
                let reference =
                    check.uuid.map_or_else(|| json!(["named-uuid", name]), |uuid| json!(["uuid", uuid]));
                if check.uuid.is_none() {
                    writes.push(json!({"op": "insert", "table": CHECKS, "uuid-name": name, "row": check_columns(check)}));
                }
                writes.push(mutate(ROWS, slot(check.slot), "health_check", verb, reference));
            }
            (_, LbObject::Attachment(attachment)) => {
                let table = match attachment.to {
                    DatapathKind::Router => "Logical_Router",
                    DatapathKind::Switch => "Logical_Switch",
                };
                writes.push(mutate(
                    table,
                    json!(["uuid", attachment.datapath]),
                    "load_balancer",
                    verb,
                    slot(attachment.slot),
                ));
            }
            (_, LbObject::Nat(nat)) => {
                let row = json!({"external_mac": ["set", []], "logical_port": ["set", []]});
                writes.push(json!({"op": "update", "table": "NAT", "where": is(json!(["uuid", nat.uuid])), "row": row}));
            }
            (
                _,
                LbObject::Input { .. }
                | LbObject::Port(_)
                | LbObject::Refresh { .. }
                | LbObject::Status(_)
                | LbObject::Unknown { .. },
            ) => {}
        }
    }
    // Neutron distributes the members' floating IPs again when it takes the VIP's away.
    if changes.iter().any(|change| matches!(change.object(), LbObject::Nat(_))) {
        let tree = inputs.cloud.tree(balancer);
        guards.extend(tree.into_iter().flat_map(|tree| inputs.nb.rows.vip_floating_ips(tree)).map(|fip| {
            wait(
                "NAT",
                is(json!(["uuid", fip.uuid])),
                &["external_ip"],
                json!([{"external_ip": fip.address}]),
            )
        }));
    }
    guards.extend(writes);
    guards
}

fn wait(table: &str, conditions: Value, columns: &[&str], rows: Value) -> Value {
    json!({"op": "wait", "table": table, "timeout": 0, "where": conditions, "columns": columns, "until": "==", "rows": rows})
}

fn unchanged(Stored { uuid, row, checks }: &Stored) -> Value {
    let checks: Vec<_> = checks.iter().map(|check| json!(["uuid", check])).collect();
    let expected = json!([{
        "name": row.balancer,
        "external_ids": map(&row.external_ids),
        "options": map(&row.options),
        "health_check": ["set", checks],
    }]);
    wait(ROWS, is(json!(["uuid", uuid])), &["name", "external_ids", "options", "health_check"], expected)
}

/// Names are not unique, so only this keeps a repeated insertion from making a second row.
fn absent(row: &Row) -> Value {
    let vip = json!(["map", [[layout::VIP, row.external_ids.get(layout::VIP)]]]);
    let conditions = json!([
        ["name", "==", row.balancer],
        ["protocol", "==", protocol(row)],
        ["external_ids", "includes", vip]
    ]);
    wait(ROWS, conditions, &["name"], json!([]))
}

fn mutate(table: &str, row: Value, column: &str, verb: &str, member: Value) -> Value {
    json!({"op": "mutate", "table": table, "where": is(row), "mutations": [[column, verb, member]]})
}

fn is(row: Value) -> Value {
    json!([["_uuid", "==", row]])
}

fn name(protocol: Option<Protocol>) -> String {
    format!("row_{}", protocol.map(Protocol::column).unwrap_or_default())
}

fn slot(slot: Slot) -> Value {
    match slot {
        Slot::Existing(uuid) => json!(["uuid", uuid]),
        Slot::New(protocol) => json!(["named-uuid", name(protocol)]),
    }
}

fn map(map: &Map) -> Value {
    json!(["map", Vec::from_iter(map)])
}

fn protocol(row: &Row) -> Value {
    json!(["set", Vec::from_iter(row.protocol.map(Protocol::column))])
}

fn columns(row: &Row) -> Value {
    json!({
        "name": row.balancer,
        "protocol": protocol(row),
        "vips": map(&row.vips),
        "selection_fields": ["set", row.selection_fields],
        "options": map(&row.options),
        "external_ids": map(&row.external_ids),
        "ip_port_mappings": map(&row.ip_port_mappings),
    })
}

fn check_columns(check: &Check) -> Value {
    json!({"vip": check.vip, "options": map(&check.options), "external_ids": map(&check.external_ids)})
}
