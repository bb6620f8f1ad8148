//! A replicated log: Raft over sled.
