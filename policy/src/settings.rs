//! What a document says about the process, as opposed to the policy.

use std::fmt;
use std::time::Duration;

/// kube-scheduler's defaults. Generated files repeat them without meaning anything by it.
pub(crate) const UPSTREAM_LEASE_DURATION: Duration = Duration::from_secs(15);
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
