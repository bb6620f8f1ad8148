//! A policy, and a change to one, in resolved terms that a person can check.

mod describe;
mod diff;
mod facts;

pub use describe::describe;
pub use diff::{Difference, diff};
