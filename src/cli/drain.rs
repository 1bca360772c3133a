//! `drain` and `undrain`: move a chassis's gateways to their standbys, and back.

use std::process::ExitCode;

use anyhow::{Result, bail};
use clap::Args;

use super::args::{Flags, Format};
use super::setup::Roles;

#[derive(Debug, Args)]
pub struct DrainArgs {
    /// The name or the host name of the chassis. The default is this node
    #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
    chassis: Option<String>,
    /// How to print it
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    /// Print the plan, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// How long to wait for OVN to move the gateways, and for FRR to follow
    #[arg(long, value_name = "SECONDS", default_value_t = 60)]
    timeout: u32,
}

impl DrainArgs {
    pub async fn drain(&self, _flags: &Flags, _roles: &Roles) -> Result<ExitCode> {
        bail!("this build cannot drain yet; change the gateways' priorities with ovn-nbctl")
    }

    pub async fn undrain(&self, _flags: &Flags, _roles: &Roles) -> Result<ExitCode> {
        bail!("this build cannot undrain yet; change the gateways' priorities with ovn-nbctl")
    }
}
