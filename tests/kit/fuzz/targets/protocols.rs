//! Fuzzes what servers, the kernel and the daemon send.

use ovn_reconciler::{frr, kernel, openflow, ovsdb, status};

use super::{Parser, assert_inert, nodes};

pub const OVSDB: [Parser; 3] = [
    Parser {
        name: "OVSDB messages",
        rounds: 1000,
        seeds: || vec![ovsdb::fuzz::conversation().into()],
        accepts: ovsdb::fuzz::messages,
    },
    // Each line is the body of a record, and gets a true header: damage would never get past the checksum.
    Parser {
        name: "OVSDB records",
        rounds: 1000,
        seeds: || ovsdb::fuzz::logs().map(Vec::from).into(),
        accepts: |input| ovsdb::fuzz::database_file(&ovsdb::fuzz::signed(input)),
    },
    Parser {
        name: "OVSDB file",
        rounds: 300,
        seeds: || ovsdb::fuzz::logs().map(|log| ovsdb::fuzz::signed(log.as_bytes())).into(),
        accepts: ovsdb::fuzz::database_file,
    },
];

pub const OPENFLOW: Parser = Parser {
    name: "OpenFlow",
    rounds: 10_000,
    seeds: openflow::fuzz::seeds,
    accepts: |input| openflow::fuzz::accepts(input, assert_inert),
};

pub const FRR: [Parser; 2] = [
    Parser { name: "FRR's configuration", rounds: 1000, seeds: configurations, accepts: frr::fuzz::text },
    Parser { name: "FRR's JSON", rounds: 1000, seeds: frr::fuzz::documents, accepts: frr::fuzz::json },
];

pub const HOST: [Parser; 3] = [
    Parser { name: "netlink", rounds: 200, seeds: notifications, accepts: kernel::fuzz::netlink },
    Parser {
        name: "rt_tables",
        rounds: 1000,
        seeds: || vec!["# old\n254\tmain\n 200 br-ex # ours\n0x10 hex\n201 br-ex\n".into()],
        accepts: kernel::fuzz::table_names,
    },
    Parser {
        name: "status",
        rounds: 500,
        seeds: status::fuzz::seeds,
        accepts: |input| status::fuzz::printed(input).inspect(|text| assert_inert(text)).is_some(),
    },
];

fn configurations() -> Vec<Vec<u8>> {
    let desired = nodes::all().iter().map(|node| node.pass().desired.to_frr());
    frr::fuzz::texts(desired.filter(|text| !text.is_empty()))
}

fn notifications() -> Vec<Vec<u8>> {
    nodes::all().iter().map(|node| kernel::fuzz::notifications(&node.observed, node.pass().plan)).collect()
}
