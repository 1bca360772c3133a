//! The `status` command.

use anyhow::Result;
use tracing::warn;

use super::args::{Flags, Format};
use super::output::Output;
use super::setup::{self, BALANCERS_STATE_DIR};
use crate::config::{Config, ConfigSources};

pub async fn ask(format: Format, flags: &Flags, sources: &ConfigSources) -> Result<Output> {
    let usual = Config::default().state_dir;
    // A bad file must not stop the question, because the daemon may have refused that very file.
    let configured = setup::load_config(flags, sources).map(|(config, _)| config.state_dir);
    let configured = configured.inspect_err(|error| warn!("{error:#}"));
    let mut dirs = vec![flags.state_dir.clone().or(configured.ok()).unwrap_or_else(|| usual.clone())];
    // If the node's service has never started here, the question is about the load balancers' service.
    if flags.state_dir.is_none() && dirs == [usual.clone()] && !usual.exists() {
        dirs.push(BALANCERS_STATE_DIR.into());
    }
    let status = crate::status::ask(&dirs).await?;
    let output = match format {
        Format::Text => Output::text(status.to_text()),
        Format::Json => Output::json(serde_json::to_value(&status)?),
    };
    Ok(output.with_work_left(!status.ready))
}
