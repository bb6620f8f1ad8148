//! Whole-system tests and benchmarks, on real processes and a real API server.
