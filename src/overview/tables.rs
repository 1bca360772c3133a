//! Reads the files of `--compare`.

use std::convert::Infallible;
use std::fs::File;
use std::io::Read;
use std::path::PathBuf;
use std::str::FromStr;

use anyhow::{Context, Result, ensure};
use reconcilers::bgp::overview::Table;
use reconcilers::vpn::Vni;

use crate::config;

const MAX_FILE_BYTES: u64 = 512 << 20;

/// The value of `--compare`: a file, with the VNI that its routes are in.
#[derive(Clone, Debug)]
pub struct TableFile {
    vni: Option<Vni>,
    path: PathBuf,
}

impl FromStr for TableFile {
    type Err = Infallible;

    fn from_str(text: &str) -> Result<Self, Infallible> {
        let named = text.split_once('=').and_then(|(vni, path)| Some((Some(vni.parse().ok()?), path)));
        let (vni, path) = named.unwrap_or((None, text));
        Ok(Self { vni, path: path.into() })
    }
}

impl TableFile {
    pub fn read(&self) -> Result<Vec<(Option<Vni>, Table)>> {
        let tables = self.bytes().and_then(|bytes| parse(&bytes));
        let tables = tables.with_context(|| format!("--compare: {}", self.path.display()))?;
        Ok(tables.into_iter().map(|table| (self.vni, table)).collect())
    }

    fn bytes(&self) -> Result<Vec<u8>> {
        let unreadable = "cannot read it; give a file with a leaf's BGP table, or with a list of prefixes";
        let file = File::open(&self.path).context(unreadable)?;
        let check = |length| {
            ensure!(
                length <= MAX_FILE_BYTES,
                "it is larger than {} MiB; save only the cloud's ranges, with \"show bgp ipv4 unicast PREFIX \
                 longer-prefixes json\"",
                MAX_FILE_BYTES >> 20
            );
            Ok(())
        };
        check(file.metadata().context(unreadable)?.len())?;
        // A pipe does not tell its length.
        let mut bytes = Vec::new();
        check(file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes).context(unreadable)? as u64)?;
        Ok(bytes)
    }
}

pub fn parse(bytes: &[u8]) -> Result<Vec<Table>> {
    let text = config::decode(bytes);
    ensure!(!text.contains('\0'), "this is not a text file; unpack it, or save it as UTF-8");
    Ok(Table::parse(&anstream::adapter::strip_str(&text).to_string())?)
}
