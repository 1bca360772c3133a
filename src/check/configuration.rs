//! What the configuration files say of themselves: mistakes, and how far tenants are exposed.

use reconcilers::bgp::{self, ReaderKind, TenantExposure};
use reconcilers::settings::Settings;

use super::Finding;
use crate::config::{Warning, WarningKind};

const FILES: &str = "configuration";
const EXPOSURE: &str = "tenant-exposure";

/// Lists the warnings. One is a problem if it leaves tenants more exposed than was meant.
pub fn configuration(warnings: &[Warning]) -> Vec<Finding> {
    let findings = warnings.iter().map(|Warning { text, kind }| match kind {
        WarningKind::LostLimit => {
            Finding::problem(FILES, text).fix("correct it: until then it does not limit tenant exposure")
        }
        WarningKind::EmptyFile | WarningKind::Other => Finding::warning(FILES, text),
    });
    Finding::ok(FILES, "every option is understood").or_faults(findings)
}

pub fn tenant_exposure(settings: &Settings) -> Option<Finding> {
    let tenants = &settings.tenants;
    let profile = bgp::profile(settings);
    if profile.tenant_exposure != TenantExposure::AnyRange {
        return None;
    }
    let reads_snat = profile.reader == ReaderKind::Northbound;
    if tenants.require_snat_disabled && !reads_snat {
        let text = "require_snat_disabled_for_tenant_networks has no effect with this driver";
        let fix = "set driver = nb_ovn_bgp_driver, or remove it and use address_scopes";
        return Some(Finding::warning(EXPOSURE, text).fix(fix));
    }
    let limits = [
        (!tenants.address_scopes.is_empty(), "address_scopes"),
        (!settings.protected_prefixes.is_empty(), "protected_prefixes"),
        (tenants.require_snat_disabled, "require_snat_disabled_for_tenant_networks"),
    ];
    let limits: Vec<_> = limits.into_iter().filter_map(|(is_set, name)| is_set.then_some(name)).collect();
    Some(if limits.is_empty() {
        Finding::warning(EXPOSURE, "no option limits which ranges a tenant can have announced")
            .fix("set address_scopes, or list the ranges that are used elsewhere in protected_prefixes")
    } else {
        Finding::ok(EXPOSURE, format!("it is limited by {}", limits.join(" and ")))
    })
}
