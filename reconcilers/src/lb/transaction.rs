//! Turns one load balancer's northbound changes into the operations of one OVSDB transaction.

use uuid::Uuid;

use super::desired::{LbObject, PortGroup};
use super::read::{BALANCER_KEY, BalancerRow, CheckRow, DatapathKind, GROUP_MARK, Inputs, OvnRow, RowId};
use crate::db::{Atom, Clause, Datum, Mutation, Op, RowRef, Test};
use crate::neutron::key;
use crate::openstack::Protocol;
use crate::plan::Change;

const ROWS: &str = "Load_Balancer";
const CHECKS: &str = "Load_Balancer_Health_Check";
const GROUPS: &str = "Port_Group";

/// Returns a transaction that fails as a whole if the rows in `inputs` have changed since they were read.
pub fn transaction(inputs: &Inputs, balancer: Uuid, changes: &[&Change<LbObject>]) -> Vec<Op> {
    let mut guards: Vec<_> = inputs.nb.rows.rows_of(balancer).map(require_unchanged).collect();
    let mut writes = Vec::new();
    for (at, change) in changes.iter().enumerate() {
        let link = if change.is_removal() { Mutation::Unlink } else { Mutation::Link };
        match (change, change.object()) {
            (Change::Add(_), LbObject::Row(row)) => {
                guards.push(require_absent(row));
                writes.push(Op::Insert(ROWS, row.row_id.into(), columns(row)));
            }
            (Change::Update { .. }, LbObject::Row(row)) => {
                writes.push(Op::update(ROWS, row.row_id, columns(row)))
            }
            (Change::Remove(_), LbObject::Row(row)) => writes.push(Op::delete(ROWS, row.row_id)),
            (Change::Update { from: LbObject::Check(old), .. }, LbObject::Check(new)) => {
                let mut merged = CheckRow { vip: new.row.vip.clone(), ..old.row.clone() };
                merged.options.extend(new.row.options.clone());
                merged.external_ids.extend(new.row.external_ids.clone());
                writes.extend(old.uuid.map(|uuid| Op::update(CHECKS, uuid, check_columns(&merged))));
            }
            // A check is never deleted: the server collects one that no row refers to.
            (_, LbObject::Check(check)) => {
                let reference = check.uuid.map_or_else(|| RowRef::Named(format!("check{at}")), RowRef::Uuid);
                if check.uuid.is_none() {
                    writes.push(Op::Insert(CHECKS, reference.clone(), check_columns(&check.row)));
                }
                writes.push(Op::mutate(ROWS, check.row_id, [link("health_check", reference)]));
            }
            (_, LbObject::Attachment(it)) => {
                let table = match it.to {
                    DatapathKind::Router => "Logical_Router",
                    DatapathKind::Switch => "Logical_Switch",
                };
                writes.push(Op::mutate(table, it.datapath, [link("load_balancer", it.row_id.into())]));
            }
            (Change::Remove(_), LbObject::PortGroup(group)) => {
                writes.extend(group.uuid.map(|uuid| Op::delete(GROUPS, uuid)));
            }
            (Change::Update { from: LbObject::PortGroup(old), .. }, LbObject::PortGroup(new)) => {
                let name = vec![("name", new.side.group_name(balancer).as_str().into())];
                guards.extend(old.uuid.map(|uuid| Op::WaitUnchanged(GROUPS, uuid, name)));
                writes.extend(write_group(new, old.uuid));
            }
            (_, LbObject::PortGroup(group)) => {
                guards.push(Op::wait_absent(GROUPS, "name", group.side.group_name(balancer).as_str()));
                writes.extend(write_group(group, None));
            }
            (_, LbObject::Nat(nat)) => {
                let cleared = [("external_mac", Datum::Empty), ("logical_port", Datum::Empty)];
                writes.push(Op::update("NAT", nat.uuid, cleared));
            }
            (_, LbObject::Port(_) | LbObject::Refresh { .. } | LbObject::Status(_)) => {}
            (_, LbObject::Prerequisite { .. } | LbObject::Unknown { .. }) => {}
        }
    }
    // Neutron distributes the members' floating IPs again when it takes the VIP's away.
    if changes.iter().any(|change| matches!(change.object(), LbObject::Nat(_))) {
        for fip in inputs.api.tree(balancer).into_iter().flat_map(|it| inputs.nb.rows.vip_floating_ips(it)) {
            let address = vec![("external_ip", Datum::from(&*fip.address))];
            guards.push(Op::WaitUnchanged("NAT", fip.uuid, address));
        }
    }
    guards.extend(writes);
    guards
}

/// Writes a port group with new ACLs. The server collects the old ones.
fn write_group(PortGroup { balancer, side, ports, acls, .. }: &PortGroup, uuid: Option<Uuid>) -> Vec<Op> {
    let mark = || ("external_ids", Datum::map([(GROUP_MARK.0.into(), GROUP_MARK.1.into())]));
    let ports = ("ports", Datum::refs(ports.iter().copied().collect()));
    let group = uuid.map_or_else(|| RowRef::Named(format!("group_{side}")), RowRef::Uuid);
    let name = ("name", side.group_name(*balancer).as_str().into());
    let mut ops = vec![match uuid {
        Some(uuid) => Op::update(GROUPS, uuid, [ports, ("acls", Datum::Empty)]),
        None => Op::Insert(GROUPS, group.clone(), vec![name, ports, mark()]),
    }];
    for (at, acl) in acls.iter().enumerate() {
        let reference = RowRef::Named(format!("acl_{side}{at}"));
        let texts = [("direction", &acl.direction), ("match", &acl.condition), ("action", &acl.action)];
        let mut columns = Vec::from(texts.map(|(column, text)| (column, Datum::from(&**text))));
        columns.extend([("priority", Datum::One(Atom::Integer(acl.priority))), mark()]);
        ops.push(Op::Insert("ACL", reference.clone(), columns));
        ops.push(Op::mutate(GROUPS, group.clone(), [Mutation::Link("acls", reference)]));
    }
    ops
}

fn require_unchanged(OvnRow { uuid, row, checks }: &OvnRow) -> Op {
    let expected = vec![
        ("name", name(row)),
        ("vips", map(&row.vips)),
        ("external_ids", map(&row.external_ids)),
        ("options", map(&row.options)),
        ("health_check", Datum::refs(checks.clone())),
    ];
    Op::WaitUnchanged(ROWS, *uuid, expected)
}

/// Keeps a repeated insertion from making a second row. The server would allow one, as names are not unique.
fn require_absent(row: &BalancerRow) -> Op {
    let mark = map(row.external_ids.get_key_value(if row.role.is_main() { key::VIP } else { BALANCER_KEY }));
    let is_ours = Clause { column: "external_ids", test: Test::Includes, value: mark };
    let clauses = [Clause::equals("name", name(row)), Clause::equals("protocol", protocol(row)), is_ours];
    Op::WaitAbsent(ROWS, clauses.into())
}

impl From<RowId> for RowRef {
    fn from(row_id: RowId) -> Self {
        match row_id {
            RowId::Existing(uuid) => Self::Uuid(uuid),
            RowId::New(of) => Self::Named(format!("row_{}", of.map(Protocol::column).unwrap_or_default())),
            RowId::NewHelper(role, of) => Self::Named(format!("row_{}_{role:?}", of.column())),
        }
    }
}

fn map<'a>(pairs: impl IntoIterator<Item = (&'a String, &'a String)>) -> Datum {
    Datum::map(pairs.into_iter().map(|(key, value)| (key.as_str().into(), value.as_str().into())))
}

fn name(row: &BalancerRow) -> Datum {
    format!("{}{}", row.balancer, row.role.suffix()).as_str().into()
}

fn protocol(row: &BalancerRow) -> Datum {
    Datum::set(row.protocol.map(|protocol| protocol.column().as_str().into()))
}

fn columns(row: &BalancerRow) -> Vec<(&'static str, Datum)> {
    vec![
        ("name", name(row)),
        ("protocol", protocol(row)),
        ("vips", map(&row.vips)),
        ("selection_fields", Datum::set(row.selection_fields.iter().map(|it| Atom::from(it.as_str())))),
        ("options", map(&row.options)),
        ("external_ids", map(&row.external_ids)),
        ("ip_port_mappings", map(&row.ip_port_mappings)),
    ]
}

fn check_columns(CheckRow { vip, options, external_ids }: &CheckRow) -> Vec<(&'static str, Datum)> {
    vec![("vip", vip.as_str().into()), ("options", map(options)), ("external_ids", map(external_ids))]
}
