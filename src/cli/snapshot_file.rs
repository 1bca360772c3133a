//! The file that `snapshot` writes and `--from` reads.

use std::fs::{File, Permissions};
use std::io::Read;
use std::os::fd::AsFd;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::SystemTime;

use anyhow::{Context, Result, anyhow, ensure};
use serde::{Deserialize, Serialize};

use super::balancers::BalancerSnapshot;
use crate::node::NodeSnapshot;

const FORMAT: u32 = 1;
/// The whole file is held in memory.
const LARGEST: u64 = 8 << 30;
const ADVICE: &str = "not a snapshot file, or a damaged one; make one with \"ovn-reconciler snapshot\"";

#[derive(Debug, Serialize, Deserialize)]
pub struct SnapshotFile {
    format: u32,
    /// When it was taken, in RFC 3339's form. The first release did not record that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub time: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node: Option<NodeSnapshot>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub load_balancers: Option<BalancerSnapshot>,
}

impl SnapshotFile {
    pub fn new(node: Option<NodeSnapshot>, load_balancers: Option<BalancerSnapshot>) -> Self {
        let time = Some(humantime::format_rfc3339_seconds(SystemTime::now()).to_string());
        Self { format: FORMAT, time, node, load_balancers }
    }

    pub fn read(path: &Path) -> Result<Self> {
        contents(path)
            .and_then(|bytes| Self::parse(&bytes))
            .with_context(|| format!("--from: {}", path.display()))
    }

    pub(super) fn parse(bytes: &[u8]) -> Result<Self> {
        #[derive(Deserialize)]
        struct Header {
            format: u32,
        }
        let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
        let Header { format } = serde_json::from_slice(bytes).context(ADVICE)?;
        ensure!(format == FORMAT, "it has format {format}, and this release reads format {FORMAT}; upgrade");
        serde_json::from_slice(bytes).context(ADVICE)
    }
}

/// Keeps other users out of a file that the shell has opened for a snapshot. A pipe or a terminal is left as it is.
pub fn make_stdout_private() {
    let restrict = |file: File| match file.metadata()?.is_file() {
        true => file.set_permissions(Permissions::from_mode(0o600)),
        false => Ok(()),
    };
    if let Err(error) = std::io::stdout().as_fd().try_clone_to_owned().map(File::from).and_then(restrict) {
        tracing::warn!("cannot give the snapshot mode 0600: {error}; keep it from other users yourself");
    }
}

fn contents(path: &Path) -> Result<Vec<u8>> {
    let too_large = || {
        anyhow!("the file is larger than {} GiB; give the databases with --sb or --nb instead", LARGEST >> 30)
    };
    let file = File::open(path)?;
    ensure!(file.metadata()?.len() <= LARGEST, too_large());
    // A pipe or a device does not tell its length, so its start must show that it is worth reading.
    let (mut input, mut bytes) = (file.take(LARGEST + 1), Vec::new());
    (&mut input).take(4096).read_to_end(&mut bytes)?;
    ensure!(bytes.contains(&b'{'), ADVICE);
    input.read_to_end(&mut bytes)?;
    ensure!(input.limit() > 0, too_large());
    Ok(bytes)
}
