//! Reads and writes the settings of devices under `/proc/sys`.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use reconcilers::net::IfName;
use reconcilers::state::{Knob, Sysctl};

fn path(knob: Knob) -> PathBuf {
    Path::new("/proc/sys").join(knob.path())
}

fn read(knob: Knob) -> Option<i64> {
    fs::read_to_string(path(knob)).ok()?.trim().parse().ok()
}

pub fn write(sysctl: &Sysctl) -> Result<()> {
    let path = path(sysctl.knob);
    fs::write(&path, sysctl.value.to_string()).with_context(|| format!("cannot write {}", path.display()))
}

/// The knobs that have been asked for. `None` is one that does not exist.
#[derive(Default)]
pub struct Cache(BTreeMap<Knob, Option<i64>>);

impl Cache {
    pub fn get(&mut self, knob: Knob) -> Option<Sysctl> {
        self.0.entry(knob).or_insert_with(|| read(knob)).map(|value| Sysctl { knob, value })
    }

    /// Reads the knobs of these devices again, and says whether any has changed.
    pub fn refresh(&mut self, devices: &BTreeSet<IfName>) -> bool {
        let mut changed = false;
        for (knob, value) in self.0.iter_mut().filter(|(knob, _)| devices.contains(&knob.device())) {
            changed |= std::mem::replace(value, read(*knob)) != *value;
        }
        changed
    }
}
