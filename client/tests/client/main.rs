//! The client against mock coordinators, over real connections.

mod changes;
mod failover;
mod mock;
mod watch;
