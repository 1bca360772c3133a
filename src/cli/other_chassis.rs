//! `--chassis`: answers for any chassis from OVN's databases, with no Open vSwitch and no host.

use anyhow::{Context, Result, ensure};
use itertools::Itertools;
use reconcilers::bgp::explain::{Answer, Evidence};
use reconcilers::bgp::{self, Chassis, Desired, OvnDatabase};
use reconcilers::db::View;
use reconcilers::settings::Settings;
use reconcilers::snapshot::Snapshot;
use reconcilers::state::{Backend, Observed};
use tracing::warn;

use super::node::NodeRole;
use super::setup::Roles;
use crate::node::read_ovn;

/// How many names an unknown chassis is answered with.
const MAX_SUGGESTIONS: usize = 3;

/// OVN's rows, and what they mean for one chassis.
pub struct OtherChassis {
    snapshot: Snapshot,
    settings: Settings,
    desired: Desired,
}

impl OtherChassis {
    pub async fn read(roles: &Roles, name: &str) -> Result<Self> {
        let NodeRole { config, db_sources, record, .. } = roles
            .node()
            .context("--chassis is about a node's addresses; give its configuration with --config-file")?;
        ensure!(
            db_sources.ovs.is_none() && record.is_none(),
            "--chassis answers from OVN's databases alone; leave out --ovs and --from"
        );
        let settings = config.settings();
        let profile = bgp::profile(&settings);
        ensure!(
            !profile.uses(Backend::LocalOvn),
            "with exposing_method = ovn, what a node announces depends on its uplinks, which OVN does not record; \
             run the command on that node, without --chassis"
        );
        ensure!(
            db_sources.sb.is_some() || config.ovn_sb_connection.is_some(),
            "--chassis needs the Southbound database with every driver, for the chassis's host name and bridge \
             mappings; give it with --sb, or set ovn_sb_connection"
        );
        ensure!(
            profile.database() == OvnDatabase::Southbound
                || db_sources.nb.is_some()
                || config.ovn_nb_connection.is_some(),
            "the configured driver needs the Northbound database too; give it with --nb, or set ovn_nb_connection"
        );

        let all =
            Chassis::all_in(&db_sources.read_once(Chassis::LAYOUT, None, || config.southbound(None)).await?);
        let chassis = all.iter().find(|it| *it.name == *name).with_context(|| unknown_chassis(&all, name))?;
        let snapshot = Snapshot::new(View::unknown("it is not read"), read_ovn(config, db_sources).await?);
        let desired = bgp::desire_elsewhere(&snapshot, &settings, chassis);
        Ok(Self { snapshot, settings, desired })
    }

    /// Lists what the chassis should announce, and logs the warnings that it would give.
    pub fn prefixes(&self) -> String {
        self.desired.warnings().for_each(|warning| warn!("{warning}"));
        self.desired.to_prefixes()
    }

    pub fn explain(&self, what: &str) -> Answer {
        let Self { snapshot, settings, desired } = self;
        Evidence { snapshot, settings, desired, host: &Observed::default(), plan: None, is_live: false }
            .answer_alone(what)
    }
}

/// Says that no chassis has this name, and lists those whose name or host name is nearest to it.
fn unknown_chassis(all: &[Chassis], wanted: &str) -> String {
    let distance = |name: &str| strsim::levenshtein(wanted, name);
    let sorted = all.iter().sorted_by_cached_key(|Chassis { name, host, .. }| {
        let short_host = host.split('.').next().unwrap_or(host);
        (distance(name).min(distance(host)).min(distance(short_host)), name.clone())
    });
    let nearest =
        sorted.take(MAX_SUGGESTIONS).map(|it| format!("{:?} on host {:?}", it.name, it.host)).join(", ");
    let advice = if all.is_empty() {
        "it has none at all, so check that it is this cloud's".to_owned()
    } else {
        format!("the nearest are {nearest}")
    };
    format!("the Southbound database has no chassis named {wanted:?}; {advice}")
}
