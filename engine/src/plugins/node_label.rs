//! NodeLabel, retired upstream: nodes must have some label keys and lack others.

use berth_policy::NodeLabelArgs;

use crate::model::Node;

pub fn admits(args: &NodeLabelArgs, node: &Node) -> bool {
    args.present_labels.iter().all(|key| node.labels.get(key).is_some())
        && args.absent_labels.iter().all(|key| node.labels.get(key).is_none())
}
