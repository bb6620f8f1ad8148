//! Calls Berth as someone would who has only grpcurl, and no `.proto` files.

use std::net::SocketAddr;
use std::process::Command;

use anyhow::Result;
use berth_chaos_tests::process::output;
use berth_chaos_tests::programs;
use serde_json::Value;

pub fn run(arguments: &[&str]) -> Result<String> {
    output(Command::new(programs::kubernetes("grpcurl")?).arg("-plaintext").args(arguments))
}

/// `method` is in the package `berth.v1`. In the reply, 64-bit numbers are strings.
pub fn call(address: SocketAddr, method: &str, request: &Value) -> Result<Value> {
    let (request, method) = (request.to_string(), format!("berth.v1.{method}"));
    Ok(serde_json::from_str(&run(&["-d", &request, &address.to_string(), &method])?)?)
}
