//! What ran, runs and is booked on each box.

use std::ops::Range;
use std::time::Duration;

use maud::{Html, html};
use rota_client::Client;
use rota_model::api::Query;
use rota_model::{JobView, Timestamp};

use super::guard::Token;
use crate::error::Result;
use crate::html::staleness;
use crate::html::{badge, card, empty};
use crate::show::plain;
use crate::time::{local_time, zoned};

/// The time between two ticks, in minutes: the first that shows every known end.
const STEPS: [u64; 7] = [1, 5, 15, 60, 180, 720, 1440];
const TICKS_BEFORE: u32 = 2;
const TICKS: u32 = 8;
const LANE_PIXELS: usize = 24;
const MOST_LANES: usize = 32;
const MOST_ENDED: u32 = 200;

struct Bar {
    nodes: Vec<String>,
    start: Timestamp,
    /// None if nobody knows.
    end: Option<Timestamp>,
    kind: &'static str,
    label: String,
    path: Option<String>,
}

impl Bar {
    /// Its run, and its booking.
    fn of(job: &JobView) -> impl Iterator<Item = Self> {
        let bar = |nodes: &[String], start: Timestamp, end: Option<Timestamp>, kind| Self {
            nodes: nodes.into(),
            start,
            end: end.or(job.time_limit.map(|limit| start + limit)),
            kind,
            label: plain(&format!("{} {} · {}", job.target, job.name, job.user)).into(),
            path: Some(format!("/jobs/{}", job.target)),
        };
        let run = job.started_at.filter(|_| job.promise.is_none()).map(|start| {
            bar(
                &job.nodes,
                start,
                job.ended_at,
                if job.state.is_final() { "ended" } else { job.state.name() },
            )
        });
        let booking = job
            .promise
            .zip(job.detail.as_ref())
            .map(|(start, detail)| bar(&detail.booked_nodes, start, None, "booked"));
        run.filter(|bar| bar.kind != "pending" && bar.kind != "held").into_iter().chain(booking)
    }
}

pub fn page(client: &mut Client, token: &Token) -> Result<Html> {
    let status = client.status()?;
    let query = |ended_within, most| Query {
        ended_within,
        most: Some(most),
        by_task: true,
        with_detail: true,
        ..Query::default()
    };
    let (now, nodes) =
        (status.at, Vec::from_iter(status.value.nodes.iter().map(|node| node.name.clone())));
    let mut bars: Vec<_> =
        client.jobs(query(None, 0))?.jobs.value.iter().flat_map(Bar::of).collect();
    let ahead =
        bars.iter().map(|bar| bar.end.unwrap_or(bar.start).since(now)).max().unwrap_or_default();
    let step = STEPS
        .map(Duration::from_mins)
        .into_iter()
        .reduce(|step, next| if step * (TICKS - TICKS_BEFORE - 1) >= ahead { step } else { next })
        .unwrap_or_default();
    let first = Timestamp(
        (now.0 - now.0 % step.as_millis() as u64)
            .saturating_sub((step * TICKS_BEFORE).as_millis() as u64),
    );
    let window = first..first + step * TICKS;

    let ended = client.jobs(query(Some(now.since(first)), MOST_ENDED))?.jobs.value;
    bars.extend(ended.iter().filter(|job| job.state.is_final()).flat_map(Bar::of));
    for (name, reservation) in &status.value.reservations {
        bars.extend(reservation.windows_from(now).iter().map(|span| Bar {
            nodes: nodes.iter().filter(|node| reservation.covers(node)).cloned().collect(),
            start: span.start,
            end: Some(span.end),
            kind: "reserved",
            label: format!("reserved for {name}"),
            path: None,
        }));
    }
    bars.retain(|bar| bar.start < window.end);
    bars.sort_by_key(|bar| bar.start);
    let ticks = || (1..TICKS).map(|tick| first + step * tick);
    let form = if step >= Duration::from_hours(3) { "%a %R" } else { "%R" };
    let chart = html! {
        div .timeline {
            span {}
            svg height="20" aria-hidden="true" { @for at in ticks() { text .tick x=(place(at, &window)) y="13" { (zoned(at).strftime(form)) } } }
            @for node in &nodes {
                @let lanes = lanes(bars.iter().filter(|bar| bar.nodes.contains(node)), &window);
                strong { (node) }
                svg height=(lanes.len().max(1) * LANE_PIXELS + 8) {
                    @for (at, kind) in ticks().map(|at| (at, "rule")).chain([(now, "now")]) {
                        line class=(kind) x1=(place(at, &window)) x2=(place(at, &window)) y2="100%" {}
                    }
                    @for (lane, bars) in lanes.iter().enumerate() { @for bar in bars { (draw(bar, node, lane, &window, token)) } }
                }
            }
        }
        p .quiet { @for kind in ["running", "suspended", "booked", "reserved", "ended"] { (badge(kind)) " " } "A bar lasts to its job's time limit, or to the edge if there is none." }
    };
    Ok(html! {
        (staleness(&status))
        (card("Runs and bookings", if bars.is_empty() { empty("Nothing runs, and nothing is booked.", "rota submit --time 10m train.sh") } else { chart }))
    })
}

/// `bars` are in order of their start. Those that have ended give way when lanes run out.
fn lanes<'a>(bars: impl Iterator<Item = &'a Bar>, window: &Range<Timestamp>) -> Vec<Vec<&'a Bar>> {
    let mut lanes: Vec<Vec<&Bar>> = Vec::new();
    for bar in bars {
        let is_free = |lane: &Vec<&Bar>| {
            lane.last().is_some_and(|last| last.end.unwrap_or(window.end) <= bar.start)
        };
        match lanes.iter().position(is_free) {
            Some(at) => lanes[at].push(bar),
            None if lanes.len() < MOST_LANES || bar.kind != "ended" => lanes.push(vec![bar]),
            None => {}
        }
    }
    lanes
}

fn fraction(time: Timestamp, window: &Range<Timestamp>) -> f64 {
    time.since(window.start).div_duration_f64(window.end.since(window.start)).min(1.0)
}

fn place(time: Timestamp, window: &Range<Timestamp>) -> String {
    format!("{:.2}%", fraction(time, window) * 100.0)
}

fn draw(bar: &Bar, node: &str, lane: usize, window: &Range<Timestamp>, token: &Token) -> Html {
    let width =
        (fraction(bar.end.unwrap_or(window.end), window) - fraction(bar.start, window)).max(0.002);
    let id = bar.path.as_ref().map(|path| format!("{node}{path}"));
    html! {
        a id=[id] href=[bar.path.as_ref().map(|path| token.on(path))] {
            // An inner picture cuts its label off.
            svg class={ "bar " (bar.kind) } x=(place(bar.start, window)) y=(lane * LANE_PIXELS + 5) width=(format!("{:.2}%", width * 100.0)) height=(LANE_PIXELS - 2) {
                title { (bar.label) ": " (bar.kind) ", from " (local_time(bar.start)) }
                rect width="100%" height="100%" rx="4" {}
                text x="6" y="15" { (bar.label) }
            }
        }
    }
}
