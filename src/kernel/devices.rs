//! Translates between the kernel's indexes of devices and the names that the rest of the program uses.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use reconcilers::net::IfName;
use reconcilers::state::{BridgePort, Dependent, DependentKind, Link, LinkKind};

#[derive(Clone)]
pub struct Device {
    pub link: Link,
    pub carrier: bool,
    /// The device is stacked on the one with this index.
    pub lower: Option<u32>,
    pub port: Option<BridgePort>,
}

#[derive(Default)]
pub struct Devices {
    by_index: BTreeMap<u32, Device>,
    by_name: BTreeMap<IfName, u32>,
}

impl Devices {
    pub fn name(&self, index: u32) -> Option<IfName> {
        self.by_index.get(&index).map(|device| device.link.name)
    }

    pub fn index(&self, name: IfName) -> Result<u32> {
        self.by_name.get(&name).copied().with_context(|| format!("the device {name} does not exist"))
    }

    pub fn links(&self) -> impl Iterator<Item = &Link> {
        self.by_index.values().map(|device| &device.link)
    }

    /// Lists the VRFs with their indexes.
    pub fn vrfs(&self) -> impl Iterator<Item = (IfName, u32)> {
        let vrfs = self.by_index.iter().filter(|(_, it)| matches!(it.link.device, LinkKind::Vrf { .. }));
        vrfs.map(|(index, vrf)| (vrf.link.name, *index))
    }

    pub fn ports(&self) -> impl Iterator<Item = BridgePort> {
        self.by_index.values().filter_map(|device| device.port)
    }

    /// Lists the devices that are stacked on another, but for VLAN devices, which name their parents themselves.
    pub fn stacked(&self) -> impl Iterator<Item = Dependent> {
        let others = self.by_index.values().filter(|it| !matches!(it.link.device, LinkKind::Vlan { .. }));
        others.filter_map(|upper| {
            let kind = DependentKind::Link { name: upper.link.name };
            Some(Dependent { device: self.name(upper.lower?)?, via: None, kind })
        })
    }

    pub fn is_port(&self, index: u32) -> bool {
        self.by_index.get(&index).is_some_and(|device| device.port.is_some())
    }

    /// Sets or removes the device at an index, and returns the one that was there.
    pub fn set(&mut self, index: u32, device: Option<Device>) -> Option<Device> {
        let old = self.by_index.remove(&index);
        if let Some(old) = old.as_ref().filter(|old| self.by_name.get(&old.link.name) == Some(&index)) {
            self.by_name.remove(&old.link.name);
        }
        if let Some(device) = device {
            self.by_name.insert(device.link.name, index);
            self.by_index.insert(index, device);
        }
        old
    }
}
