//! The named algorithms of `--algorithm-provider` and `algorithmSource.provider`.

use crate::document::wording::{did_you_mean, join, quoted};
use crate::{Policy, Strategy};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Provider {
    Default,
    ClusterAutoscaler,
}

impl Provider {
    pub const ALL: [Self; 2] = [Self::Default, Self::ClusterAutoscaler];

    pub fn name(self) -> &'static str {
        match self {
            Self::Default => "DefaultProvider",
            Self::ClusterAutoscaler => "ClusterAutoscalerProvider",
        }
    }
}

/// A provider or a preset that does not exist.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{} is not one of {}{}", quoted(given), join(known), did_you_mean(given, known.clone()))]
pub struct UnknownName {
    pub(crate) given: String,
    pub(crate) known: Vec<&'static str>,
}

/// The default policy, which `ClusterAutoscalerProvider` switches to MostAllocated.
pub fn provider_policy(name: &str) -> Result<Policy, UnknownName> {
    let unknown =
        || UnknownName { given: name.into(), known: Provider::ALL.map(Provider::name).into() };
    let provider = Provider::ALL.into_iter().find(|it| it.name() == name).ok_or_else(unknown)?;
    let mut policy = Policy::default();
    if provider == Provider::ClusterAutoscaler {
        for profile in &mut policy.profiles {
            profile.args.fit.strategy = Strategy::MostAllocated;
        }
    }
    Ok(policy)
}
