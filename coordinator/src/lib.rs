//! Holds the policy and the partitions, and decides where pods go.
