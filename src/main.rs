//! The `rota` binary: the command line, and the way into the daemon and the keepers.

mod cli;
mod commands;
mod draft;
mod error;
mod html;
mod http;
mod input;
mod inside;
mod listing;
mod monitor;
mod own;
mod progress;
mod report;
mod script;
mod show;
mod slurm;
mod terminal;
mod time;
mod web;

use std::path::Path;
use std::process::ExitCode;

use clap::Parser;

fn main() -> ExitCode {
    let helper = match std::env::args_os().nth(1).unwrap_or_default().to_str() {
        Some(rota_keeper::ZYGOTE_ARGUMENT) => Some(rota_keeper::run_zygote()),
        Some(rota_node::GPU_PROBE_ARGUMENT) => Some(rota_node::run_gpu_probe()),
        _ => None,
    };
    if let Some(outcome) = helper {
        return outcome.map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS);
    }
    let mut arguments = std::env::args_os();
    if let Some(code) = slurm::run_if_meant(std::env::args_os()) {
        return code;
    }
    let outcome =
        match arguments.next().is_some_and(|name| Path::new(&name).ends_with(rota_keeper::RSH)) {
            true => inside::step::rsh(arguments),
            false => commands::run(cli::Cli::parse().command),
        };
    outcome.unwrap_or_else(|error| {
        if !error.is_broken_pipe() {
            show::notice(&error);
        }
        error.exit_code()
    })
}
