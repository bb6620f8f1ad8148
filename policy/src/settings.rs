//! What a document says about the process, as opposed to the policy.

use std::fmt;
use std::time::Duration;

/// kube-scheduler's defaults. Generated files repeat them without meaning anything by it.
pub(crate) const UPSTREAM_LEASE_DURATION: Duration = Duration::from_secs(15);
pub(crate) const UPSTREAM_RENEW_DEADLINE: Duration = Duration::from_secs(10);
pub(crate) const UPSTREAM_RETRY_PERIOD: Duration = Duration::from_secs(2);

/// Each is `None` when the document leaves it out, or gives it as zero or empty.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Settings {
    pub kubeconfig: Option<String>,
    /// Also `None` when negative, which is how kube-scheduler is told to have no limit.
    pub qps: Option<f32>,
    pub burst: Option<u32>,
    pub leader_elect: Option<bool>,
    /// Also `None` when it is kube-scheduler's default of 15s.
    pub lease_duration: Option<Duration>,
    /// Also `None` when it is kube-scheduler's default of 2s.
    pub retry_period: Option<Duration>,
    /// Berth takes no Lease. A conversion keeps the name, or a second kube-scheduler that was
    /// given the result would contend for the first one's.
    pub lease_name: Option<String>,
    pub lease_namespace: Option<String>,
    /// Where `algorithmSource` points, if the Policy is not in the same text.
    pub policy_source: Option<PolicySource>,
    pub carried: Carried,
}

/// What means nothing to Berth, but does to a kube-scheduler that is given a conversion.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Carried {
    pub(crate) parallelism: Option<i32>,
    pub(crate) percentage_of_nodes_to_score: Option<u8>,
    /// By position, since a flag can rename a profile. Empty if no profile has its own.
    pub(crate) profile_percentages: Vec<Option<u8>>,
    pub(crate) enable_profiling: Option<bool>,
    pub(crate) enable_contention_profiling: Option<bool>,
    pub(crate) delay_cache_until_active: Option<bool>,
    pub(crate) negative_qps: Option<f32>,
    pub(crate) content_type: Option<String>,
    pub(crate) accept_content_types: Option<String>,
    /// Also `None` when it is kube-scheduler's default of 10s.
    pub(crate) renew_deadline: Option<Duration>,
    /// A warning for each stated value that v1 has no place for.
    pub(crate) losses: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum PolicySource {
    File(String),
    /// The Policy is under the key `policy.cfg`.
    ConfigMap {
        namespace: String,
        name: String,
    },
}

impl fmt::Display for PolicySource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File(path) => write!(f, "file {}", path.escape_debug()),
            Self::ConfigMap { namespace, name } => {
                write!(f, "ConfigMap {}/{}", namespace.escape_debug(), name.escape_debug())
            }
        }
    }
}
