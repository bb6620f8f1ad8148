//! Draws each node as a bar, as tall as its cpu is requested.

use super::cluster::{NODES_PER_ZONE, ZONES};
use crate::usage::Usage;

const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
const EMPTY: char = '·';
const NODES_PER_LINE: usize = 60;

pub fn draw(usage: &Usage, pods: usize) -> String {
    let bar = |share: f64| BARS[((share * BARS.len() as f64) as usize).min(BARS.len() - 1)];
    let bars: Vec<_> = usage.cpu_shares().map(|share| share.map_or(EMPTY, bar)).collect();
    let mut picture = String::new();
    for (zone, bars) in ZONES.iter().zip(bars.chunks(NODES_PER_ZONE)) {
        for (line, bars) in bars.chunks(NODES_PER_LINE).enumerate() {
            picture +=
                &format!("  {:8}{}\n", if line == 0 { zone } else { "" }, String::from_iter(bars));
        }
    }
    let cpu = usage.utilisation().get("cpu").map_or(0.0, |cpu| cpu.used_nodes);
    picture
        + &format!(
            "  {pods} pods on {} of {} nodes, using {cpu:.0}% of their cpu\n",
            usage.nodes_used(),
            bars.len()
        )
}
