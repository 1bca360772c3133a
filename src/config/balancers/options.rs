//! The tables of options. To add one, add its entry here and describe it in `docs/configuration.md`.

use std::convert::Infallible;
use std::path::PathBuf;
use std::time::Duration;

use reconcilers::db::Replica;
use reconcilers::lb::{Northbound, Southbound};
use reqwest::Url;

use self::Lookup::{AuthType, Credential, Inherited, Own};
use super::values::{Interfaces, Seconds, Secret, Timeout, TlsVersion};
use crate::config::table::{self, Spec, Table, options};
use crate::config::value::Value;
use crate::db_source::DbSources;
use crate::ovsdb::{self, Member, Remotes, Tls};

pub(super) const OVN: &str = "ovn";
pub(super) const DRIVER_AGENT: &str = "driver_agent";
/// The section of our own options. Octavia ignores it.
pub(super) const OWN: &str = "ovn_reconciler";
pub(super) const SERVICE_AUTH: &str = "service_auth";
pub(super) const NEUTRON: &str = "neutron";

options! {
    /// Holds every option of the load balancers. It has no `Debug`, because it holds passwords.
    pub struct BalancerOptions {
        pub octavia: AccountOptions,
        pub neutron: AccountOptions,
    }
    const GENERAL: Spec<BalancerOptions> = |options| options;

    ovn_nb_connection: Remotes = on_this_host(6641), OVN;
    ovn_nb_private_key: Option<PathBuf> = None, OVN;
    ovn_nb_certificate: Option<PathBuf> = None, OVN;
    ovn_nb_ca_cert: Option<PathBuf> = None, OVN;
    ovn_sb_connection: Remotes = on_this_host(6642), OVN;
    ovn_sb_private_key: Option<PathBuf> = None, OVN;
    ovn_sb_certificate: Option<PathBuf> = None, OVN;
    ovn_sb_ca_cert: Option<PathBuf> = None, OVN;
    ovsdb_connection_timeout: Duration as Seconds = Duration::from_secs(180), OVN;
    probe_milliseconds as "ovsdb_probe_interval": u32 = 60_000, OVN;
    max_retry_seconds as "ovsdb_retry_max_interval": u32 = 8, OVN;

    status_socket_path: PathBuf = "/var/run/octavia/status.sock".into(), DRIVER_AGENT;

    poll_interval: Duration as Seconds = Duration::from_secs(2), OWN;
    audit_interval: Duration as Seconds = Duration::from_secs(300), OWN;
    report_timeout: Duration as Seconds = Duration::from_secs(30), OWN;
}

options! {
    /// Holds keystoneauth's options for reaching one service. It has no `Debug`, because it holds a password.
    pub struct AccountOptions {
        /// The section that describes the service: `[service_auth]` for Octavia, or `[neutron]`.
        pub section: &'static str,
        /// The section that an operator should check if the credentials are refused.
        pub login_section: &'static str,
        /// The environment variable that `cafile` came from, if no section sets it.
        pub ca_variable: Option<&'static str>,
        pub(super) files: Vec<PathBuf>,
    }
    const ACCOUNT: Spec<AccountOptions> = |account| account;

    auth_section: Option<String> = None, Inherited, Keystone;
    auth_type or "auth_plugin": Option<String> = None, AuthType;
    auth_url: Option<Url> = None, Credential, Keystone;
    user_id: Option<String> = None, Credential, Keystone;
    username or "user_name" or "user-name": Option<String> = None, Credential, UserName;
    user_domain_id: Option<String> = None, Credential, UserName;
    user_domain_name: Option<String> = None, Credential, UserName;
    default_domain_id: Option<String> = None, Credential, AnyName;
    default_domain_name: Option<String> = None, Credential, AnyName;

    password: Option<String> as Secret = None, Credential, Password;
    project_id or "tenant_id" or "tenant-id": Option<String> = None, Credential, Password;
    project_name or "tenant_name" or "tenant-name": Option<String> = None, Credential, ProjectName;
    project_domain_id: Option<String> = None, Credential, ProjectName;
    project_domain_name: Option<String> = None, Credential, ProjectName;
    system_scope: Option<String> = None, Credential, Password;
    trust_id: Option<String> = None, Credential, Password;
    domain_id: Option<String> = None, Credential, Password;
    domain_name: Option<String> = None, Credential, Password;

    application_credential_id: Option<String> = None, Credential, ApplicationCredential;
    application_credential_name: Option<String> = None, Credential, CredentialName;
    application_credential_secret: Option<String> as Secret = None, Credential, ApplicationCredential;

    region_name: Option<String> = None, Inherited;
    /// The interfaces are in order of preference.
    valid_interfaces or "interface" or "endpoint_type": Vec<String> as Interfaces = Vec::new(), Inherited;
    endpoint_override or "endpoint": Option<Url> = None, Own;
    service_type: String = String::new(), Own;
    service_name: Option<String> = None, Own;

    cafile or "ca_certificates_file": Option<PathBuf> = None, Inherited;
    certfile: Option<PathBuf> = None, Inherited;
    keyfile: Option<PathBuf> = None, Inherited;
    insecure: bool = false, Inherited;
    tls_min_version: TlsVersion = TlsVersion::V1_2, Inherited;
    timeout: Duration as Timeout = Duration::from_secs(60), Inherited;
}

/// Says in which sections an option of an account is looked for.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Lookup {
    /// Only in the service's own section.
    Own,
    /// In the service's own section and then, unless that names a Keystone of its own, in `[service_auth]`.
    Inherited,
    /// In the section that `auth_section` names. Without one, this is the same as `Inherited`.
    Credential,
    /// Where a credential is looked for, and at last in `[service_auth]`.
    AuthType,
}

/// Names the kinds of login that use an option.
#[derive(Clone, Copy)]
pub(crate) enum UsedBy {
    Keystone,
    Password,
    ApplicationCredential,
    /// The login has no id for the user. The next two say the same of the project and the application credential.
    UserName,
    ProjectName,
    CredentialName,
    /// The user or the project is given by name.
    AnyName,
}

impl Table for BalancerOptions {
    type Section = &'static str;
    type UsedBy = Infallible;

    fn meets(&self, condition: Infallible) -> bool {
        match condition {}
    }
}

impl Table for AccountOptions {
    type Section = Lookup;
    type UsedBy = UsedBy;

    fn meets(&self, condition: UsedBy) -> bool {
        match condition {
            UsedBy::Keystone => !self.has_no_login(),
            UsedBy::Password => self.has_password_login(),
            UsedBy::ApplicationCredential => self.has_application_credential(),
            UsedBy::UserName => {
                self.user_id.is_none() && (self.has_password_login() || self.meets(UsedBy::CredentialName))
            }
            UsedBy::ProjectName => self.has_password_login() && self.project_id.is_none(),
            UsedBy::CredentialName => {
                self.has_application_credential() && self.application_credential_id.is_none()
            }
            UsedBy::AnyName => self.meets(UsedBy::UserName) || self.meets(UsedBy::ProjectName),
        }
    }
}

/// The values of `auth_type` that mean that the service needs no token.
pub(super) const NO_LOGIN: [&str; 2] = ["none", "noauth"];

impl AccountOptions {
    pub(crate) fn has_no_login(&self) -> bool {
        self.auth_type.as_deref().is_some_and(|auth_type| NO_LOGIN.contains(&auth_type))
    }

    pub(crate) fn has_password_login(&self) -> bool {
        matches!(self.auth_type.as_deref(), Some("password" | "v3password"))
    }

    pub(crate) fn has_application_credential(&self) -> bool {
        self.auth_type.as_deref() == Some("v3applicationcredential")
    }

    /// Prints the account's section. Of the many options for logging in, it shows only those in use.
    fn to_toml(&self) -> String {
        let is_in_use = |spec: &Spec<Self>| spec.is_used_in(self) && (spec.get)(self).is_some();
        let shown = ACCOUNT.iter().filter(|spec| spec.used_by.is_none() || is_in_use(spec));
        format!("\n[{}]\n{}", self.section, shown.map(|spec| spec.to_toml(self)).collect::<String>())
    }
}

impl BalancerOptions {
    /// Prints every option with its effective value. Secrets are left out.
    pub fn to_toml(&self) -> String {
        let general = table::to_toml(self, GENERAL.iter());
        [general.trim_start(), &self.octavia.to_toml(), &self.neutron.to_toml()].concat()
    }

    /// Puts the servers that the command line names in place of the configured ones.
    pub(crate) fn use_servers_of(&mut self, given: &DbSources) {
        self.ovn_nb_connection = given.remotes(Northbound::LAYOUT).unwrap_or(self.ovn_nb_connection.clone());
        self.ovn_sb_connection = given.remotes(Southbound::LAYOUT).unwrap_or(self.ovn_sb_connection.clone());
    }

    pub fn northbound(&self) -> ovsdb::Options {
        let files = [&self.ovn_nb_private_key, &self.ovn_nb_certificate, &self.ovn_nb_ca_cert];
        self.connection(&self.ovn_nb_connection, files)
    }

    pub fn southbound(&self) -> ovsdb::Options {
        let files = [&self.ovn_sb_private_key, &self.ovn_sb_certificate, &self.ovn_sb_ca_cert];
        self.connection(&self.ovn_sb_connection, files)
    }

    fn connection(&self, remotes: &Remotes, files: [&Option<PathBuf>; 3]) -> ovsdb::Options {
        let tls = match files.map(Option::clone) {
            [Some(private_key), Some(certificate), Some(ca_cert)] => {
                Some(Tls { private_key, certificate, ca_cert })
            }
            _ => None,
        };
        ovsdb::Options {
            tls,
            timeout: self.ovsdb_connection_timeout,
            probe: (self.probe_milliseconds > 0)
                .then(|| Duration::from_millis(self.probe_milliseconds.into())),
            max_backoff: Duration::from_secs(self.max_retry_seconds.into()),
            ..ovsdb::Options::new(remotes.clone())
        }
    }
}

fn on_this_host(port: u16) -> Remotes {
    Member::Tcp { host: "127.0.0.1".to_owned(), port }.into()
}
