//! The cluster's figures as Prometheus text. They name no user and no job.

use std::io;
use std::net::{SocketAddr, TcpListener};
use std::path::PathBuf;
use std::sync::atomic::AtomicU64;

use axum::Router;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;
use prometheus_client::encoding::prometheus_text::encode;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;
use rota_client::Client;
use rota_model::api::{Reading, Since};
use rota_model::{
    Figure, Figures, JobState, LicenseView, Measure, NodeView, Status, Subject, Timestamp,
};

use crate::error::{Error, Result};
use crate::show::status;

type Labels = Vec<(&'static str, String)>;

type OfNode<'a> = &'a dyn Fn(&NodeView) -> f64;

struct Metrics(Registry);

impl Metrics {
    fn gauge(&mut self, name: &str, help: &str, samples: impl IntoIterator<Item = (Labels, f64)>) {
        let family = Family::<Labels, Gauge<f64, AtomicU64>>::default();
        samples
            .into_iter()
            .for_each(|(labels, value)| _ = family.get_or_create(&labels).set(value));
        self.0.register(name, help, family);
    }

    fn counter(
        &mut self,
        name: &str,
        help: &str,
        samples: impl IntoIterator<Item = (Labels, f64)>,
    ) {
        let family = Family::<Labels, Counter<f64, AtomicU64>>::default();
        samples
            .into_iter()
            .for_each(|(labels, value)| _ = family.get_or_create(&labels).inc_by(value));
        self.0.register(name, help, family);
    }

    fn cluster(&mut self, reading: &Reading<Status>) {
        let cluster = &reading.value;
        self.gauge(
            "quorum",
            "Whether this node is in touch with a majority of the voters",
            one(f64::from(reading.stale.is_none())),
        );
        self.gauge(
            "spare_voters",
            "How many more voters may fail",
            cluster.spare_voters.into_iter().flat_map(|spare| one(spare.into())),
        );
        let unfinished = JobState::ALL.into_iter().filter(|state| !state.is_final());
        self.gauge(
            "tasks",
            "Unfinished tasks",
            unfinished.map(|state| {
                (label("state", state), cluster.tasks.get(&state).copied().unwrap_or(0).into())
            }),
        );

        let states = cluster.nodes.iter().map(|node| {
            ([label("node", &node.name), label("state", status::state(node))].concat(), 1.0)
        });
        self.gauge("node_state", "1 for the state that the node is in", states);
        let of_nodes: [(_, _, OfNode<'_>); _] = [
            ("node_up", "Whether the node answers", &|it| it.presence.is_some().into()),
            ("node_voter", "Whether the node votes", &|it| it.voter.into()),
            ("node_leader", "Whether the node leads", &|it| {
                (cluster.leader.as_ref() == Some(&it.name)).into()
            }),
            ("node_clock_offset_seconds", "How far its clock is ahead", &|it| {
                it.presence.as_ref().map_or(0.0, |it| it.clock_offset_ms as f64 / 1000.0)
            }),
            ("node_cpus", "CPUs for jobs", &|it| it.capacity.cpus.into()),
            ("node_cpus_used", "CPUs that jobs hold", &|it| it.used.cpus.into()),
            ("node_memory_bytes", "Memory for jobs", &|it| it.capacity.memory_bytes as f64),
            ("node_memory_used_bytes", "Memory that jobs hold", &|it| it.used.memory_bytes as f64),
            ("node_gpus", "GPUs for jobs", &|it| it.capacity.gpus.into()),
            ("node_gpus_used", "GPUs that jobs hold", &|it| it.used.gpus.into()),
        ];
        for (name, help, value) in of_nodes {
            self.gauge(
                name,
                help,
                cluster.nodes.iter().map(|node| (label("node", &node.name), value(node))),
            );
        }
        let of_licenses: [(_, _, fn(&LicenseView) -> _); _] = [
            ("license_seats", "Seats in all", |it| it.total),
            ("license_seats_used", "Seats that jobs hold", |it| Some(it.used)),
            ("license_seats_outside", "Seats that are taken outside rota", |it| Some(it.outside)),
            (
                "license_trouble",
                "Whether none is given out, as when its server does not answer",
                |it| Some(it.trouble.is_some().into()),
            ),
        ];
        for (name, help, value) in of_licenses {
            self.gauge(
                name,
                help,
                cluster
                    .licenses
                    .iter()
                    .filter_map(|it| Some((label("license", &it.name), value(it)?.into()))),
            );
        }
    }

    fn totals(&mut self, all: &Figures) {
        let (count, seconds) =
            (|figure| all.get(&figure) as f64, |figure| all.get(&figure) as f64 / 1000.0);
        let started = all.sum(|figure| matches!(figure, Figure::Started(_))) as f64;
        let plain = [
            ("tasks_submitted", "Tasks that were submitted", count(Figure::Submitted)),
            ("tasks_started", "Tasks that started for the first time", started),
            ("tasks_started_at_once", "Those that did within a second", count(Figure::Started(0))),
            ("wait_seconds", "How long those that started had waited", seconds(Figure::Wait)),
            (
                "allocated_cpu_seconds",
                "CPU time that jobs held",
                seconds(Figure::Held(Measure::Cpus)),
            ),
            (
                "allocated_gpu_seconds",
                "GPU time that jobs held",
                seconds(Figure::Held(Measure::Gpus)),
            ),
            ("preemptions", "Times that a task gave way", count(Figure::Preemptions)),
        ];
        plain.into_iter().for_each(|(name, help, value)| self.counter(name, help, one(value)));
        let ends = JobState::ALL.into_iter().filter(|state| state.is_final());
        self.counter(
            "tasks_ended",
            "Tasks that ended",
            ends.map(|state| (label("state", state), count(Figure::Ended(state)))),
        );
        let lacks = all.iter().filter_map(|(figure, _)| match figure {
            Figure::Lacked(topic, _) => Some((label("reason", topic), seconds(figure.clone()))),
            _ => None,
        });
        self.counter("waiting_seconds", "Time that tasks spent waiting for each thing", lacks);
    }
}

fn one(value: f64) -> [(Labels, f64); 1] {
    [(Vec::new(), value)]
}

fn label(name: &'static str, value: impl ToString) -> Labels {
    vec![(name, value.to_string())]
}

pub fn text(client: &mut Client) -> Result<String> {
    let (mut metrics, mut text) = (Metrics(Registry::with_prefix("rota")), String::new());
    let status = client.status()?;
    metrics.cluster(&status);
    // A stale copy may be behind the last scrape, and a counter must never fall.
    if status.stale.is_none() {
        let report = client.report(Since::At(Timestamp(0)), None)?;
        report.value.subjects.get(&Subject::All).into_iter().for_each(|all| metrics.totals(all));
    }
    encode(&mut text, &metrics.0).map_err(io::Error::other)?;
    Ok(text)
}

/// Serves those of the node in `dir`, for as long as this process lasts.
pub fn serve(address: SocketAddr, dir: PathBuf) -> Result<()> {
    let listener = TcpListener::bind(address).map_err(|cause| Error::Listen { address, cause })?;
    // It blocks its only thread, so that scrapes take turns and nobody can load the node.
    let scrape = async move || match Client::connect(dir)
        .map_err(Error::from)
        .and_then(|mut client| text(&mut client))
    {
        Ok(text) => Ok(([(CONTENT_TYPE, "text/plain; version=0.0.4")], text)),
        Err(_) => Err((StatusCode::SERVICE_UNAVAILABLE, "The node is not up.\n")),
    };
    std::thread::spawn(|| {
        crate::http::serve(listener, Router::new().route("/metrics", get(scrape)))
    });
    Ok(())
}
