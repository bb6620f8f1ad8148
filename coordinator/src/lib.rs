//! Holds the policy and the partitions, and decides where pods go.
//!
//! [`scheduler`] is the synchronous core. [`Coordinator`] runs it against a Raft log, a cluster
//! and a gRPC server.

mod coexistence;
mod driver;
mod editor;
mod ledger;
mod member;
pub mod scheduler;
mod services;
mod sources;

pub use berth_consensus::{Config as RaftConfig, MemberId};
pub use coexistence::DefaultScheduler;
pub use member::{Coordinator, Error, Options};
pub use sources::{Additions, PolicyConfigMap, Source, joined};
