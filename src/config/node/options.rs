//! The table of options. To add one, add its entry here and describe it in `docs/configuration.md`.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use ipnet::IpNet;
use reconcilers::net::{Asn, IfName};
use reconcilers::rules::Rules;
use reconcilers::settings::{
    AnnounceWith, Driver, EvpnSettings, ExposingMethod, LocalOvnSettings, Settings, Steering,
    TenantAdvertisement, TenantNetworks, Tenants,
};

use crate::config::ini::DEFAULT;
use crate::config::table::{Spec, Table, options};
use crate::config::value::{Facility, Value};
use crate::ovsdb::Remotes;

pub(super) const OVN: &str = "ovn";
pub(super) const LOCAL_OVN: &str = "local_ovn_cluster";

const PRIVATE_KEY: &str = "/etc/pki/tls/private/ovn_bgp_agent.key";
const CERTIFICATE: &str = "/etc/pki/tls/certs/ovn_bgp_agent.crt";
const CA_CERT: &str = "/etc/ipa/ca.crt";

options! {
    /// Holds every option of a node. `docs/configuration.md` says what each one does.
    #[derive(Debug)]
    pub struct Config {
        pub logging: Logging,
        pub rules: Rules,
    }
    const GENERAL: Spec<Config> = |config| config;

    driver: Driver = Driver::default(), DEFAULT;
    exposing_method: ExposingMethod = ExposingMethod::default(), DEFAULT, Providers;
    reconcile_interval: Duration = Duration::from_secs(300), DEFAULT;
    frr_reconcile_interval: Duration = Duration::from_secs(15), DEFAULT;
    expose_tenant_networks: bool = false, DEFAULT, Providers;
    expose_ipv6_gua_tenant_networks: bool = false, DEFAULT, Providers;
    advertisement_method_tenant_networks: TenantAdvertisement = TenantAdvertisement::default(), DEFAULT, Providers;
    require_snat_disabled_for_tenant_networks: bool = false, DEFAULT, Northbound;
    address_scopes: Vec<String> = Vec::new(), DEFAULT, Bgp;
    ovsdb_connection: Option<Remotes> = None, DEFAULT;
    ovsdb_connection_timeout: Duration = Duration::from_secs(180), DEFAULT;
    bgp_as as "bgp_AS": Asn = Settings::default().asn, DEFAULT, Bgp;
    bgp_router_id: Option<Ipv4Addr> = None, DEFAULT;
    bgp_nic: IfName = Settings::default().nic, DEFAULT, Bgp;
    bgp_vrf: IfName = Settings::default().vrf, DEFAULT, Bgp;
    bgp_vrf_table_id: u32 = Settings::default().vrf_table, DEFAULT, Bgp;
    clear_vrf_routes_on_startup: bool = false, DEFAULT, Bgp;
    delete_vrf_on_disconnect: bool = Settings::default().evpn.delete_vrf_on_disconnect, DEFAULT, Vxlan;
    expose_unannotated_networks: bool = Settings::default().evpn.expose_unannotated, DEFAULT, Vxlan;
    evpn_local_ip: Option<IpAddr> = None, DEFAULT, Vxlan;
    evpn_nic: Option<IfName> = None, DEFAULT, Vxlan;
    evpn_udp_dstport: u16 = Settings::default().evpn.udp_port, DEFAULT, Vxlan;

    metrics_listen: Option<SocketAddr> = None, DEFAULT;
    protected_prefixes: Vec<IpNet> = Vec::new(), DEFAULT;
    steering: Steering = Steering::default(), DEFAULT, Providers;
    announce_with: AnnounceWith = AnnounceWith::default(), DEFAULT, Providers;
    max_stale_age: Option<Duration> = None, DEFAULT;
    max_hold_age: Duration = Settings::default().max_hold_age, DEFAULT;
    frr_socket_dir: PathBuf = "/run/frr".into(), DEFAULT;
    /// Use [`Config::ovs_dir`], which also finds the directory when this is not set.
    ovs_run_dir: Option<PathBuf> = None, DEFAULT;
    state_dir: PathBuf = "/run/ovn-reconciler".into(), DEFAULT;

    ovn_sb_connection: Option<Remotes> = None, OVN, Southbound;
    ovn_sb_private_key: PathBuf = PRIVATE_KEY.into(), OVN, Southbound;
    ovn_sb_certificate: PathBuf = CERTIFICATE.into(), OVN, Southbound;
    ovn_sb_ca_cert: PathBuf = CA_CERT.into(), OVN, Southbound;
    ovn_nb_connection: Option<Remotes> = None, OVN, Northbound;
    ovn_nb_private_key: PathBuf = PRIVATE_KEY.into(), OVN, Northbound;
    ovn_nb_certificate: PathBuf = CERTIFICATE.into(), OVN, Northbound;
    ovn_nb_ca_cert: PathBuf = CA_CERT.into(), OVN, Northbound;

    local_nb_connection as "ovn_nb_connection": Option<Remotes> = None, LOCAL_OVN, LocalOvn;
    external_nics: Vec<IfName> = Vec::new(), LOCAL_OVN, LocalOvn;
    peer_ips: Vec<IpAddr> = Vec::new(), LOCAL_OVN, LocalOvn;
    provider_networks_pool_prefixes: Vec<IpNet> = Settings::default().local_ovn.pool, LOCAL_OVN, LocalOvn;
    bfd: bool = Settings::default().local_ovn.bfd, LOCAL_OVN, LocalOvn;
    bgp_chassis_id: String = Settings::default().local_ovn.chassis_id, LOCAL_OVN, LocalOvn;

    root_helper: String = "sudo".into(), "agent", Nobody;
}

options! {
    /// Holds the options that say where the daemon's logs go.
    #[derive(Debug)]
    pub struct Logging {}
    const LOGGING: Spec<Config> = |config| config.logging;

    debug: bool = false, DEFAULT;
    log_file: Option<PathBuf> = None, DEFAULT;
    log_dir: Option<PathBuf> = None, DEFAULT;
    use_stderr: bool = false, DEFAULT;
    use_journal: bool = false, DEFAULT;
    use_syslog: bool = false, DEFAULT;
    use_json: bool = false, DEFAULT;
    syslog_log_facility: Facility = Facility::default(), DEFAULT, Syslog;
}

/// Names the configurations in which an option has an effect. In the others, a bad value is only a warning.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum UsedBy {
    Nobody,
    /// Every driver but the EVPN one.
    Bgp,
    /// The Southbound and Northbound BGP drivers.
    Providers,
    Northbound,
    /// Every driver but the Northbound one.
    Southbound,
    /// Every mode that makes VXLAN devices.
    Vxlan,
    LocalOvn,
    Syslog,
}

impl Table for Config {
    type Section = &'static str;
    type UsedBy = UsedBy;

    fn meets(&self, condition: UsedBy) -> bool {
        let northbound = self.driver == Driver::Northbound;
        let overlay = matches!(
            self.exposing_method,
            ExposingMethod::Vrf | ExposingMethod::L2vni | ExposingMethod::Dynamic
        );
        match condition {
            UsedBy::Nobody => false,
            UsedBy::Bgp => self.driver != Driver::Evpn,
            UsedBy::Providers => northbound || self.driver == Driver::Southbound,
            UsedBy::Northbound => northbound,
            UsedBy::Southbound => !northbound,
            UsedBy::Vxlan => self.driver == Driver::Evpn || northbound && overlay,
            UsedBy::LocalOvn => northbound && self.exposing_method == ExposingMethod::Ovn,
            UsedBy::Syslog => self.logging.use_syslog || self.logging.use_journal,
        }
    }
}

/// Options of ovn-bgp-agent's libraries that mean nothing here. A `*` stands for any text.
pub(crate) const IGNORED_OPTIONS: &[&str] = &[
    "config_source",
    "default_log_levels",
    "graceful_shutdown_timeout",
    "instance_*format",
    "log_color",
    "log_config_append",
    "log_date_format",
    "log_options",
    "log_rotate_*",
    "log_rotation_type",
    "logging_*",
    "max_logfile_*",
    "publish_errors",
    "rate_limit_*",
    "watch_log_file",
];

/// Options that ovn-bgp-agent once had or that deployment tools write for it, with their sections.
pub(crate) const RETIRED_OPTIONS: &[(&str, &str)] =
    &[("agent", "root_helper_daemon"), ("agent", "use_helper_for_ns_read"), (LOCAL_OVN, "ovn_sb_connection")];

pub(crate) const IGNORED_SECTIONS: &[&str] = &["privsep", "privsep_ovs_vsctl", "privsep_vtysh"];

/// Tells whether the name is one of those that are accepted in silence and have no effect.
pub(super) fn is_ignored(section: &str, key: &str) -> bool {
    let matches = |pattern: &&str| match pattern.split_once('*') {
        Some((start, end)) => key.starts_with(start) && key.ends_with(end),
        None => key == *pattern,
    };
    RETIRED_OPTIONS.contains(&(section, key)) || section == DEFAULT && IGNORED_OPTIONS.iter().any(matches)
}

pub(crate) fn specs() -> impl Iterator<Item = &'static Spec<Config>> {
    GENERAL.iter().chain(LOGGING)
}

pub(super) fn spec(section: &str, key: &str) -> Option<&'static Spec<Config>> {
    specs().find(|spec| spec.section == section && spec.key == key)
}

impl Config {
    /// Returns the options that decide what is desired.
    pub fn settings(&self) -> Settings {
        let expose = match (self.expose_tenant_networks, self.expose_ipv6_gua_tenant_networks) {
            (true, _) => TenantNetworks::All,
            (false, true) => TenantNetworks::GlobalIpv6,
            (false, false) => TenantNetworks::None,
        };
        Settings {
            driver: self.driver,
            method: if self.meets(UsedBy::Providers) {
                self.exposing_method
            } else {
                ExposingMethod::default()
            },
            asn: self.bgp_as,
            router_id: self.bgp_router_id,
            nic: self.bgp_nic,
            vrf: self.bgp_vrf,
            vrf_table: self.bgp_vrf_table_id,
            steering: self.steering,
            announce_with: self.announce_with,
            tenants: Tenants {
                expose,
                advertisement: self.advertisement_method_tenant_networks,
                require_snat_disabled: self.require_snat_disabled_for_tenant_networks,
                address_scopes: self.address_scopes.clone(),
            },
            rules: self.rules.clone(),
            max_hold_age: self.max_hold_age,
            protected_prefixes: self.protected_prefixes.iter().map(IpNet::trunc).collect(),
            ovn_servers: self.database_hosts().flat_map(str::parse).collect(),
            evpn: EvpnSettings {
                local_ip: self.evpn_local_ip,
                nic: self.evpn_nic,
                udp_port: self.evpn_udp_dstport,
                delete_vrf_on_disconnect: self.delete_vrf_on_disconnect,
                expose_unannotated: self.expose_unannotated_networks,
            },
            local_ovn: LocalOvnSettings {
                external_nics: self.external_nics.clone(),
                peer_ips: self.peer_ips.clone(),
                pool: self.provider_networks_pool_prefixes.clone(),
                chassis_id: self.bgp_chassis_id.clone(),
                bfd: self.bfd,
            },
        }
    }
}
