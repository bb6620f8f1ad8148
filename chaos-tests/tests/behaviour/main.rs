//! What `berth run` does on a real API server: what it writes, and what it survives.

mod configuration;
mod faults;
mod reports;
mod stage;
