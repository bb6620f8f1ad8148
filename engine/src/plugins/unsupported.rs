//! Holds back pods that need something which Berth does not judge, so none is placed blindly.

use berth_policy::{Extender, Plugin, Policy, Profile};

use crate::model::{Demand, Resource};
use crate::reasons::Reasons;

const VOLUME_PLUGINS: [Plugin; 4] = [
    Plugin::VolumeBinding,
    Plugin::VolumeZone,
    Plugin::VolumeRestrictions,
    Plugin::NodeVolumeLimits,
];

pub fn objection(policy: &Policy, profile: &Profile, demand: &Demand) -> Option<String> {
    let plugins = &profile.plugins;
    let runs = |plugin| plugins.filter.contains(plugin) || plugins.pre_filter.contains(plugin);
    let need = if demand.needs_volumes && VOLUME_PLUGINS.iter().any(runs) {
        "persistent volumes".to_owned()
    } else if demand.needs_devices && runs(&Plugin::DynamicResources) {
        "devices from resource claims".to_owned()
    } else if policy.extenders.iter().any(|extender| is_needed(extender, demand)) {
        "a scheduler extender".to_owned()
    } else if demand.fit_requests.iter().count() > Reasons::MAX_RESOURCES {
        format!("more than {} kinds of resource", Reasons::MAX_RESOURCES)
    } else {
        return None;
    };
    Some(format!(
        "the pod needs {need}, which this version of Berth does not support; \
         give it to another scheduler"
    ))
}

fn is_needed(extender: &Extender, demand: &Demand) -> bool {
    let mut managed =
        extender.managed_resources.iter().filter_map(|r| Resource::from_name(&r.name));
    !extender.ignorable
        && (extender.managed_resources.is_empty()
            || managed.any(|resource| demand.fit_requests.get(&resource) > 0))
}
