//! The gRPC messages and services of package berth.v1.
