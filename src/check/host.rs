//! Checks the kernel's settings and features and this process's privileges, and looks for ovn-bgp-agent.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use reconcilers::bgp::{self, Forwarding};
use reconcilers::settings::AnnounceWith;
use reconcilers::state::{HostObject, Link, Sysctl, SysctlKey};

use super::{Finding, Severity};
use crate::config::Config;
use crate::node::Pass;

pub(super) fn all(config: &Config, pass: Option<&Pass>) -> Vec<Finding> {
    let wanted = pass.iter().flat_map(|pass| pass.desired.objects.objects());
    let ingresses = wanted.filter_map(|object| match object {
        HostObject::Sysctl(Sysctl { key: SysctlKey::ProxyArp(device), value: 1 }) => Some(device.to_string()),
        _ => None,
    });
    let ingresses: Vec<_> = ingresses.collect();
    let mut findings = match bgp::profile(&config.settings()).forwarding {
        Forwarding::Bypassed => Vec::new(),
        Forwarding::InVrfs => reverse_path(&ingresses),
        Forwarding::InDefaultVrf => {
            forwarding(&ingresses, pass).into_iter().chain(reverse_path(&ingresses)).collect()
        }
    };
    findings.extend(pass.into_iter().flat_map(features));
    findings.push(match crate::kernel::check_privileges() {
        Ok(()) => Finding::ok("privileges", "this process may change the host's network"),
        Err(error) => Finding::warning("privileges", format!("{error:#}")),
    });
    findings.extend(running_old_agents());
    findings.extend(pass.and_then(|pass| many_addresses(config, pass)));
    findings
}

/// Advises routes for a node whose addresses are so many that they slow a failover down.
fn many_addresses(config: &Config, pass: &Pass) -> Option<Finding> {
    const MANY: usize = 500;
    let addresses = pass.desired.objects.objects().filter_map(HostObject::try_as_address_ref);
    let count = addresses.filter(|it| bgp::is_nic(it.device, config.bgp_nic)).count();
    (count >= MANY && config.announce_with == AnnounceWith::Address).then(|| {
        let text = format!(
            "{count} addresses are on dummy devices, and FRR's time for a failover grows with the square of their number"
        );
        Finding::warning("announce_with", text).fix("set announce_with = route and steering = table, and reload")
    })
}

fn read_sysctl(family: &str, device: &str, name: &str) -> Option<u8> {
    fs::read_to_string(format!("/proc/sys/net/{family}/conf/{device}/{name}")).ok()?.trim().parse().ok()
}

/// Returns the advice to set a sysctl. A device's name may hold a dot, so the key is written with slashes.
fn sysctl_fix(family: &str, device: &str, name: &str, value: u8) -> String {
    format!("sysctl -w net/{family}/conf/{device}/{name}={value}, and keep it in /etc/sysctl.d")
}

fn forwarding(ingresses: &[String], pass: Option<&Pass>) -> Vec<Finding> {
    const CHECK: &str = "forwarding";
    let is_off = |family, device: &str| read_sysctl(family, device, "forwarding") == Some(0);
    let off = |verdict, family, device: &str, text: &str| {
        Finding::new(CHECK, verdict, text).fix(sysctl_fix(family, device, "forwarding", 1))
    };
    let mut faults = Vec::new();
    if is_off("ipv4", "all") {
        faults.push(off(Severity::Problem, "ipv4", "all", "IPv4 forwarding is off"));
    } else {
        for device in ingresses.iter().filter(|device| is_off("ipv4", device)) {
            let text = format!("IPv4 forwarding is off on {device}");
            faults.push(off(Severity::Problem, "ipv4", device, &text));
        }
    }
    if is_off("ipv6", "all") {
        let needed = pass.is_some_and(|pass| pass.desired.announced().any(|prefix| prefix.addr().is_ipv6()));
        let verdict = if needed { Severity::Problem } else { Severity::Warning };
        faults.push(off(verdict, "ipv6", "all", "IPv6 forwarding is off"));
    }
    Finding::ok(CHECK, "the kernel forwards").or_faults(faults)
}

/// Looks for a strict `rp_filter`. The kernel takes the larger of a device's value and `all`; 1 is strict.
fn reverse_path(ingresses: &[String]) -> Vec<Finding> {
    const CHECK: &str = "rp_filter";
    let value = |device: &str| read_sysctl("ipv4", device, "rp_filter");
    let is_strict = |device: &str| value(device).or(value("default")).max(value("all")) == Some(1);
    let strict = |verdict, devices: Vec<String>| {
        let text = format!("strict on {}, which drops traffic that returns another way", devices.join(", "));
        (!devices.is_empty())
            .then(|| Finding::new(CHECK, verdict, text).fix(sysctl_fix("ipv4", "all", "rp_filter", 2)))
    };
    let ours = ingresses.iter().filter(|device| is_strict(device)).cloned();
    let routes = fs::read_to_string("/proc/net/route").unwrap_or_default();
    let routed: BTreeSet<_> =
        routes.lines().skip(1).filter_map(|line| line.split_whitespace().next()).collect();
    let others = routed.into_iter().filter(|device| value(device).is_some() && is_strict(device));
    let others = others.map(str::to_owned).filter(|device| !ingresses.contains(device));
    let faults = [strict(Severity::Problem, ours.collect()), strict(Severity::Warning, others.collect())];
    Finding::ok(CHECK, "not strict").or_faults(faults.into_iter().flatten())
}

/// Returns the kernel module that makes this kind of device, if we ever make one.
fn module(link: &Link) -> Option<&'static str> {
    let kind = serde_json::to_value(&link.device).ok()?;
    match kind["type"].as_str()? {
        "vlan" => Some("8021q"),
        name => ["vrf", "dummy", "bridge", "veth", "vxlan"].into_iter().find(|module| *module == name),
    }
}

fn features(pass: &Pass) -> Vec<Finding> {
    const CHECK: &str = "kernel";
    let in_use: BTreeSet<_> = pass.observed.links().filter_map(module).collect();
    let wanted = pass.desired.objects.objects().filter_map(HostObject::try_as_link_ref);
    let mut faults = Vec::new();
    for module in wanted.filter_map(module).collect::<BTreeSet<_>>().difference(&in_use) {
        let unlisted = format!("{module} is not loaded, and /lib/modules does not list the modules");
        let finding = match has_module(module) {
            Some(true) => continue,
            Some(false) => Finding::problem(CHECK, format!("the kernel lacks the module {module}")),
            None => Finding::warning(CHECK, unlisted),
        };
        let fix = format!("run \"modprobe {module}\" on the host; if that fails, install its extra modules");
        faults.push(finding.fix(fix));
    }
    if read_sysctl("ipv6", "default", "disable_ipv6") != Some(0) {
        let fix =
            format!("boot without ipv6.disable=1; {}", sysctl_fix("ipv6", "default", "disable_ipv6", 0));
        faults.push(Finding::problem(CHECK, "IPv6 is disabled, so the IPv6 changes will fail").fix(fix));
    }
    Finding::ok(CHECK, "it has IPv6, and each kind of device that is needed").or_faults(faults)
}

/// Tells whether the kernel has a module, without loading it. A container may lack the lists that would say.
fn has_module(name: &str) -> Option<bool> {
    if Path::new("/sys/module").join(name).exists() {
        return Some(true);
    }
    let kernel = |name| fs::read_to_string(format!("/proc/sys/kernel/{name}")).ok();
    let release = kernel("osrelease")?;
    let (modules, file) = (Path::new("/lib/modules").join(release.trim()), format!("/{name}.ko"));
    let listed = |list| {
        let text = fs::read_to_string(modules.join(list)).ok()?;
        let mut paths = text.lines().filter_map(|line| line.split(':').next());
        Some(paths.find(|path| path.contains(&file)).map(|path| modules.join(path)))
    };
    let may_load = kernel("modules_disabled").is_some_and(|value| value.trim() == "0");
    Some(
        listed("modules.builtin")?.is_some()
            || may_load && listed("modules.dep")?.is_some_and(|path| path.exists()),
    )
}

/// Lists the ids of ovn-bgp-agent's processes that are in sight, and that may be in this network namespace.
pub fn old_agent_processes() -> Vec<String> {
    let network = |process: &Path| fs::read_link(process.join("ns/net")).ok();
    let ours = network(Path::new("/proc/self"));
    let old_agent = |process: fs::DirEntry| {
        let id: u32 = process.file_name().to_str()?.parse().ok()?;
        let is_agent = is_agent(&String::from_utf8_lossy(&fs::read(process.path().join("cmdline")).ok()?));
        let is_here = network(&process.path()).is_none_or(|network| Some(network) == ours);
        (is_agent && is_here).then_some(id.to_string())
    };
    fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(old_agent).collect()
}

pub(super) fn running_old_agents() -> Vec<Finding> {
    const CHECK: &str = "replaced-agent";
    let ids = old_agent_processes();
    let running = (!ids.is_empty()).then(|| {
        Finding::problem(CHECK, format!("ovn-bgp-agent is running, as process {}", ids.join(", ")))
            .fix("stop and disable its service or container: each program undoes the other's work")
    });
    Finding::ok(CHECK, "ovn-bgp-agent is not among the processes in sight").or_faults(running)
}

/// Recognises ovn-bgp-agent. This program may have the same name, but never runs through Python or sets a title.
fn is_agent(command_line: &str) -> bool {
    let mut words = command_line.split('\0');
    let program = words.next().unwrap_or_default();
    let is_named = |path: &str, name| path.rsplit('/').next().is_some_and(|file| file.starts_with(name));
    let is_script =
        words.find(|word| !word.starts_with('-')).is_some_and(|word| is_named(word, "ovn-bgp-agent"));
    program.starts_with("ovn-bgp-agent: ") || is_named(program, "python") && is_script
}

#[test]
fn the_replaced_agent_is_told_from_this_program_under_its_name() {
    for (command_line, expected) in [
        ("/usr/bin/python3\0-s\0/usr/bin/ovn-bgp-agent\0--config-dir\0/etc\0", true),
        ("ovn-bgp-agent: master process [/usr/bin/ovn-bgp-agent]\0", true),
        ("/usr/bin/ovn-bgp-agent\0--config-dir\0/etc\0", false),
        ("less\0/var/log/ovn-bgp-agent.log\0", false),
        ("", false),
    ] {
        assert_eq!(is_agent(command_line), expected, "{command_line:?}");
    }
}
