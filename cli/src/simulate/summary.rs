//! What a simulation found.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashSet};
use std::fmt::Write;
use std::time::Duration;

use berth_engine::model::{NamespacedName, Node, Pod};
use serde::Serialize;

use crate::output::{self, Report, escape};
use crate::usage::{Usage, Utilisation};

/// A person reads the commonest few. `-o json` has them all.
const MAX_REASONS: usize = 10;
const MAX_EXAMPLES: usize = 3;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Summary {
    placements: BTreeMap<String, String>,
    unschedulable: BTreeMap<String, String>,
    /// From the first pod leaving the queue to the last placement's commit.
    seconds: f64,
    nodes: usize,
    nodes_used: usize,
    utilisation: BTreeMap<String, Utilisation>,
}

impl Summary {
    pub fn new(
        nodes: &[Node],
        pods: &[Pod],
        were_pending: &HashSet<NamespacedName>,
        elapsed: Duration,
    ) -> Self {
        let (mut placements, mut unschedulable) = (BTreeMap::new(), BTreeMap::new());
        for pod in pods.iter().filter(|pod| were_pending.contains(&pod.id)) {
            match &pod.node_name {
                Some(node) => placements.insert(pod.id.to_string(), node.to_string()),
                None => unschedulable.insert(pod.id.to_string(), why_left(pod).to_owned()),
            };
        }
        let usage = Usage::new(nodes, pods);
        Self {
            placements,
            unschedulable,
            seconds: elapsed.as_secs_f64(),
            nodes: nodes.len(),
            nodes_used: usage.nodes_used(),
            utilisation: usage.utilisation(),
        }
    }

    fn reasons(&self, text: &mut String) -> std::fmt::Result {
        let mut by_message = BTreeMap::<_, Vec<_>>::new();
        self.unschedulable
            .iter()
            .for_each(|(pod, message)| by_message.entry(message).or_default().push(&pod[..]));
        let mut reasons = Vec::from_iter(by_message);
        reasons.sort_by_key(|(_, pods)| Reverse(pods.len()));
        writeln!(text, "\nLeft pending: {}", self.unschedulable.len())?;
        for (message, pods) in reasons.iter().take(MAX_REASONS) {
            let (examples, rest) = pods.split_at(pods.len().min(MAX_EXAMPLES));
            let more =
                if rest.is_empty() { String::new() } else { format!(" and {} more", rest.len()) };
            writeln!(text, "  {}{more}\n    {}", escape(&examples.join(", ")), escape(message))?;
        }
        if reasons.len() > MAX_REASONS {
            writeln!(
                text,
                "  and {} more reasons, which -o json lists",
                reasons.len() - MAX_REASONS
            )?;
        }
        Ok(())
    }
}

fn why_left(pod: &Pod) -> &str {
    match &pod.not_scheduled {
        _ if pod.footprint.terminating => "the pod is being deleted",
        _ if pod.gated => "Scheduling is blocked due to non-empty scheduling gates",
        Some(condition) => &condition.message,
        None => "the pod was not tried",
    }
}

impl Report for Summary {
    fn text(&self) -> anyhow::Result<String> {
        let (placed, mut text) = (self.placements.len(), String::new());
        write!(text, "Placed {placed} of {} pods", placed + self.unschedulable.len())?;
        if self.seconds > 0.0 {
            write!(
                text,
                " in {:.3} s, {:.0} a second",
                self.seconds,
                placed as f64 / self.seconds
            )?;
        }
        writeln!(text, "\nNodes used: {} of {}", self.nodes_used, self.nodes)?;
        if !self.utilisation.is_empty() {
            let heading = ["REQUESTED", "OF ALL NODES", "OF NODES USED"].map(String::from);
            let row = |(name, it): (&String, &Utilisation)| {
                [name.clone(), format!("{:.1}%", it.all_nodes), format!("{:.1}%", it.used_nodes)]
            };
            write!(
                text,
                "\n{}",
                output::table([heading].into_iter().chain(self.utilisation.iter().map(row)))?
            )?;
        }
        if !self.unschedulable.is_empty() {
            self.reasons(&mut text)?;
        }
        Ok(text)
    }
}
