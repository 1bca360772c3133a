//! The file that `snapshot` writes and `--from` reads.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::balancers;
use crate::node::Record;
use crate::ovsdb::MAX_FILE_BYTES;

const FORMAT: u32 = 1;

#[derive(Debug, Serialize, Deserialize)]
pub struct SnapshotFile {
    format: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node: Option<Record>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub load_balancers: Option<balancers::Record>,
}

impl SnapshotFile {
    pub fn new(node: Option<Record>, load_balancers: Option<balancers::Record>) -> Self {
        Self { format: FORMAT, node, load_balancers }
    }

    pub fn read(path: &Path) -> Result<Self> {
        let mut bytes = Vec::new();
        let read = File::open(path).and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes));
        read.map_err(anyhow::Error::from)
            .and_then(|_| Self::parse(&bytes))
            .with_context(|| format!("--from: {}", path.display()))
    }

    fn parse(bytes: &[u8]) -> Result<Self> {
        #[derive(Deserialize)]
        struct Header {
            format: u32,
        }
        const ADVICE: &str =
            "not a snapshot file, or a damaged one; make one with \"ovn-reconciler snapshot\"";
        ensure!(bytes.len() as u64 <= MAX_FILE_BYTES, "the file is larger than {MAX_FILE_BYTES} bytes");
        let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
        let Header { format } = serde_json::from_slice(bytes).context(ADVICE)?;
        ensure!(format == FORMAT, "it has format {format}, and this release reads format {FORMAT}; upgrade");
        serde_json::from_slice(bytes).context(ADVICE)
    }
}
