//! Fuzzing of the texts in rows, such as `external_ids`, from their parsers to the plan.
//!
//! An input is the number of a cloud, then edits with 0xff between them. An edit is the number of a field in
//! two bytes, then its new text, which for a map is `KEY=VALUE`.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use ovn_reconciler::node::Pass;
use reconcilers::db::{Atom, Datum, Dump, Replica, Row, Uuid};
use reconcilers::snapshot::Ovn;

use super::{Parser, balancers, nodes};

pub const OF_NODES: Parser = Parser {
    name: "a node's rows",
    rounds: 150,
    seeds: || seeds(&NODES),
    accepts: |input| {
        node_pass(input).map(|(node, pass)| nodes::check(&pass, &node.settings, &EXPLAINED)).is_some()
    },
};
pub const OF_BALANCERS: Parser = Parser {
    name: "load balancers' rows",
    rounds: 150,
    seeds: || seeds(&BALANCERS),
    accepts: plan_balancers,
};

/// A gateway, a tenant's VM, a VIP and a floating IP.
const EXPLAINED: [&str; 4] = ["203.0.113.2", "192.0.2.132", "192.0.2.100", "203.0.113.104"];
/// Keys that the clouds lack: table, column and entry.
const ADDED: [(&str, &str, &str); 7] = [
    ("Logical_Switch", "external_ids", "neutron_bgpvpn:rd=192.0.2.1:7"),
    ("Logical_Switch", "external_ids", "neutron_bgpvpn:it=[\"1:2\", \"70000:3\"]"),
    ("Logical_Switch", "external_ids", "neutron_bgpvpn:et=1:2,3:4"),
    ("DHCP_Options", "options", "dns_server={2001:db8::53, 2001:db8::54}"),
    ("DHCP_Options", "options", "dhcpv6_stateless=true"),
    ("Load_Balancer", "external_ids", "neutron:additional_vips=192.0.2.101,2001:db8:3::9"),
    ("Load_Balancer", "external_ids", "neutron:additional_vip_fips=203.0.113.106"),
];

pub static NODES: LazyLock<Vec<Vec<Field>>> =
    LazyLock::new(|| nodes::all().iter().map(|node| fields(&[&node.ovn, &node.ovs])).collect());
static BALANCERS: LazyLock<Vec<Vec<Field>>> =
    LazyLock::new(|| balancers::all().iter().map(|cloud| fields(&[&cloud.nb, &cloud.sb])).collect());

pub struct Field {
    pub table: &'static str,
    uuid: Uuid,
    pub column: &'static str,
    /// The key, if the column is a map.
    pub key: Option<String>,
    pub value: String,
}

impl Field {
    /// Returns the edit that gives the field at this position a value.
    pub fn edit(&self, at: usize, value: &str) -> Vec<u8> {
        let key = self.key.as_ref().map_or(String::new(), |key| format!("{key}="));
        [&[(at / 255) as u8, (at % 255) as u8], key.as_bytes(), value.as_bytes()].concat()
    }

    fn write(&self, row: &mut Row, text: &str) {
        let old = row.get(self.column);
        let new = if self.key.is_some() {
            let (key, value) = text.split_once('=').unwrap_or((text, ""));
            let others = old.pairs().iter().filter(|pair| pair.0 != Atom::from(key)).cloned();
            Datum::map(others.chain([(key.into(), value.into())]))
        } else {
            let others = old.atoms().iter().filter(|atom| **atom != Atom::from(&*self.value)).cloned();
            Datum::set(others.chain([text.into()]))
        };
        row.set(self.column, new);
    }
}

fn fields(dumps: &[&Dump]) -> Vec<Field> {
    let mut fields = Vec::new();
    for (&table, rows) in dumps.iter().flat_map(|dump| &dump.tables) {
        for (&uuid, row) in rows {
            for (column, _) in row.columns() {
                let added = ADDED.iter().filter(|added| (added.0, added.1) == (table, column));
                let entries = row.entries(column).map(|(key, value)| (&**key, &**value));
                let entries = entries.chain(added.filter_map(|added| added.2.split_once('=')));
                let texts = row.texts(column).map(|text| (None, &**text));
                for (key, value) in texts.chain(entries.map(|(key, value)| (Some(key.to_owned()), value))) {
                    fields.push(Field { table, uuid, column, key, value: value.to_owned() });
                }
            }
        }
    }
    fields
}

/// Returns one seed for each column and key of each cloud.
fn seeds(clouds: &[Vec<Field>]) -> Vec<Vec<u8>> {
    let mut seeds = Vec::new();
    for (fields, cloud) in clouds.iter().zip(0..) {
        let mut seen = BTreeSet::new();
        let firsts =
            fields.iter().enumerate().filter(|(_, it)| seen.insert((it.table, it.column, it.key.clone())));
        seeds.extend(firsts.map(|(at, field)| [vec![cloud], field.edit(at, &field.value)].concat()));
    }
    seeds
}

/// Gives `replica` the rows of `dump` that the edits change.
fn apply(edits: &[u8], fields: &[Field], dump: &Dump, replica: &mut impl Replica) {
    let mut changed = Dump::default();
    for edit in edits.split(|byte| *byte == 0xff) {
        let [high, low, text @ ..] = edit else { continue };
        let field = &fields[(usize::from(*high) * 255 + usize::from(*low)) % fields.len()];
        let Some(old) = dump.tables.get(field.table).and_then(|rows| rows.get(&field.uuid)) else { continue };
        let row =
            changed.tables.entry(field.table).or_default().entry(field.uuid).or_insert_with(|| old.clone());
        field.write(row, &String::from_utf8_lossy(text));
        replica.set(field.table, field.uuid, Some(row));
    }
}

pub fn node_pass(input: &[u8]) -> Option<(&'static nodes::Node, Pass)> {
    let (cloud, edits) = input.split_first()?;
    let cloud = usize::from(*cloud) % NODES.len();
    let (node, fields) = (&nodes::all()[cloud], &NODES[cloud]);
    let mut snapshot = node.snapshot.clone();
    apply(edits, fields, &node.ovs, &mut snapshot.ovs.rows);
    match &mut snapshot.ovn {
        Ovn::Southbound(view) => apply(edits, fields, &node.ovn, &mut view.rows),
        Ovn::Northbound(view) => apply(edits, fields, &node.ovn, &mut view.rows),
    }
    Some((node, Pass::offline(snapshot, &node.settings, node.observed.clone())))
}

fn plan_balancers(input: &[u8]) -> bool {
    let Some((cloud, edits)) = input.split_first() else { return false };
    let cloud = usize::from(*cloud) % BALANCERS.len();
    let (fields, cloud) = (&BALANCERS[cloud], &balancers::all()[cloud]);
    let mut inputs = cloud.inputs.clone();
    apply(edits, fields, &cloud.nb, &mut inputs.nb.rows);
    apply(edits, fields, &cloud.sb, &mut inputs.sb.rows);
    balancers::check(&inputs);
    true
}
