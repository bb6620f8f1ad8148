//! Every plugin name that some dialect knows, and each dialect's default plugins.

use std::fmt;
use std::ops::RangeInclusive;

use crate::document::wording::{did_you_mean, quoted};
use crate::{Dialect, ExtensionPoint, Plugin};

/// A plugin as a document names it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Named {
    Current(Plugin),
    Retired(Retired),
}

/// A plugin that no resolved policy holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Retired {
    LeastAllocated,
    MostAllocated,
    CapacityRatio,
    DefaultPodTopologySpread,
    SelectorSpread,
    PreferAvoidPods,
    ResourceLimits,
    EbsLimits,
    GcePdLimits,
    AzureDiskLimits,
    CinderLimits,
}

impl Retired {
    const ALL: [Self; 11] = [
        Self::LeastAllocated,
        Self::MostAllocated,
        Self::CapacityRatio,
        Self::DefaultPodTopologySpread,
        Self::SelectorSpread,
        Self::PreferAvoidPods,
        Self::ResourceLimits,
        Self::EbsLimits,
        Self::GcePdLimits,
        Self::AzureDiskLimits,
        Self::CinderLimits,
    ];

    /// The plugin's name, and the first and last dialects that have it.
    fn facts(self) -> (&'static str, RangeInclusive<Dialect>) {
        use Dialect::*;
        match self {
            Self::LeastAllocated => ("NodeResourcesLeastAllocated", Policy..=V1Beta1),
            Self::MostAllocated => ("NodeResourcesMostAllocated", Policy..=V1Beta1),
            Self::CapacityRatio => ("RequestedToCapacityRatio", Policy..=V1Beta1),
            Self::DefaultPodTopologySpread => ("DefaultPodTopologySpread", Policy..=V1Alpha2),
            Self::SelectorSpread => ("SelectorSpread", V1Beta1..=V1Beta3),
            Self::PreferAvoidPods => ("NodePreferAvoidPods", Policy..=V1Beta1),
            Self::ResourceLimits => ("NodeResourceLimits", Policy..=V1Alpha2),
            Self::EbsLimits => ("EBSLimits", Policy..=Berth),
            Self::GcePdLimits => ("GCEPDLimits", Policy..=Berth),
            Self::AzureDiskLimits => ("AzureDiskLimits", Policy..=Berth),
            Self::CinderLimits => ("CinderLimits", Policy..=Berth),
        }
    }

    pub fn is_volume_limit(self) -> bool {
        matches!(
            self,
            Self::EbsLimits | Self::GcePdLimits | Self::AzureDiskLimits | Self::CinderLimits
        )
    }
}

impl From<Plugin> for Named {
    fn from(plugin: Plugin) -> Self {
        Self::Current(plugin)
    }
}

impl From<Retired> for Named {
    fn from(plugin: Retired) -> Self {
        Self::Retired(plugin)
    }
}

impl fmt::Display for Named {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl Named {
    fn all() -> impl Iterator<Item = Self> {
        Plugin::ALL.map(Self::Current).into_iter().chain(Retired::ALL.map(Self::Retired))
    }

    /// The plugin of that name in any dialect.
    pub fn find(name: &str) -> Option<Self> {
        Self::all().find(|plugin| plugin.name() == name)
    }

    /// The plugin of that name in one dialect, or why there is none.
    pub fn lookup(name: &str, dialect: Dialect) -> Result<Self, String> {
        let Some(plugin) = Self::find(name) else {
            let known = Self::all().filter(|plugin| plugin.exists_in(dialect));
            let hint = did_you_mean(name, known.map(Self::name));
            let hint =
                if hint.is_empty() { "; Berth has only the built-in plugins" } else { &hint };
            return Err(format!("plugin {} does not exist{hint}", quoted(name)));
        };
        if plugin.exists_in(dialect) {
            return Ok(plugin);
        }
        let version = dialect.short_name();
        Err(format!("plugin {name:?} does not exist in {version}; {}", plugin.instead(dialect)))
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Current(plugin) => plugin.name(),
            Self::Retired(plugin) => plugin.facts().0,
        }
    }

    pub fn extends(self, point: ExtensionPoint, dialect: Dialect) -> bool {
        use ExtensionPoint::*;
        let is_old = dialect != Dialect::Berth;
        match self {
            Self::Current(Plugin::NodeLabel) if is_old => matches!(point, Filter | Score),
            Self::Current(Plugin::ServiceAffinity) if is_old => {
                matches!(point, PreFilter | Filter | Score)
            }
            Self::Current(plugin) => plugin.extends(point),
            Self::Retired(plugin) if plugin.is_volume_limit() => {
                matches!(point, PreFilter | Filter)
            }
            Self::Retired(_) => matches!(point, PreScore | Score),
        }
    }

    fn exists_in(self, dialect: Dialect) -> bool {
        match self {
            Self::Current(Plugin::NodeLabel | Plugin::ServiceAffinity) => {
                dialect <= Dialect::V1Beta1 || dialect == Dialect::Berth
            }
            Self::Current(Plugin::SchedulingGates | Plugin::DynamicResources) => {
                dialect >= Dialect::V1Beta2
            }
            Self::Current(_) => true,
            Self::Retired(plugin) => plugin.facts().1.contains(&dialect),
        }
    }

    /// What to write in a dialect that lacks this plugin.
    fn instead(self, dialect: Dialect) -> &'static str {
        use Retired::*;
        match self {
            Self::Current(Plugin::NodeLabel) => "use NodeAffinity's addedAffinity",
            Self::Current(Plugin::ServiceAffinity) => "apiVersion berth/v1 has it, as a filter",
            Self::Current(_) => "Berth runs it there all the same",
            Self::Retired(LeastAllocated) => "use NodeResourcesFit, which scores so by default",
            Self::Retired(MostAllocated) => {
                "use NodeResourcesFit with scoringStrategy.type MostAllocated"
            }
            Self::Retired(CapacityRatio) => {
                "use NodeResourcesFit with scoringStrategy.type RequestedToCapacityRatio"
            }
            Self::Retired(SelectorSpread) if dialect < Dialect::V1Beta1 => {
                "it is named DefaultPodTopologySpread there"
            }
            Self::Retired(SelectorSpread | DefaultPodTopologySpread) => "use PodTopologySpread",
            Self::Retired(PreferAvoidPods) => "use a PreferNoSchedule taint",
            Self::Retired(ResourceLimits) => "it has no successor",
            Self::Retired(EbsLimits | GcePdLimits | AzureDiskLimits | CinderLimits) => {
                "NodeVolumeLimits does its work"
            }
        }
    }
}

/// The defaults of the dialects that keep them under `multiPoint`, with their weights.
pub fn multi_point_defaults(dialect: Dialect) -> Vec<(Named, i32)> {
    if dialect < Dialect::V1Beta3 {
        return Vec::new();
    }
    Plugin::defaults().map(|plugin| (plugin.into(), plugin.default_weight())).collect()
}

/// The defaults of the dialects that keep them point by point, with their weights.
///
/// The in-tree volume limits are left out: they would stand in for a disabled NodeVolumeLimits.
pub fn point_defaults(dialect: Dialect, point: ExtensionPoint) -> Vec<(Named, i32)> {
    use ExtensionPoint::*;
    use Plugin::*;
    let plugins: &[Plugin] = match point {
        _ if dialect >= Dialect::V1Beta3 => &[],
        Score => return score_defaults(dialect),
        QueueSort => &[PrioritySort],
        PreFilter => &[NodeResourcesFit, NodePorts, PodTopologySpread, InterPodAffinity],
        Filter if dialect <= Dialect::V1Alpha2 => &[
            NodeUnschedulable,
            NodeResourcesFit,
            NodeName,
            NodePorts,
            NodeAffinity,
            VolumeRestrictions,
            TaintToleration,
            NodeVolumeLimits,
            VolumeBinding,
            VolumeZone,
            InterPodAffinity,
            PodTopologySpread,
        ],
        Filter => &[
            NodeUnschedulable,
            NodeName,
            TaintToleration,
            NodeAffinity,
            NodePorts,
            NodeResourcesFit,
            VolumeRestrictions,
            NodeVolumeLimits,
            VolumeBinding,
            VolumeZone,
            PodTopologySpread,
            InterPodAffinity,
        ],
        PostFilter => &[DefaultPreemption],
        PreScore => &[InterPodAffinity, PodTopologySpread, TaintToleration],
        Bind => &[DefaultBinder],
        PreEnqueue | Reserve | Permit | PreBind | PostBind => &[],
    };
    plugins.iter().map(|&plugin| (plugin.into(), 1)).collect()
}

fn score_defaults(dialect: Dialect) -> Vec<(Named, i32)> {
    use Plugin::*;
    let common = [
        NodeResourcesBalancedAllocation,
        ImageLocality,
        InterPodAffinity,
        NodeAffinity,
        TaintToleration,
        // It scores nothing. It is here so that a conversion does not have to disable it.
        VolumeBinding,
    ];
    let least_allocated = (Retired::LeastAllocated.into(), 1);
    let avoid_pods = (Retired::PreferAvoidPods.into(), 10_000);
    let own = match dialect {
        Dialect::V1Beta2 => vec![(NodeResourcesFit.into(), 1), (PodTopologySpread.into(), 2)],
        Dialect::V1Beta1 => vec![least_allocated, avoid_pods, (PodTopologySpread.into(), 2)],
        _ => vec![
            least_allocated,
            avoid_pods,
            (Retired::DefaultPodTopologySpread.into(), 1),
            (PodTopologySpread.into(), 1),
        ],
    };
    common.into_iter().map(|plugin| (plugin.into(), 1)).chain(own).collect()
}
