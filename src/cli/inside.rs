//! The options of the commands that reach into a running job.

use std::ffi::OsString;

use clap::Args;

use super::parse_count;

#[derive(Args)]
pub struct Which {
    /// An id, a task like 12_5, or the name of a job of yours
    #[arg(value_name = "JOB")]
    pub job: String,
    /// Which of its boxes [default: the first]
    #[arg(short = 'w', long, value_name = "NODE")]
    pub on: Option<String>,
}

#[derive(Args)]
pub struct Attach {
    #[command(flatten)]
    pub which: Which,
    /// Pick up the job's terminal, even from a client that still has it
    #[arg(long, conflicts_with_all = ["new", "command"])]
    pub resume: bool,
    /// Open a new shell, even if a terminal waits to be picked up
    #[arg(long)]
    pub new: bool,
    /// Give the command a terminal
    #[arg(long)]
    pub pty: bool,
    /// [default: your shell]
    #[arg(last = true)]
    pub command: Vec<OsString>,
}

#[derive(Args)]
pub struct Forward {
    #[command(flatten)]
    pub which: Which,
    /// [default: the lowest that the job listens on]
    #[arg(value_parser = clap::value_parser!(u16).range(1..))]
    pub port: Option<u16>,
    /// The port on this box [default: the same, or else a free one]
    #[arg(long, value_name = "PORT")]
    pub local: Option<u16>,
}

#[derive(Args)]
pub struct Step {
    /// Ranks on each box
    #[arg(long, value_name = "N", default_value = "1", value_parser = parse_count)]
    pub per_node: u32,
    /// Only these of the job's boxes
    #[arg(short = 'w', long, value_name = "NODE", value_delimiter = ',')]
    pub on: Vec<String>,
    /// Put the rank before each line of output
    #[arg(short, long)]
    pub label: bool,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    pub command: Vec<OsString>,
}
