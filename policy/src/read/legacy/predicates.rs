//! A Policy's predicates, as filters.

use super::{has_one_member, report_unknown, warn_of_shadowed_argument};
use crate::ExtensionPoint::Filter;
use crate::Plugin::{self, *};
use crate::document::Field;
use crate::document::wording::join;
use crate::read::draft::Draft;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Inclusion {
    /// Runs whatever the list says.
    Mandatory,
    /// Runs when there is no list.
    Default,
    Optional,
}

use Inclusion::{Default, Mandatory, Optional};

const LABEL_PRESENCE: &str = "CheckNodeLabelPresence";
const SERVICE_AFFINITY: &str = "CheckServiceAffinity";

/// Filters run in this order, whatever the document's.
const PREDICATES: [(&str, Inclusion, &[Plugin]); 26] = [
    ("CheckNodeUnschedulable", Mandatory, &[NodeUnschedulable]),
    ("GeneralPredicates", Default, &[NodeResourcesFit, NodeName, NodePorts, NodeAffinity]),
    ("HostName", Optional, &[NodeName]),
    ("PodFitsHostPorts", Optional, &[NodePorts]),
    ("PodFitsPorts", Optional, &[NodePorts]),
    ("MatchNodeSelector", Optional, &[NodeAffinity]),
    ("PodFitsResources", Optional, &[NodeResourcesFit]),
    ("NoDiskConflict", Default, &[VolumeRestrictions]),
    ("PodToleratesNodeTaints", Mandatory, &[TaintToleration]),
    ("PodToleratesNodeNoExecuteTaints", Optional, &[TaintToleration]),
    // Node conditions have since become taints.
    ("CheckNodeCondition", Optional, &[TaintToleration]),
    ("CheckNodeMemoryPressure", Optional, &[TaintToleration]),
    ("CheckNodeDiskPressure", Optional, &[TaintToleration]),
    ("CheckNodePIDPressure", Optional, &[TaintToleration]),
    (LABEL_PRESENCE, Optional, &[NodeLabel]),
    (SERVICE_AFFINITY, Optional, &[ServiceAffinity]),
    ("MaxEBSVolumeCount", Default, &[NodeVolumeLimits]),
    ("MaxGCEPDVolumeCount", Default, &[NodeVolumeLimits]),
    ("MaxCSIVolumeCountPred", Default, &[NodeVolumeLimits]),
    ("MaxAzureDiskVolumeCount", Default, &[NodeVolumeLimits]),
    ("MaxCinderVolumeCount", Optional, &[NodeVolumeLimits]),
    ("CheckVolumeBinding", Default, &[VolumeBinding]),
    ("NoVolumeNodeConflict", Optional, &[VolumeBinding]),
    ("NoVolumeZoneConflict", Default, &[VolumeZone]),
    ("EvenPodsSpread", Default, &[PodTopologySpread]),
    ("MatchInterPodAffinity", Default, &[InterPodAffinity]),
];

pub fn read(list: &Field, draft: &mut Draft) {
    let listed: Vec<_> = list.items().iter().filter_map(|item| predicate(item, draft)).collect();
    for (name, inclusion, plugins) in PREDICATES {
        let is_implied = inclusion == Mandatory || (inclusion == Default && !list.is_set());
        if is_implied || listed.contains(&name) {
            plugins.iter().for_each(|&plugin| draft.ensure(Filter, plugin, 1));
        }
    }
    // An old list keeps out every predicate that was added after it was written.
    let defaults = PREDICATES.iter().filter(|row| row.1 == Default).flat_map(|row| row.2);
    let mut missing: Vec<_> = defaults.filter(|&&plugin| !draft.has(Filter, plugin)).collect();
    missing.dedup();
    if !missing.is_empty() {
        list.warn(format!("these default filters are not listed, so are off: {}", join(missing)));
    }
}

/// The row of the table that an entry selects.
fn predicate(item: &Field, draft: &mut Draft) -> Option<&'static str> {
    let [name_field, argument] = item.fields(["name", "argument"]);
    let name = name_field.string();
    let names = PREDICATES.map(|row| row.0);
    if let Some(built_in) = names.into_iter().find(|&known| Some(known) == name) {
        warn_of_shadowed_argument(&argument, built_in);
        return Some(built_in);
    }
    if !argument.is_set() {
        name_field.required().string().inspect(|_| report_unknown(&name_field, "predicate", names));
        return None;
    }
    let members = argument.fields(["serviceAffinity", "labelsPresence"]);
    if !has_one_member(&argument, &members) {
        return None;
    }
    let [service_affinity, labels_presence] = members;
    let (row, labels, into) = if service_affinity.is_set() {
        let [labels] = service_affinity.fields(["labels"]);
        (SERVICE_AFFINITY, labels, &mut draft.args.service_affinity_labels)
    } else {
        let [labels, presence] = labels_presence.fields(["labels", "presence"]);
        let into = match presence.boolean() {
            Some(true) => &mut draft.args.node_label.present_labels,
            _ => &mut draft.args.node_label.absent_labels,
        };
        (LABEL_PRESENCE, labels, into)
    };
    if labels.items().is_empty() {
        item.warn("no effect: it lists no labels");
    }
    into.extend(labels.qualified_names());
    Some(row)
}
