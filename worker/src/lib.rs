//! Holds a shard of nodes in memory and answers the leader.
