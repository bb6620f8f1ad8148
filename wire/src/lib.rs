//! Translates between the engine's types and the gRPC messages.
