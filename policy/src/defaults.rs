//! kube-scheduler 1.34's defaults.

use std::time::Duration;

use crate::model::*;
use crate::{ExtensionPoint, Name, Plugin};

impl Default for Policy {
    /// The policy of a Berth that is given no configuration.
    fn default() -> Self {
        Self {
            profiles: vec![Profile::with_defaults("berth")],
            pod_initial_backoff_seconds: 1,
            pod_max_backoff_seconds: 10,
            extenders: Vec::new(),
        }
    }
}

impl Profile {
    /// kube-scheduler 1.34's default profile, under the given name.
    pub fn with_defaults(scheduler_name: &str) -> Self {
        Self {
            scheduler_name: scheduler_name.into(),
            plugins: Plugins::from_fn(default_plugins_at, Plugin::default_weight),
            args: PluginArgs::default(),
        }
    }
}

pub(crate) fn default_plugins_at(point: ExtensionPoint) -> Vec<Plugin> {
    Plugin::defaults().filter(|plugin| plugin.extends(point)).collect()
}

impl Default for PluginArgs {
    fn default() -> Self {
        Self {
            fit: FitArgs::default(),
            balanced_resources: CPU_AND_MEMORY.into(),
            added_affinity: Default::default(),
            inter_pod_affinity: InterPodAffinityArgs::default(),
            default_spread: DefaultSpread::System,
            node_label: NodeLabelArgs::default(),
            service_affinity_labels: Vec::new(),
            preemption: PreemptionArgs::default(),
            volume_binding: VolumeBindingArgs::default(),
            dynamic_resources: DynamicResourcesArgs::default(),
        }
    }
}

const CPU_AND_MEMORY: [Name; 2] = [Name::new_static("cpu"), Name::new_static("memory")];

impl Default for FitArgs {
    fn default() -> Self {
        Self {
            ignored_resources: Vec::new(),
            ignored_resource_groups: Vec::new(),
            strategy: Strategy::LeastAllocated,
            resources: CPU_AND_MEMORY.map(|name| WeightedResource { name, weight: 1 }).into(),
        }
    }
}

impl Default for InterPodAffinityArgs {
    fn default() -> Self {
        Self { hard_pod_affinity_weight: 1, ignore_preferred_terms_of_existing_pods: false }
    }
}

impl Default for PreemptionArgs {
    fn default() -> Self {
        Self { min_candidate_nodes_percentage: 10, min_candidate_nodes_absolute: 100 }
    }
}

impl Default for VolumeBindingArgs {
    fn default() -> Self {
        Self { bind_timeout_seconds: 600 }
    }
}

impl Default for DynamicResourcesArgs {
    fn default() -> Self {
        Self { filter_timeout: Duration::from_secs(10) }
    }
}

impl SpreadRule {
    pub const HOSTNAME_KEY: &str = "kubernetes.io/hostname";
    pub const ZONE_KEY: &str = "topology.kubernetes.io/zone";

    /// A `ScheduleAnyway` rule with nothing else set.
    pub fn soft(topology_key: &str, max_skew: i32) -> Self {
        Self {
            topology_key: topology_key.into(),
            max_skew,
            when_unsatisfiable: WhenUnsatisfiable::ScheduleAnyway,
            min_domains: 1,
            honor_node_affinity: true,
            honor_node_taints: false,
        }
    }
}
