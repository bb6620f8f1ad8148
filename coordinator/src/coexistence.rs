//! Keeps Berth from serving `default-scheduler` while another scheduler does.

use std::sync::Arc;
use std::time::Duration;

use berth_cluster::ApiCluster;
use berth_policy::{DEFAULT_SCHEDULER_NAME, Policy};

use crate::driver::{Handle, Stopped};
use crate::scheduler::Input;

/// kube-scheduler renews its Lease this often.
const POLL: Duration = Duration::from_secs(2);
const RENAME: &str =
    "to run beside kube-scheduler, give the profile another name, as --scheduler-name berth does";

/// Whether this member may serve the name `default-scheduler`.
#[derive(Clone)]
pub enum DefaultScheduler {
    /// The cluster is in memory, so there is no one to collide with.
    Free,
    /// Nothing shows that this is the only copy: three lone copies on three control-plane hosts
    /// would each lead.
    Forbidden,
    /// Unless kube-scheduler's Lease is being renewed.
    UnlessLeased(Arc<ApiCluster>),
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Objection {
    #[error(
        "the profile default-scheduler needs leader election explicitly off, to confirm that this is the only \
         copy of Berth: pass --leader-elect=false, or set leaderElection.leaderElect to false; {RENAME}"
    )]
    MayHaveTwins,
    #[error(
        "kube-scheduler ({0:?}) is renewing the Lease kube-system/kube-scheduler, so the profile default-scheduler \
         would race it; to replace kube-scheduler, stop it first; {RENAME}"
    )]
    Leased(String),
    #[error(
        "the profile default-scheduler needs the Lease kube-system/kube-scheduler to be readable: {0}"
    )]
    Unknown(String),
}

impl DefaultScheduler {
    pub(crate) async fn check(&self, policy: &Policy) -> Result<(), Objection> {
        match self {
            _ if policy.profile_index(DEFAULT_SCHEDULER_NAME).is_none() => Ok(()),
            Self::Free => Ok(()),
            Self::Forbidden => Err(Objection::MayHaveTwins),
            Self::UnlessLeased(cluster) => match cluster.kube_scheduler_is_renewing().await {
                Ok(None) => Ok(()),
                Ok(Some(holder)) => Err(Objection::Leased(holder)),
                Err(error) => Err(Objection::Unknown(error.to_string())),
            },
        }
    }

    /// kube-scheduler may come back at any time, so the Lease is read for as long as it matters.
    pub(crate) async fn enforce(self, core: Handle) -> Result<(), Stopped> {
        let mut policies = core.policies.clone();
        let mut last = None;
        loop {
            let active = policies.borrow_and_update().active().cloned();
            let wanted = active
                .filter(|version| version.policy.profile_index(DEFAULT_SCHEDULER_NAME).is_some());
            let verdict = match &wanted {
                Some(version) => Some(self.check(&version.policy).await),
                None => None,
            };
            // An API server that is briefly away is no sign of kube-scheduler.
            let is_blip =
                matches!((&verdict, &last), (Some(Err(Objection::Unknown(_))), Some(Ok(()))));
            if verdict != last && !is_blip {
                if let Some(Err(objection)) = &verdict {
                    tracing::error!("leaving the pods of default-scheduler alone: {objection}");
                }
                core.send(Input::YieldDefault(verdict != Some(Ok(())))).await?;
                last = verdict;
            }
            if let Ok(changed) = tokio::time::timeout(POLL, policies.changed()).await {
                changed.map_err(|_| Stopped)?;
            }
        }
    }
}
