//! Which of the kernel's routing tables zebra has filed under its default VRF.

use std::collections::BTreeSet;
use std::path::Path;

use super::vty::{Vty, describe_error};

/// Asks zebra for those tables. `dir` holds the vty sockets.
pub async fn tables_of_default_vrf(dir: &Path) -> Result<BTreeSet<u32>, String> {
    let socket = dir.join("zebra.vty");
    let summary = async { Vty::connect(&socket).await?.require("show zebra router table summary").await };
    summary.await.map(|text| parse(&text)).map_err(|error| describe_error(&socket, &error))
}

/// Parses the summary, which has no JSON form. zebra prints a table's number as a signed one.
fn parse(summary: &str) -> BTreeSet<u32> {
    let table = |line: &str| match line.split_ascii_whitespace().collect::<Vec<_>>()[..] {
        [_, _, "0", _, _, table, _] => table.parse().ok().map(i32::cast_unsigned),
        _ => None,
    };
    summary.lines().filter_map(table).collect()
}

#[test]
fn a_table_counts_if_the_default_vrf_has_it_for_any_family() {
    let summary = "VRF             NS ID    VRF ID     AFI            SAFI    Table      Count\n\
        ---------------------------------------------------------------------------\n\
        default             0         0    IPv4         unicast       10         20\n\
        bgp-vrf             0        12    IPv6         unicast       10          9\n\
        vrf-1001            0        13    IPv4         unicast     1001          2\n\
        default             0         0    IPv6         unicast       -2          8\n";
    assert_eq!(parse(summary), [10, u32::MAX - 1].into());
}
