//! Fetches from Octavia and Neutron the answers that a pure reader asks for, and writes changes to Neutron.

use anyhow::{Result, bail};
use reconcilers::lb::{self, Answer, Answers, Inputs, LbObject, Query, Reading, Unfinished};
use reconcilers::openstack::Port;
use reconcilers::plan::Change;

use super::Config;
use crate::openstack::{self, Neutron, Octavia};

pub struct Apis {
    pub(super) octavia: Octavia,
    pub(super) neutron: Neutron,
}

impl Apis {
    /// How many requests to Octavia an audit keeps going while someone waits for it.
    pub(super) const FAST_CONCURRENCY: usize = 6;

    pub fn new(config: &Config) -> Result<Self> {
        Ok(Self { octavia: Octavia::new(&config.octavia)?, neutron: Neutron::new(&config.neutron)? })
    }

    /// Adds to `inputs` all that Octavia and Neutron know, for a command that only looks.
    pub async fn read_once(&self, inputs: Inputs) -> Result<Inputs> {
        self.gather(|answers| lb::read_once(&inputs, answers)).await
    }

    /// Runs `reader` until it has all its answers, and returns its result.
    pub async fn gather<T>(&self, reader: impl Fn(&Answers) -> Reading<T>) -> Result<T> {
        self.gather_with(Self::FAST_CONCURRENCY, reader).await
    }

    pub(super) async fn gather_with<T>(
        &self,
        concurrency: usize,
        reader: impl Fn(&Answers) -> Reading<T>,
    ) -> Result<T> {
        let mut answers = Answers::default();
        loop {
            match reader(&answers) {
                Ok(result) => return Ok(result),
                Err(Unfinished::Doubt(why)) => bail!(why),
                Err(Unfinished::Ask(query)) => {
                    answers.insert(query.clone(), self.ask(&query, concurrency).await?)
                }
            }
        }
    }

    /// Makes one change in Neutron. A port that was made or changed is returned as it is now.
    pub(super) async fn write(&self, change: &Change<LbObject>) -> openstack::Result<Option<Port>> {
        let neutron = &self.neutron;
        match change.object() {
            LbObject::Port(Port { id: Some(id), .. }) if change.is_removal() => {
                neutron.delete_port(*id).await?
            }
            LbObject::Port(port) => return neutron.write_port(port).await.map(Some),
            LbObject::Refresh { floating_ip, .. } => neutron.refresh_floating_ip(*floating_ip).await?,
            _ => {}
        }
        Ok(None)
    }

    async fn ask(&self, query: &Query, concurrency: usize) -> openstack::Result<Answer> {
        let (Self { octavia, neutron }, mut answer) = (self, Answer::default());
        match query {
            Query::AllBalancers => answer.balancers = octavia.read_all(concurrency).await?,
            Query::Balancers(ids) => answer.balancers = octavia.read_each(ids, concurrency).await?,
            Query::PortsWith(field, values) => answer.ports = neutron.ports_with(field, values).await?,
            Query::Ports(ids) => answer.ports = neutron.ports(ids).await?,
            Query::Subnets(ids) => answer.subnets = neutron.subnets(ids).await?,
            Query::AllNetworks => answer.networks = neutron.network_ids().await?,
            Query::Segments(networks) => answer.segments = neutron.segments(networks).await?,
            Query::ConfirmAbsence(missing) => match neutron.confirm_absence(missing).await {
                Err(error) if !error.is_outage() => answer.doubt = Some(error.to_string()),
                other => other?,
            },
        }
        Ok(answer)
    }
}
