mod control;
mod demo;
mod doctor;
mod invite;
mod jobs;
mod licenses;
mod logs;
mod node;
mod policy;
mod recovery;
mod reservation;
mod service;
mod sim;
mod submit;
mod up;
mod wait;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::CommandFactory;
use rota_model::Audience;
use rota_model::api::Verb;

use crate::cli::{Cli, Command, ServiceCommand, SlurmCommand};
use crate::error::Result;
use crate::own::connect;
use crate::show;
use crate::{inside, monitor, report, web};

pub fn run(command: Command) -> Result {
    match command {
        Command::Submit(options) => return submit::submit(*options),
        Command::Run(options) => return inside::run::run(options),
        Command::Attach(options) => return inside::attach::attach(options),
        Command::Proxy(which) => return inside::attach::proxy(which),
        Command::Forward(options) => return inside::forward::forward(options),
        Command::Step(options) => return inside::step::step(options),
        Command::Wait(jobs) => return wait::wait(&jobs.targets),
        Command::Up(options) => up::up(&options)?,
        Command::Service(ServiceCommand::Install(options)) => service::install(&options)?,
        Command::Service(ServiceCommand::Remove) => service::remove()?,
        Command::Doctor => return doctor::doctor(),
        Command::Completions { shell } => {
            // It would panic on a closed pipe.
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "rota", &mut script);
            io::stdout().write_all(&script)?;
        }
        Command::Manual { dir } => clap_mangen::generate_to(Cli::command(), dir)?,
        Command::Invite(options) => invite::invite(options)?,
        Command::Cancel { jobs, here: true } => connect()?.stop_here(jobs.targets)?,
        Command::Cancel { jobs, here: false } => control::control(Verb::Cancel, jobs.targets)?,
        Command::Hold(jobs) => control::control(Verb::Hold, jobs.targets)?,
        Command::Release(jobs) => control::control(Verb::Release, jobs.targets)?,
        Command::Suspend(jobs) => control::control(Verb::Suspend, jobs.targets)?,
        Command::Resume(jobs) => control::control(Verb::Resume, jobs.targets)?,
        Command::Requeue(jobs) => control::control(Verb::Requeue, jobs.targets)?,
        Command::Signal { signal, jobs } => {
            let mut client = connect()?;
            jobs.targets
                .into_iter()
                .try_for_each(|target| client.signal(target, signal, Audience::Group))?;
        }
        Command::Jump { target, reason } => connect()?.jump(target.id, reason)?,
        Command::Licenses { command, form } => return licenses::licenses(command, &form),
        Command::Jobs { all, user, form } => jobs::jobs(all, user, &form)?,
        Command::Job { target, form } => {
            show::reading(
                &connect()?.job(target)?,
                &form,
                show::jobs::description,
                show::json::job,
            )?;
        }
        Command::Why { target, form } => {
            show::reading(&connect()?.why(target)?, &form, show::story::sentence, show::json::job)?;
        }
        Command::Edit(options) => control::edit(options)?,
        Command::Share(form) => {
            show::reading(&connect()?.shares()?, &form, show::shares::table, show::json::shares)?
        }
        Command::Reservation(command) => reservation::reservation(command)?,
        Command::Top => monitor::top::top()?,
        Command::Web(options) => web::web(&options)?,
        Command::Report(options) => report::report(&options)?,
        Command::WhatIf(options) => report::what_if::what_if(&options)?,
        Command::Metrics => show::line(monitor::metrics::text(&mut connect()?)?.trim_end())?,
        Command::Events => monitor::events::events()?,
        Command::Sim(options) => sim::sim(&options)?,
        Command::Logs { target, follow, stderr } => return logs::logs(target, follow, stderr),
        Command::Status(form) => {
            show::reading(&connect()?.status()?, &form, show::status::tables, show::json::status)?;
        }
        Command::Policy(command) => policy::policy(command)?,
        Command::Node(command) => node::node(command)?,
        Command::Backup { file } => recovery::back_up(&file)?,
        Command::Restore { file } => recovery::restore(&file)?,
        Command::Recover { yes } => recovery::recover(yes)?,
        Command::Slurm(SlurmCommand::Link { dir }) => crate::slurm::link(&dir)?,
        Command::Demo { keep } => demo::demo(keep)?,
    }
    Ok(ExitCode::SUCCESS)
}
