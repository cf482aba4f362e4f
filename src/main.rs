//! The `rota` binary: the command line, and the way into the daemon and the keepers.

mod cli;
mod commands;
mod error;
mod show;

use std::process::ExitCode;

use clap::Parser;

fn main() -> ExitCode {
    if std::env::args_os().nth(1).is_some_and(|first| first == rota_keeper::ZYGOTE_ARGUMENT) {
        return rota_keeper::run_zygote().map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS);
    }
    commands::run(cli::Cli::parse().command).unwrap_or_else(|error| {
        if !error.is_broken_pipe() {
            show::notice(&error);
        }
        error.exit_code()
    })
}
