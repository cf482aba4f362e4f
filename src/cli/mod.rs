//! The commands and their options. The doc comments are the text of `--help`.

mod inside;
mod job;
mod moment;
mod node;
mod policy;
mod reservation;
mod statistics;
#[cfg(test)]
mod tests;

use std::path::PathBuf;

use clap::{Args, Parser, Subcommand, ValueEnum};
use rota_model::{Target, parse_signal};

pub use self::inside::{Attach, Forward, Step, Which};
pub use self::job::{Edit, JobOptions, Run, Submit, amounts, names, parse_count, parse_gpus};
pub use self::moment::parse_moment;
pub use self::node::{Invite, NodeCommand, ServiceCommand, Up};
pub use self::policy::PolicyCommand;
pub use self::reservation::{ReservationCommand, Reserve};
pub use self::statistics::{By, Period, Report, Seats, USUAL_PERIOD, Web, WhatIf, parse_past};

/// A batch scheduler for small labs, with no head node
#[derive(Parser)]
#[command(
    name = "rota",
    version,
    after_help = "\
Examples:
  rota up                           Start a cluster on this box
  rota submit --cpus 4 train.sh     Queue a script
  rota jobs                         See the queue
  rota demo                         Watch three nodes survive their leader's death

Commands talk to this box's node, or to the one whose folder ROTA_DIR names."
)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// Run this box's node, in the foreground
    #[command(after_help = "\
Examples:
  rota up                           Start a cluster, or resume
  rota up --join rota1...           Join with what `rota invite` printed on a member
  rota up --cpus 6 --mem 24G        Give jobs only a part of this box

As root, the cluster serves every user. Otherwise it serves only you.")]
    Up(Up),

    /// Have systemd run this box's node, now and after a reboot
    #[command(subcommand, after_help = "Example:\n  sudo rota service install --join -")]
    Service(ServiceCommand),

    /// Look for what goes wrong in labs, on every box, and give the remedy
    #[command(after_help = "Example:\n  rota doctor\n\nExits with 1 if it finds a problem.")]
    Doctor,

    /// Print an invitation that lets other boxes join
    #[command(after_help = "\
Examples:
  rota invite --expires 1d
  rota invite | ssh box2 rota up --join -
  rota invite --revoke all

Whoever has an invitation can join, and members trust one another fully.")]
    Invite(Invite),

    /// Queue a script or a command, and print the job's id
    #[command(
        override_usage = "rota submit [OPTIONS] SCRIPT [ARGUMENT]...\n       \
                          rota submit [OPTIONS] -- COMMAND [ARGUMENT]...",
        after_help = "\
Examples:
  rota submit --cpus 4 --mem 8G --time 2h train.sh
  rota submit --license matlab -- matlab -batch solve
  rota submit --array 1-100%8 --output logs/%a.out -- sh -c 'gzip part$ROTA_TASK_ID'

The script is copied now. Its #ROTA and #SBATCH lines give options too, and these here win.
The job gets this directory, environment, umask and ulimits."
    )]
    Submit(Box<Submit>),

    /// Run a command on the cluster, attached to this terminal or pipe
    #[command(after_help = "\
Examples:
  rota run --cpus 8 -- make -j8
  rota run -- gzip < data > data.gz
  rota run --pty --gpus 1           A shell

Exits with the command's status. Signals are passed on, and a second Ctrl-C cancels the job.
A terminal outlives this command: type ~d at the start of a line, and later `rota attach ID`.")]
    Run(Run),

    /// Open a shell in a running job of yours, or pick up a terminal that you left there
    #[command(after_help = "\
Examples:
  rota attach 12
  rota attach 12 --on elm -- nvidia-smi

Type ~d at the start of a line to leave the terminal open and come back here.")]
    Attach(Attach),

    /// Lead a port of this box to a server in a job of yours
    #[command(after_help = "\
Examples:
  rota forward $(rota submit -- jupyter lab --no-browser)
  rota forward 12 6006

Prints the ssh command for your laptop, and runs until the job ends.")]
    Forward(Forward),

    /// Let ssh, scp or VS Code into a job of yours, as a ProxyCommand
    #[command(after_help = "\
Example, for ~/.ssh/config on your laptop, where ash is any box:
  Host rota-*
    ProxyCommand ssh ash rota proxy %h
    StrictHostKeyChecking no
    UserKnownHostsFile /dev/null
    LogLevel ERROR

Then `ssh rota-12` lands in job 12, and `ssh rota-dev` in your job named dev.")]
    Proxy(Which),

    /// From inside a job, run a command on each of its boxes
    #[command(after_help = "\
Examples:
  rota run --nodes 3 -- rota step --label hostname
  rota submit --nodes 2 --gpus 4 -- rota step torchrun --nproc-per-node 4 train.py

Each rank has ROTA_RANK and ROTA_RANKS. When one fails, the others are stopped.")]
    Step(Step),

    /// Wait for jobs to end; succeed only if all completed
    #[command(
        after_help = "Examples:\n  rota wait 12 13\n  rota wait $(rota submit job.sh) && echo done"
    )]
    Wait(Jobs),

    /// Stop jobs, or take them out of the queue
    #[command(
        after_help = "Examples:\n  rota cancel 12 13\n  rota cancel 14_7      One task of an array"
    )]
    Cancel {
        #[command(flatten)]
        jobs: Jobs,
        /// Stop only their tasks on this box, which needs no quorum
        #[arg(long)]
        here: bool,
    },

    /// Keep waiting jobs from starting
    #[command(after_help = "Example:\n  rota hold 12")]
    Hold(Jobs),

    /// Let held jobs start
    #[command(after_help = "Example:\n  rota release 12")]
    Release(Jobs),

    /// Freeze running jobs, and free their CPUs
    #[command(after_help = "\
Example:
  rota suspend 12

They keep their memory, GPUs and seats, and their time limits stand still.")]
    Suspend(Jobs),

    /// Let suspended jobs go on, as soon as their CPUs are free
    #[command(after_help = "Example:\n  rota resume 12")]
    Resume(Jobs),

    /// Stop running jobs and queue them again, with a checkpoint if their class has one
    #[command(after_help = "Example:\n  rota requeue 12")]
    Requeue(Jobs),

    /// Send a signal to running jobs
    #[command(after_help = "Example:\n  rota signal USR1 12")]
    Signal {
        /// A name or a number, like USR1 or 10
        #[arg(value_parser = parse_signal)]
        signal: u8,
        #[command(flatten)]
        jobs: Jobs,
    },

    /// Put a waiting job first in line, as an administrator
    #[command(after_help = "Example:\n  rota jump 12 --reason 'thesis due on Friday'")]
    Jump {
        /// A job that waits
        #[arg(value_name = "ID")]
        target: Target,
        /// Everybody can see it, in `rota jobs`
        #[arg(long)]
        reason: String,
    },

    /// Show who holds each license's seats, and who waits
    #[command(
        after_help = "Examples:\n  rota licenses\n  lmutil lmstat -a | rota licenses probe -"
    )]
    Licenses {
        #[command(subcommand)]
        command: Option<LicensesCommand>,
        #[command(flatten)]
        form: Form,
    },

    /// Change a waiting job, or give a running one more time
    #[command(after_help = "\
Examples:
  rota edit 12 --cpus 2 --time 30m
  rota edit 12 --after none         Drop its dependencies; `none` empties any list

What you do not name stays as it is; the defaults above are those of a submit. A job that no longer
fits its booking loses its promise.")]
    Edit(Edit),
    /// List the unfinished jobs
    #[command(
        alias = "queue",
        after_help = "Examples:\n  rota jobs --user $USER\n  rota jobs --all --json"
    )]
    Jobs {
        /// Include finished jobs
        #[arg(short, long)]
        all: bool,
        /// Only this user's
        #[arg(short, long)]
        user: Option<String>,
        #[command(flatten)]
        form: Form,
    },

    /// Describe one job
    #[command(after_help = "Examples:\n  rota job 12\n  rota job 14_7 --json")]
    Job {
        #[arg(value_name = "ID")]
        target: Target,
        #[command(flatten)]
        form: Form,
    },

    /// Say why a job is waiting and when it should start, or how it ended
    #[command(after_help = "Example:\n  rota why 12")]
    Why {
        #[arg(value_name = "ID")]
        target: Target,
        #[command(flatten)]
        form: Form,
    },
    /// Print a job's output, from whichever box has it
    #[command(after_help = "Examples:\n  rota logs --follow 12\n  rota logs 14_7")]
    Logs {
        #[arg(value_name = "ID")]
        target: Target,
        /// Go on until the job has ended
        #[arg(short, long)]
        follow: bool,
        /// Print the file that --error named
        #[arg(long)]
        stderr: bool,
    },

    /// Show the nodes and licenses
    #[command(alias = "nodes", after_help = "Example:\n  rota status --json")]
    Status(Form),

    /// Show how much of the cluster each user has, has had, and is due
    #[command(after_help = "Example:\n  rota share")]
    Share(Form),
    /// Watch the nodes, the queue and the licenses in this terminal
    #[command(after_help = "Example:\n  rota top")]
    Top,
    /// Serve a dashboard and a JSON API, as you, and print its address
    #[command(
        after_help = "Examples:\n  rota web\n  rota web --listen 127.0.0.1:8080\n\n/api/openapi.json describes the API."
    )]
    Web(Web),
    /// Say how long jobs waited, what for, and who used what
    #[command(after_help = "\
Examples:
  rota report
  rota report --since 2027-01-01 --until 2027-04-01 --by group --csv
  rota report --since 365d --html > year.html")]
    Report(Report),
    /// Replay the history with another policy, another box or more seats
    #[command(after_help = format!("\
Examples:
  rota what-if --seats matlab:+1
  rota what-if --box 32,128G,2 --since 90d
  rota what-if --policy new.toml
  rota what-if --sacct jobs.txt --box 8x32,128G

On a Slurm cluster, `{}` makes that file.", rota_replay::SACCT_COMMAND))]
    WhatIf(WhatIf),
    /// Print the cluster's figures as Prometheus text
    #[command(after_help = "Example:\n  rota metrics\n\n`rota up --metrics` serves them.")]
    Metrics,
    /// Print a line of JSON for each change of a job or a node, until stopped
    #[command(after_help = "Example:\n  rota events | jq 'select(.job.state == \"failed\")'")]
    Events,
    /// Keep boxes or seats for a course, or for maintenance
    #[command(subcommand)]
    Reservation(ReservationCommand),
    /// Replay a workload log through the planner; needs no node
    #[command(after_help = "Example:\n  rota sim jobs.swf.gz --schedule schedule.csv")]
    Sim(Sim),
    /// Show or change the cluster's settings
    #[command(subcommand, after_help = "Example:\n  rota policy set licenses.matlab.total=4")]
    Policy(PolicyCommand),

    /// Take a box out of service, put it back, or remove it
    #[command(subcommand)]
    Node(NodeCommand),
    /// Save the policy, the queue and the history to a file
    #[command(after_help = "Example:\n  rota backup /backups/rota-$(date +%F)")]
    Backup {
        /// It will hold every job's script and environment, so only you can read it
        file: PathBuf,
    },
    /// Bring back a backup's policy, and the jobs that this cluster lacks
    #[command(
        after_help = "Example:\n  rota restore /backups/rota-2027-01-05\n\nUnfinished jobs come back held."
    )]
    Restore { file: PathBuf },
    /// Make a new cluster of this box, when most voters are gone for good
    #[command(
        after_help = "Examples:\n  rota recover          Say what may be lost\n  rota recover --yes    Do it"
    )]
    Recover {
        /// Go ahead
        #[arg(long)]
        yes: bool,
    },
    /// Provide sbatch, squeue and Slurm's other commands
    #[command(subcommand, after_help = "Example:\n  rota slurm link ~/.local/bin")]
    Slurm(SlurmCommand),
    /// Start three nodes here, kill their leader under load, and check the result
    #[command(after_help = "Example:\n  rota demo --keep")]
    Demo {
        /// Leave the nodes up until Ctrl-C, to try commands on
        #[arg(long)]
        keep: bool,
    },
    /// Print a script that lets a shell complete these commands
    #[command(after_help = "Example:\n  source <(rota completions bash)")]
    Completions { shell: clap_complete::Shell },
    /// Write the man pages into a folder
    #[command(hide = true)]
    Manual { dir: PathBuf },
}

#[derive(Subcommand)]
pub enum SlurmCommand {
    /// Put links to rota under those names into a folder; no other file is replaced
    Link { dir: PathBuf },
}

#[derive(Subcommand)]
pub enum LicensesCommand {
    /// Read saved output of lmstat or rlmstat as a probe would; needs no node
    Probe {
        /// Or - for standard input
        file: PathBuf,
        #[command(flatten)]
        form: Form,
    },
}

#[derive(Args)]
pub struct Sim {
    /// A log in the Standard Workload Format; one that ends in .gz is decompressed
    pub trace: PathBuf,
    /// Write each job's start, end and first promise to this file, as CSV
    #[arg(long, value_name = "FILE")]
    pub schedule: Option<PathBuf>,
    /// A built-in policy
    #[arg(long, value_name = "NAME", default_value = "default", ignore_case = true)]
    pub preset: Preset,
    /// A policy file, in which the log's users go by their numbers
    #[arg(long, value_name = "FILE", conflicts_with = "preset")]
    pub policy: Option<PathBuf>,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Preset {
    Default,
    /// Jobs of up to two hours may suspend others
    Lend,
}

#[derive(Args)]
pub struct Form {
    /// Print JSON, for programs
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub struct Jobs {
    /// A job, like 12, or a task of an array, like 12_5
    #[arg(value_name = "ID", required = true, value_delimiter = ',')]
    pub targets: Vec<Target>,
}
