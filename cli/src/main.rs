//! The one binary: flags in, parts started, results printed.

mod config;
mod output;
mod remote;
mod status;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

/// An exact, fast and fault-tolerant Kubernetes scheduler
#[derive(Parser)]
#[command(name = "berth", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Read, check and change the scheduling policy
    Config(config::ConfigCommand),
    /// Show the leader, the policy, the workers and the queue
    Status(status::StatusCommand),
    /// Print a completion script for a shell
    Completions { shell: clap_complete::Shell },
}

#[tokio::main]
async fn main() -> ExitCode {
    let outcome = match Cli::parse().command {
        Command::Config(command) => command.run().await,
        Command::Status(command) => command.run().await,
        Command::Completions { shell } => print_completions(shell),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            output::error(&error);
            ExitCode::FAILURE
        }
    }
}

fn print_completions(shell: clap_complete::Shell) -> anyhow::Result<()> {
    // Into memory first, because the generator panics if a write fails.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "berth", &mut script);
    output::print(&String::from_utf8_lossy(&script))
}
