//! Reads and writes the settings of devices under `/proc/sys`.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};
use reconcilers::net::IfName;
use reconcilers::state::{Sysctl, SysctlKey};

fn path(key: SysctlKey) -> PathBuf {
    Path::new("/proc/sys").join(key.path())
}

fn read(key: SysctlKey) -> Option<i64> {
    fs::read_to_string(path(key)).ok()?.trim().parse().ok()
}

pub fn write(sysctl: &Sysctl) -> Result<()> {
    let path = path(sysctl.key);
    fs::write(&path, sysctl.value.to_string()).map_err(|error| {
        let advice = match error.kind() {
            ErrorKind::ReadOnlyFilesystem => {
                "; give this process a writable /proc/sys (a container: --privileged; systemd: no ProtectKernelTunables)"
            }
            _ => "",
        };
        anyhow!("cannot write {}: {error}{advice}", path.display())
    })
}

/// Holds the values of the sysctls that have been asked for. `None` stands for one that does not exist.
#[derive(Default)]
pub struct SysctlCache(BTreeMap<SysctlKey, Option<i64>>);

impl SysctlCache {
    pub fn get(&mut self, key: SysctlKey) -> Option<Sysctl> {
        self.0.entry(key).or_insert_with(|| read(key)).map(|value| Sysctl { key, value })
    }

    /// Reads the sysctls of these devices again, and returns whether any has changed.
    pub fn refresh(&mut self, devices: &BTreeSet<IfName>) -> bool {
        let mut changed = false;
        for (key, value) in self.0.iter_mut().filter(|(key, _)| devices.contains(&key.device())) {
            changed |= std::mem::replace(value, read(*key)) != *value;
        }
        changed
    }
}
