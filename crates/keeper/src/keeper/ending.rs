//! What is left to do once the runner has exited.

use std::fs::File;
use std::io;
use std::time::Duration;

use rota_model::{Exit, JobState, Usage};
use tokio::signal::unix::{self};
use tokio::time::{sleep, timeout};

use super::Keeper;
use crate::fork::fork;
use crate::journal::{Note, Origin};
use crate::{Account, Directive, News, docker, family, uptime};

/// Results that the ledger takes within this time are never flushed here.
const FLUSH_DELAY: Duration = Duration::from_millis(50);
/// For a daemon that the user has named to stop the job's containers.
const DOCKER_TIME: Duration = Duration::from_secs(10);
const SHUTDOWN_DELAY: Duration = Duration::from_millis(250);

impl Keeper<'_> {
    /// In a process that has become the user, who named the daemon.
    async fn stop_containers(&self, origin: &Origin) -> io::Result<()> {
        let Some(daemon) = self.cell.docker.as_ref().filter(|_| docker::was_used(self.cell)) else {
            return Ok(());
        };
        self.family.kill();
        let Some(child) = fork()? else {
            let assumed = self.assignment.account.iter().try_for_each(Account::assume);
            let _ = assumed.and_then(|()| docker::stop_containers(daemon, &family::mark(origin)));
            std::process::exit(0);
        };
        // Whatever is left then is killed with the rest.
        let deadline = uptime() + DOCKER_TIME;
        for pause in family::pauses().take_while(|_| uptime() < deadline) {
            let mut has_ended = false;
            family::reap(|pid, _| has_ended |= pid == child)?;
            if has_ended {
                break;
            }
            sleep(pause).await;
        }
        Ok(())
    }

    /// Returns when no process is left, however long that takes: until then they hold resources.
    pub(super) async fn clear_up(
        &mut self,
        origin: &Origin,
        shutdown: &mut unix::Signal,
    ) -> io::Result<()> {
        let kills = || {
            self.cell
                .cgroup
                .as_ref()
                .and_then(|cgroup| cgroup.kill_count())
                .map_or(0, |count| count.read())
        };
        if let Some(signal) = family::collect(self.runner)? {
            if self.killed_at.is_none() && kills() > 0 {
                self.journal.insist(Note::Starved)?;
            }
            let exit = Exit::Signal(signal as u8);
            self.journal.insist(Note::Exited { exit, at: uptime() })?;
        }
        self.stop_containers(origin).await?;
        for pause in family::pauses() {
            if self.family.is_gone()? {
                break;
            }
            self.kill();
            self.name_survivor(uptime())?;
            // Nothing that the daemon says matters now, but it must not block the news.
            while self.control.directives.try_recv().is_ok() {}
            sleep(pause).await;
        }
        let latest = self.journal.catch_up()?.latest;
        if !self.evicted
            && latest.is_some_and(|task| task.may_have_died_of_shutdown())
            && timeout(SHUTDOWN_DELAY, shutdown.recv()).await.is_ok()
        {
            self.evict()?;
        }
        self.cell.remove_files();
        if self.assignment.spec.luggage.is_some() && self.assignment.is_first {
            // A result that outlives a power cut must not speak for outputs that did not.
            let _ = File::open(&self.assignment.workdir).map(nix::unistd::syncfs);
        }
        let usage = self.usage()?;
        self.journal.insist(Note::Used(usage))?;
        self.journal.insist(Note::Done)
    }

    /// A process that was killed for memory was at its peak between two samples.
    fn usage(&mut self) -> io::Result<Usage> {
        let results = self.journal.catch_up()?.progress().results;
        let is_starved = results.keys().any(|result| result.state == JobState::OutOfMemory);
        let peak_bytes = self
            .cell
            .cgroup
            .as_ref()
            .filter(|_| is_starved)
            .map_or(0, |cgroup| cgroup.peak_bytes());
        Ok(self.sampler.total().or_more(Usage { peak_bytes, ..Usage::default() }))
    }

    /// Returns once the results are in the ledger or on the disk.
    pub(super) async fn hand_in(&mut self) -> io::Result<()> {
        let record = self.journal.catch_up()?;
        let news =
            record.broken.clone().map_or_else(|| News::Progress(record.progress()), News::Broken);
        self.control.news.send_replace(Some(news));
        let released = async {
            while !matches!(self.control.directives.recv().await, Some(Directive::Release) | None) {
            }
        };
        timeout(FLUSH_DELAY, released).await.or_else(|_| self.journal.flush())
    }
}
