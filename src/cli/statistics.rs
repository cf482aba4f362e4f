//! The options of the commands that look back, and of the dashboard.

use std::net::SocketAddr;
use std::path::PathBuf;

use clap::{Args, ValueEnum};
use rota_model::api::Since;
use rota_model::units::{parse_duration, parse_size};
use rota_model::{Cards, Moment, Name, Resources};

use super::{Form, parse_count, parse_moment};

pub const USUAL_PERIOD: &str = "30d";

#[derive(Args)]
pub struct Period {
    /// How long ago, like 7d, or a date, like 2027-01-01
    #[arg(long, value_name = "TIME", default_value = USUAL_PERIOD, value_parser = parse_past)]
    pub since: Since,
    /// [default: now]
    #[arg(long, value_name = "TIME", value_parser = parse_past)]
    pub until: Option<Since>,
}

#[derive(Args)]
pub struct Report {
    #[command(flatten)]
    pub period: Period,
    /// The rows of the table, and of CSV
    #[arg(long, value_name = "WHAT", default_value = "user", ignore_case = true)]
    pub by: By,
    /// Print every figure as JSON
    #[arg(long, group = "form")]
    pub json: bool,
    /// Print the table as CSV
    #[arg(long, group = "form")]
    pub csv: bool,
    /// Print one page with charts, which needs no other file
    #[arg(long, group = "form")]
    pub html: bool,
    /// Print the jobs that ran, in the Standard Workload Format
    #[arg(long, group = "form")]
    pub swf: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum By {
    User,
    Group,
    Class,
    Node,
    Size,
}

#[derive(Args)]
pub struct WhatIf {
    /// Another policy
    #[arg(long, value_name = "FILE")]
    pub policy: Option<PathBuf>,
    /// One more box, like 32,128G; with two GPUs, 32,128G,2; three such, 3x32,128G
    #[arg(long = "box", value_name = "CPUS,MEMORY", value_parser = parse_boxes)]
    pub boxes: Vec<(u32, Resources)>,
    /// Another number of seats, like matlab:5 or matlab:+1
    #[arg(long, value_name = "NAME:N", value_delimiter = ',', value_parser = parse_seats)]
    pub seats: Vec<Seats>,
    /// Replay what sacct printed, on the boxes of --box, against its real waits; needs no node
    #[arg(long, value_name = "FILE", requires = "boxes", conflicts_with_all = ["since", "until"])]
    pub sacct: Option<PathBuf>,
    #[command(flatten)]
    pub period: Period,
    #[command(flatten)]
    pub form: Form,
}

#[derive(Clone)]
pub struct Seats {
    pub license: Name,
    pub count: i64,
    /// The count is added to what there is.
    pub is_relative: bool,
}

#[derive(Args)]
pub struct Web {
    /// An address on loopback [default: a free port]
    #[arg(long, value_name = "IP:PORT", default_value = "127.0.0.1:0", hide_default_value = true, value_parser = parse_loopback)]
    pub listen: SocketAddr,
}

pub fn parse_past(text: &str) -> Result<Since, &'static str> {
    let text = text.trim().to_lowercase();
    let days_ago =
        |days: i64| (jiff::ZonedDateTime::now().date() - jiff::Span::new().days(days)).to_string();
    let text = &match text.as_str() {
        "now" => "0s".into(),
        "today" => days_ago(0),
        "yesterday" => days_ago(1),
        _ if let Some(Ok(years)) = text.strip_suffix('y').map(str::parse::<u8>) => {
            format!("{}d", u32::from(years) * 365)
        }
        _ => text,
    };
    let is_date = text.find('-') == Some(4);
    // A bare number would be minutes, where a year or days were meant.
    let has_unit = text.ends_with(char::is_alphabetic);
    match (parse_moment(text), parse_duration(text)) {
        (Ok(Moment::At(time)), _) if is_date => Ok(Since::At(time)),
        (_, Ok(span)) if has_unit => Ok(Since::Ago(span)),
        _ => Err("write how long ago, like 12h or 7d, or a date, like 2027-01-01"),
    }
}

fn parse_boxes(text: &str) -> Result<(u32, Resources), &'static str> {
    let read = || {
        let (count, size) = text.split_once(['x', 'X']).unwrap_or(("1", text));
        let mut fields = size.split(',').map(str::trim);
        let (cpus, memory_bytes) =
            (parse_count(fields.next()?).ok()?, parse_size(fields.next()?).ok()?);
        let gpus = fields
            .next()
            .map_or(Some(0), |gpus| gpus.parse().ok().filter(|it| *it <= Cards::MOST as u32))?;
        let count =
            parse_count(count).ok().filter(|count| *count <= 1000 && fields.next().is_none())?;
        Some((count, Resources { cpus, memory_bytes, gpus }))
    };
    read().ok_or(
        "write CPUs, memory and perhaps GPUs, like 32,128G,2; up to 1000 boxes, like 3x32,128G",
    )
}

fn parse_seats(text: &str) -> Result<Seats, &'static str> {
    let read = || {
        let (license, count) = text.split_once([':', '='])?;
        Some(Seats {
            license: license.parse().ok()?,
            count: count.parse::<i32>().ok()?.into(),
            is_relative: count.starts_with(['+', '-']),
        })
    };
    read().ok_or("write a license and a number, like matlab:5 or matlab:+1")
}

fn parse_loopback(text: &str) -> Result<SocketAddr, &'static str> {
    let address: SocketAddr = text
        .replace("localhost", "127.0.0.1")
        .parse()
        .map_err(|_| "write an address and a port, like 127.0.0.1:8080")?;
    let refusal = "the token would cross the network unencrypted; listen on 127.0.0.1, and reach it with `ssh -L`";
    address.ip().is_loopback().then_some(address).ok_or(refusal)
}
