//! The Rust client for Berth's gRPC API.
