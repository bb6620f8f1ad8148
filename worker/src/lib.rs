//! Holds a shard of nodes in memory and answers the leader. It keeps nothing on disk and knows
//! nothing of Kubernetes' API.

mod link;
mod scorer;

pub use link::{InvalidAddress, serve};
pub use scorer::{Fault, Scorer};
