//! The VRFs in which the operator has static routes. Before FRR 10, only staticd knows of them.

use std::io::{self, ErrorKind};
use std::path::Path;

use reconcilers::state::{Block, Statement};

use super::running;
use super::version::is_before_10;
use super::vty::{Vty, describe_error};

/// Returns a statement for each `vrf` block that has lines in an older staticd. `dir` holds the vty sockets.
pub async fn lines_of_old_staticd(dir: &Path) -> Result<Vec<Statement>, String> {
    let socket = dir.join("staticd.vty");
    read(&socket).await.map_err(|error| describe_error(&socket, &error))
}

async fn read(socket: &Path) -> io::Result<Vec<Statement>> {
    let mut staticd = match Vty::connect(socket).await {
        // A staticd that does not run has no routes.
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::ConnectionRefused) => {
            return Ok(Vec::new());
        }
        outcome => outcome?,
    };
    if !is_before_10(&mut staticd).await? {
        return Ok(Vec::new());
    }
    Ok(parse(&staticd.require("show running-config").await?))
}

fn parse(text: &str) -> Vec<Statement> {
    let mut statements = running::statements(text);
    statements.retain(|it| matches!(it, Statement::Other { block: Block::Vrf(_) }));
    statements
}

#[test]
fn only_a_vrf_with_routes_counts() {
    let text = "ip route 198.18.8.0/24 br-ex\n!\nvrf empty\nexit-vrf\n!\n\
        vrf bgp-vrf\n ip route 198.18.9.0/24 blackhole\nexit-vrf\n!\nend\n";
    assert_eq!(parse(text), [Statement::Other { block: Block::Vrf("bgp-vrf".parse().unwrap()) }]);
}
