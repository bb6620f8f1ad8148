//! ImageLocality: favours nodes that already hold the pod's images.

use super::MAX_SCORE;
use crate::model::Name;

const MIB: i64 = 1 << 20;
const MIN_BYTES: i64 = 23 * MIB;
const MAX_BYTES_PER_CONTAINER: i64 = 1000 * MIB;

/// The name under which a node would list the image.
pub fn listed_name(image: &Name) -> Name {
    if image.rfind(':') > image.rfind('/') {
        image.clone()
    } else {
        format!("{image}:latest").into()
    }
}

/// A rare image is worth less, or all its pods would crowd onto the few nodes that hold it.
pub fn worth(size_bytes: i64, holders: usize, nodes: usize) -> i64 {
    (size_bytes as f64 * (holders as f64 / nodes as f64)) as i64
}

pub fn score(total_worth: i64, containers: u32) -> i64 {
    let max = MAX_BYTES_PER_CONTAINER * i64::from(containers.clamp(1, u16::MAX.into()));
    MAX_SCORE * (total_worth.clamp(MIN_BYTES, max) - MIN_BYTES) / (max - MIN_BYTES)
}
