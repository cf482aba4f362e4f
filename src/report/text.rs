//! A report for a terminal, and for a spreadsheet.

use std::io::{self, Write};

use rota_report::{Line, Summary, WEEKDAYS, Week, percent, span};

use super::{NO_JOBS, endings, period};
use crate::cli::By;
use crate::show::{plain, table};

const BAR_WIDTH: f64 = 30.0;
const SPARK_WIDTH: usize = 60;
const HEIGHTS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];

pub fn write(summary: &Summary, by: By, out: &mut dyn Write) -> io::Result<()> {
    writeln!(out, "{}\n", period(summary))?;
    if summary.users.is_empty() {
        return writeln!(out, "{NO_JOBS}");
    }
    summary.findings.iter().try_for_each(|finding| writeln!(out, "{}", plain(finding)))?;
    writeln!(out, "Ended: {}.", endings(summary))?;

    let bar = |share: f64| "█".repeat((share * BAR_WIDTH).round() as usize);
    let waits = summary
        .waits
        .iter()
        .map(|it| vec![it.label(), it.jobs.to_string(), percent(it.share), bar(it.share)]);
    section(out, &["WAIT", "JOBS", "SHARE"], waits.filter(|_| summary.total.started > 0))?;
    let reasons = summary.reasons.iter().map(|it| {
        vec![
            it.waited_for.clone(),
            span(it.seconds),
            percent(it.share),
            percent(it.share_with_idle_cpus),
        ]
    });
    section(out, &["WAITED FOR", "TIME", "SHARE", "WITH IDLE CPUS"], reasons)?;
    let uses = summary.resources.iter().map(|it| {
        let groups = it.series.chunks(it.series.len().div_ceil(SPARK_WIDTH).max(1));
        let means = groups.map(|points| {
            points.iter().map(|point| point.share).sum::<f64>() / points.len() as f64
        });
        vec![it.name.clone(), percent(it.share), means.map(height).collect()]
    });
    section(out, &["RESOURCE", "HELD", "OVER TIME"], uses)?;
    let (submissions, idle) = (&summary.submissions_by_hour, &summary.idle_cpu_share_by_hour);
    let most = summary.most_submissions();
    let strip = |week: &Week, day: usize, most: f64| {
        week[day].iter().map(|cell| cell.map_or('·', |it| height(it / most))).collect()
    };
    let days = (0..7).filter(|day| idle[*day].iter().any(Option::is_some));
    let days = days.map(|day| {
        vec![WEEKDAYS[day].into(), strip(submissions, day, most), strip(idle, day, 1.0)]
    });
    section(out, &["DAY", "SUBMISSIONS, 0-24h", "IDLE CPUS, 0-24h"], days)?;

    let mut rows = by.table(summary);
    rows[0].iter_mut().for_each(|title| title.make_ascii_uppercase());
    writeln!(out)?;
    table::write(out, &rows)
}

fn height(share: f64) -> char {
    HEIGHTS[((share * 7.0).round() as usize).min(7)]
}

/// Nothing, if there are no rows.
fn section(
    out: &mut dyn Write,
    head: &[&str],
    rows: impl Iterator<Item = Vec<String>>,
) -> io::Result<()> {
    let rows: Vec<_> =
        [head.iter().map(ToString::to_string).collect()].into_iter().chain(rows).collect();
    if rows.len() > 1 {
        writeln!(out)?;
        table::write(out, &rows)?;
    }
    Ok(())
}

pub fn csv(lines: &[Line], out: &mut dyn Write) -> io::Result<()> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    // The titles come from the first record, so an empty table borrows one.
    for line in lines.iter().chain(lines.is_empty().then(Line::default).as_ref()) {
        writer.serialize(Line { name: inert(&line.name), ..line.clone() })?;
    }
    let text = writer.into_inner().map_err(|error| error.into_error())?;
    text.split_inclusive(|byte| *byte == b'\n')
        .take(lines.len() + 1)
        .try_for_each(|row| out.write_all(row))
}

/// A spreadsheet would take some names for formulas.
fn inert(name: &str) -> String {
    format!(
        "{}{}",
        if name.trim_start().starts_with(['=', '+', '-', '@']) { "'" } else { "" },
        plain(name)
    )
}

#[test]
fn a_name_is_no_formula() {
    let mut out = Vec::new();
    csv(&[Line { name: "=cmd(),\"x\"\n".into(), ..Line::default() }], &mut out).unwrap();
    assert!(
        String::from_utf8(out)
            .unwrap()
            .lines()
            .nth(1)
            .unwrap()
            .starts_with(r#""'=cmd(),""x""\n",0,"#)
    );
}
