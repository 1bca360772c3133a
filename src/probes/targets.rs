//! Where the probes look.

use std::path::{Path, PathBuf};

use reconcilers::net::IfName;
use reconcilers::snapshot::Ovs;

#[derive(Clone, Debug, PartialEq)]
pub struct Targets {
    pub frr_dir: PathBuf,
    /// It is `None` on a node that carries no packets.
    pub switch: Option<Switch>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Switch {
    /// Open vSwitch's run directory.
    pub(super) dir: PathBuf,
    /// The integration bridge, if the database has it.
    pub(super) integration: Option<IfName>,
    pub(super) others: Vec<IfName>,
    /// ovn-controller uses the integration bridge's own socket, and not `ovn-bridge-remote`.
    pub(super) is_managed_locally: bool,
}

impl Switch {
    pub fn new(dir: &Path, ovs: &Ovs) -> Self {
        let (integration, others): (Vec<_>, _) =
            ovs.bridge_names().partition(|name| name.as_str() == ovs.integration_bridge());
        let is_managed_locally = ovs.setting("ovn-bridge-remote").is_none();
        Self { dir: dir.to_owned(), integration: integration.first().copied(), others, is_managed_locally }
    }
}
