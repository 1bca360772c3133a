//! The Northbound operations of a drain.

use uuid::Uuid;

use super::cloud::Cloud;
use super::ranking::{Cause, Ranking, Record, Scheme};
use crate::db::{Atom, Datum, Mutation, Op};
use crate::plan::{Change, Plan};

impl Cloud {
    /// Returns one transaction for a whole plan that was made from this cloud. It fails if anyone has changed the
    /// members, priorities or record of one of its groups meanwhile. Two drains that share a group therefore commit
    /// one after the other, and the second sees the first.
    pub fn transaction(&self, plan: &Plan<Ranking>) -> Vec<Op> {
        let (mut guards, mut writes) = (Vec::new(), Vec::new());
        for action in &plan.actions {
            let Change::Update { from, to } = &action.change else { continue };
            let (group_table, members, member_table) = from.scheme.tables();
            guards.push(self.unchanged(group_table, from.uuid, &[members]));
            for member in &to.members {
                guards.push(self.unchanged(member_table, member.row, &["chassis_name", "priority"]));
                if !from.members.contains(member) {
                    let columns =
                        [("chassis_name", (&*member.chassis).into()), ("priority", member.priority.into())];
                    writes.push(Op::update(member_table, member.row, columns));
                }
            }
            let holders = match from.scheme {
                Scheme::HaChassis => vec![(group_table, from.uuid)],
                Scheme::GatewayChassis => {
                    from.members.iter().map(|member| (member_table, member.row)).collect()
                }
            };
            for (table, uuid) in holders {
                guards.push(self.unchanged(table, uuid, &["external_ids"]));
                writes.push(self.write_record(table, uuid, &to.record));
            }
        }
        [guards, writes].concat()
    }

    /// Returns the next `nb_cfg`, and the transaction that asks every ovn-controller to confirm it. That is how
    /// Neutron, too, finds out which chassis are alive.
    pub fn roll_call(&self) -> Option<(i64, Vec<Op>)> {
        let (uuid, number) = self.nb.sequence_number("NB_Global")?;
        let next = number.checked_add(1)?;
        let guard = Op::WaitUnchanged("NB_Global", uuid, vec![("nb_cfg", number.into())]);
        Some((next, vec![guard, Op::update("NB_Global", uuid, [("nb_cfg", next.into())])]))
    }

    fn unchanged(&self, table: &'static str, uuid: Uuid, columns: &[&'static str]) -> Op {
        let value = |column| self.nb.get(table, uuid).map(|row| row.get(column).clone()).unwrap_or_default();
        Op::WaitUnchanged(table, uuid, columns.iter().map(|column| (*column, value(column))).collect())
    }

    /// Replaces our keys of a row, and leaves all others.
    fn write_record(&self, table: &'static str, uuid: Uuid, record: &Record) -> Op {
        let entries = self.nb.get(table, uuid).into_iter().flat_map(|row| row.entries("external_ids"));
        let old = entries.filter(|(key, _)| Cause::of_key(key).is_some()).map(|(key, _)| Atom::from(&**key));
        let new = record.iter().map(|(chassis, demotion)| {
            (Atom::from(&*demotion.cause.key(chassis)), Atom::from(&*demotion.rank.to_string()))
        });
        let replace = [
            Mutation::Delete("external_ids", Datum::set(old)),
            Mutation::Insert("external_ids", Datum::map(new)),
        ];
        Op::mutate(table, uuid, replace)
    }
}
