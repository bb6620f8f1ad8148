//! The formats in which kube-scheduler has been configured.

use std::fmt;

/// Ordered by age, so that a feature's lifetime is a range.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Dialect {
    /// `kind: Policy`, with predicates and priorities.
    Policy,
    ComponentConfig,
    V1Alpha1,
    V1Alpha2,
    V1Beta1,
    V1Beta2,
    V1Beta3,
    V1,
    /// v1 and the two retired filters that Berth still enforces. It can say any resolved policy.
    Berth,
}

pub(crate) const CONFIGURATION_KIND: &str = "KubeSchedulerConfiguration";

impl Dialect {
    /// The dialects of kind `KubeSchedulerConfiguration`.
    pub(crate) const CONFIGURATIONS: [Self; 8] = [
        Self::ComponentConfig,
        Self::V1Alpha1,
        Self::V1Alpha2,
        Self::V1Beta1,
        Self::V1Beta2,
        Self::V1Beta3,
        Self::V1,
        Self::Berth,
    ];

    pub fn api_version(self) -> &'static str {
        match self {
            Self::Policy => "v1",
            Self::ComponentConfig => "componentconfig/v1alpha1",
            Self::V1Alpha1 => "kubescheduler.config.k8s.io/v1alpha1",
            Self::V1Alpha2 => "kubescheduler.config.k8s.io/v1alpha2",
            Self::V1Beta1 => "kubescheduler.config.k8s.io/v1beta1",
            Self::V1Beta2 => "kubescheduler.config.k8s.io/v1beta2",
            Self::V1Beta3 => "kubescheduler.config.k8s.io/v1beta3",
            Self::V1 => "kubescheduler.config.k8s.io/v1",
            Self::Berth => "berth/v1",
        }
    }

    /// The shortest name that tells the dialect from the others.
    pub(crate) fn short_name(self) -> &'static str {
        match self {
            Self::Policy => "a Policy",
            _ => self.api_version().trim_start_matches("kubescheduler.config.k8s.io/"),
        }
    }
}

impl fmt::Display for Dialect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Policy => f.write_str("legacy Policy"),
            _ => write!(f, "{CONFIGURATION_KIND} {}", self.short_name()),
        }
    }
}
