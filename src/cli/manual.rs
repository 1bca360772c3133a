//! Manual pages and shell completions, made from the command line's own definition.

use std::path::Path;

use anyhow::{Context, Result};
use clap::CommandFactory;
use clap_complete::Shell;

use super::args::Cli;
use super::output;

pub fn completions(shell: Shell) -> Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "ovn-reconciler", &mut script);
    output::print(&String::from_utf8_lossy(&script))
}

/// Writes one page for the program, and one for each command.
pub fn pages(directory: &Path) -> Result<()> {
    clap_mangen::generate_to(Cli::command(), directory)
        .with_context(|| format!("cannot write the manual pages into {}", directory.display()))
}
