//! The extension points, and which plugins implement each.

use std::fmt;

use crate::{Plugin, Plugins};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ExtensionPoint {
    PreEnqueue,
    QueueSort,
    PreFilter,
    Filter,
    PostFilter,
    PreScore,
    Score,
    Reserve,
    Permit,
    PreBind,
    Bind,
    PostBind,
}

impl ExtensionPoint {
    /// In the order in which a pod meets them.
    pub const ALL: [Self; 12] = [
        Self::PreEnqueue,
        Self::QueueSort,
        Self::PreFilter,
        Self::Filter,
        Self::PostFilter,
        Self::PreScore,
        Self::Score,
        Self::Reserve,
        Self::Permit,
        Self::PreBind,
        Self::Bind,
        Self::PostBind,
    ];

    /// The point's key under `plugins`.
    pub fn name(self) -> &'static str {
        match self {
            Self::PreEnqueue => "preEnqueue",
            Self::QueueSort => "queueSort",
            Self::PreFilter => "preFilter",
            Self::Filter => "filter",
            Self::PostFilter => "postFilter",
            Self::PreScore => "preScore",
            Self::Score => "score",
            Self::Reserve => "reserve",
            Self::Permit => "permit",
            Self::PreBind => "preBind",
            Self::Bind => "bind",
            Self::PostBind => "postBind",
        }
    }
}

impl fmt::Display for ExtensionPoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl Plugin {
    pub fn extension_points(self) -> &'static [ExtensionPoint] {
        use ExtensionPoint::*;
        match self {
            Self::SchedulingGates => &[PreEnqueue],
            Self::PrioritySort => &[QueueSort],
            Self::NodeUnschedulable | Self::NodeName | Self::NodeLabel | Self::ServiceAffinity => {
                &[Filter]
            }
            Self::TaintToleration => &[Filter, PreScore, Score],
            Self::NodeAffinity
            | Self::NodeResourcesFit
            | Self::PodTopologySpread
            | Self::InterPodAffinity => &[PreFilter, Filter, PreScore, Score],
            Self::NodePorts
            | Self::VolumeRestrictions
            | Self::NodeVolumeLimits
            | Self::VolumeZone => &[PreFilter, Filter],
            Self::VolumeBinding => &[PreFilter, Filter, PreScore, Score, Reserve, PreBind],
            Self::DynamicResources => {
                &[PreEnqueue, PreFilter, Filter, PostFilter, Reserve, PreBind]
            }
            Self::DefaultPreemption => &[PreEnqueue, PostFilter],
            Self::NodeResourcesBalancedAllocation => &[PreScore, Score],
            Self::ImageLocality => &[Score],
            Self::DefaultBinder => &[Bind],
        }
    }

    pub fn extends(self, point: ExtensionPoint) -> bool {
        self.extension_points().contains(&point)
    }
}

impl Plugins {
    /// The plugins at one point, in order.
    pub fn at(&self, point: ExtensionPoint) -> Vec<Plugin> {
        use ExtensionPoint::*;
        match point {
            PreEnqueue => self.pre_enqueue.clone(),
            QueueSort => self.queue_sort.clone(),
            PreFilter => self.pre_filter.clone(),
            Filter => self.filter.clone(),
            PostFilter => self.post_filter.clone(),
            PreScore => self.pre_score.clone(),
            Score => self.score.iter().map(|entry| entry.name).collect(),
            Reserve => self.reserve.clone(),
            PreBind => self.pre_bind.clone(),
            Bind => self.bind.clone(),
            Permit | PostBind => Vec::new(),
        }
    }

    pub(crate) fn from_fn(
        at: impl Fn(ExtensionPoint) -> Vec<Plugin>,
        weight: impl Fn(Plugin) -> i32,
    ) -> Self {
        use ExtensionPoint::*;
        let weighted = |name| crate::WeightedPlugin { name, weight: weight(name) };
        Self {
            pre_enqueue: at(PreEnqueue),
            queue_sort: at(QueueSort),
            pre_filter: at(PreFilter),
            filter: at(Filter),
            post_filter: at(PostFilter),
            pre_score: at(PreScore),
            score: at(Score).into_iter().map(weighted).collect(),
            reserve: at(Reserve),
            pre_bind: at(PreBind),
            bind: at(Bind),
        }
    }
}
