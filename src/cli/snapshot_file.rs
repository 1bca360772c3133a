//! The file that `snapshot` writes and `--from` reads.

use std::fs::File;
use std::io::Read;
use std::os::fd::AsFd;
use std::path::Path;
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::balancers::BalancerSnapshot;
use super::node::NodeSnapshot;
use super::output;
use crate::atomic_write;

const FORMAT: u32 = 1;
/// Limits the size of a file, all of which is held in memory.
const MAX_BYTES: u64 = 8 << 30;
/// A snapshot holds the names and addresses of the whole cloud, so only its owner may read it.
const MODE: u32 = 0o600;
const ADVICE: &str = "not a snapshot file, or a damaged one; make one with \"ovn-reconciler snapshot\"";

#[derive(Debug, Serialize, Deserialize)]
pub struct SnapshotFile {
    format: u32,
    /// Says when the snapshot was taken, in RFC 3339's form. A file may lack it.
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

    /// Writes the snapshot to `path`, or else to stdout.
    pub fn write(&self, path: Option<&Path>) -> Result<()> {
        let text = output::json(self)?;
        if let Some(path) = path {
            return atomic_write::replace(path, text.as_bytes(), MODE)
                .with_context(|| format!("cannot write {}", path.display()));
        }
        // The shell may have opened a file for it.
        let stdout = std::io::stdout().as_fd().try_clone_to_owned().map(File::from);
        if let Err(error) = stdout.and_then(|file| atomic_write::set_mode(&file, MODE)) {
            tracing::warn!("cannot give the snapshot mode 0600: {error}; keep it from other users yourself");
        }
        output::print(&text)
    }

    pub fn read(path: &Path) -> Result<Self> {
        read_limited(path)
            .and_then(|bytes| Self::parse(&bytes))
            .with_context(|| format!("--from: {}", path.display()))
    }

    pub(super) fn parse(bytes: &[u8]) -> Result<Self> {
        #[derive(Deserialize)]
        struct Header {
            format: u32,
        }
        let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
        ensure!(!is_malformed, "it is not valid UTF-8, so it is {ADVICE}");
        let Header { format } = serde_json::from_str(&text).context(ADVICE)?;
        ensure!(format == FORMAT, "it has format {format}, and this release reads format {FORMAT}; upgrade");
        serde_json::from_str(&text).context(ADVICE)
    }
}

fn read_limited(path: &Path) -> Result<Vec<u8>> {
    let limit = MAX_BYTES >> 30;
    let too_large =
        format!("the file is larger than {limit} GiB; give the databases with --sb or --nb instead");
    let file = File::open(path)?;
    ensure!(file.metadata()?.len() <= MAX_BYTES, too_large);
    // A pipe or a device does not tell its length, so its start must show that it is worth reading.
    let (mut input, mut bytes) = (file.take(MAX_BYTES + 1), Vec::new());
    (&mut input).take(4096).read_to_end(&mut bytes)?;
    ensure!(bytes.contains(&b'{'), ADVICE);
    input.read_to_end(&mut bytes)?;
    ensure!(input.limit() > 0, too_large);
    Ok(bytes)
}
