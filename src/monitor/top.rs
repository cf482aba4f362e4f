//! `rota top`.

use std::collections::BTreeMap;
use std::io::{self, IsTerminal};
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::Duration;

use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{self, Event, KeyCode, KeyModifiers};
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::prelude::*;
use ratatui::widgets::{Block, Borders, Cell, Paragraph, Row, Table, Wrap};
use rota_client::Client;
use rota_model::api::{Query, Reading};
use rota_model::{JobView, Measure, Status};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use crate::error::{Error, Result};
use crate::own::connect;
use crate::show::{self, jobs, plain, seats, status};

const PERIOD: Duration = Duration::from_secs(1);
const MOST_WAITING: u32 = 500;
const BAR_WIDTH: usize = 10;

enum News {
    View(Result<Box<View>>),
    Input(Event),
    Signal,
}

struct View {
    status: Reading<Status>,
    /// Those that run come first.
    jobs: Vec<JobView>,
}

pub fn top() -> Result<()> {
    if !io::stdout().is_terminal() {
        return Err(Error::Usage(
            "`rota top` needs a terminal; try `rota status` and `rota jobs`".into(),
        ));
    }
    let (mut client, (tell, news)) = (connect()?, mpsc::channel());
    client.on_outage = || {};
    let (mut signals, keys, on_signal) =
        (Signals::new([SIGHUP, SIGINT, SIGTERM])?, tell.clone(), tell.clone());
    thread::spawn(move || signals.forever().next().map(|_| on_signal.send(News::Signal)));
    let mut terminal = ratatui::try_init()?;
    thread::spawn(move || {
        std::iter::from_fn(|| event::read().ok()).try_for_each(|it| keys.send(News::Input(it)).ok())
    });
    thread::spawn(move || {
        while tell.send(News::View(View::fetch(&mut client))).is_ok() {
            thread::sleep(PERIOD);
        }
    });
    let outcome = follow(&mut terminal, &news);
    ratatui::restore();
    Ok(outcome?)
}

fn follow(terminal: &mut DefaultTerminal, news: &Receiver<News>) -> io::Result<()> {
    let (mut view, mut skipped) = (Err(Error::Usage("Asking the node".into())), 0usize);
    for news in news {
        let page = usize::from(terminal.size()?.height / 2);
        match news {
            News::View(fresh) => view = fresh,
            News::Input(Event::Key(key)) => match key.code {
                KeyCode::Char('q') | KeyCode::Esc => break,
                KeyCode::Char('c') if key.modifiers == KeyModifiers::CONTROL => break,
                KeyCode::Down | KeyCode::Char('j') => skipped += 1,
                KeyCode::Up | KeyCode::Char('k') => skipped = skipped.saturating_sub(1),
                KeyCode::PageDown | KeyCode::Char(' ') => skipped += page,
                KeyCode::PageUp => skipped = skipped.saturating_sub(page),
                KeyCode::Home => skipped = 0,
                _ => {}
            },
            News::Input(_) => {}
            News::Signal => break,
        }
        skipped = view.as_ref().map_or(0, |view| skipped.min(view.jobs.len().saturating_sub(1)));
        terminal.draw(|frame| match &view {
            Ok(view) => view.draw(frame, skipped),
            Err(error) => frame.render_widget(
                Paragraph::new(format!("{}. q quits.", plain(&error.to_string())))
                    .wrap(Wrap::default()),
                frame.area(),
            ),
        })?;
    }
    Ok(())
}

impl View {
    fn fetch(client: &mut Client) -> Result<Box<Self>> {
        let mut jobs =
            client.jobs(Query { most: Some(MOST_WAITING), ..Query::default() })?.jobs.value;
        jobs.sort_by_key(|job| job.state.is_waiting());
        Ok(Box::new(Self { status: client.status()?, jobs }))
    }

    fn draw(&self, frame: &mut Frame<'_>, skipped: usize) {
        let (cluster, reasons) = (&self.status.value, self.reasons());
        let lengths = [
            1,
            (cluster.nodes.len() + 2).min(usize::from(frame.area().height / 3).max(5)),
            reasons.len().max(cluster.licenses.len()).clamp(1, 5) + 1,
        ];
        let [head, nodes, middle, queue, foot] = Layout::vertical(
            lengths.map(|length| Length(length as u16)).into_iter().chain([Fill(1), Length(1)]),
        )
        .areas(frame.area());
        let [left, right] = Layout::horizontal([Fill(1); 2]).spacing(2).areas(middle);
        let tasks =
            if cluster.tasks.is_empty() { "no tasks".into() } else { show::tally(&cluster.tasks) };
        let health = self
            .status
            .stale
            .as_ref()
            .map_or_else(|| status::tolerance(cluster).dim(), |why| format!("Stale: {why}").red());
        frame.render_widget(
            Line::from(vec!["rota ".cyan().bold(), format!(" {tasks}  ").into(), health]),
            head,
        );
        frame.render_widget(self.nodes().block(pane("Nodes")), nodes);
        let licenses = cluster.licenses.iter().map(|it| {
            let total = it.total.map_or("any".into(), |total| total.to_string());
            let note = it.trouble.as_deref().map(plain).unwrap_or_default();
            Line::from(
                [
                    vec![format!("{:12} ", &*it.name).into()],
                    bar(seats::fill(it), format!("{}/{total} {note}", it.used + it.outside)).spans,
                ]
                .concat(),
            )
        });
        frame.render_widget(
            lines(licenses.collect(), "The policy has none.").block(pane("Licenses")),
            left,
        );
        frame.render_widget(lines(reasons, "Nothing waits.").block(pane("Why they wait")), right);
        match self.jobs.is_empty() {
            true => frame.render_widget(
                lines(Vec::new(), "Nothing runs or waits. Try `rota submit -- hostname`.")
                    .block(pane("Jobs")),
                queue,
            ),
            false => frame.render_widget(self.queue(skipped, queue).block(pane("Jobs")), queue),
        }
        frame.render_widget(
            format!("q quits  ↑ ↓ PgUp PgDn scroll  Up to {MOST_WAITING} waiting jobs are listed.")
                .dim(),
            foot,
        );
    }

    fn nodes(&self) -> Table<'_> {
        let cluster = &self.status.value;
        let rows = cluster.nodes.iter().map(|node| {
            let gauges = [Measure::Cpus, Measure::Memory, Measure::Gpus].map(|it| {
                status::fill(node, &it).map(|(share, text)| bar(share, text)).unwrap_or_default()
            });
            let words = [
                node.name.as_str().into(),
                tinted(status::state(node)),
                status::role(node, cluster).into(),
            ];
            Row::new(
                words.into_iter().chain(gauges.map(Cell::from)).chain([Cell::from(
                    plain(&status::reason(node).unwrap_or_default()).into_owned(),
                )]),
            )
        });
        let name = cluster.nodes.iter().map(|node| node.name.len()).fold(4, usize::max) as u16;
        let gpus = if cluster.nodes.iter().any(|node| node.capacity.gpus > 0) { 15 } else { 0 };
        let widths = [name, 8, 7, 18, 23, gpus].map(Length).into_iter().chain([Fill(1)]);
        Table::new(rows, widths)
            .header(Row::new(["NODE", "STATE", "ROLE", "CPUS", "MEMORY", "GPUS"]).dim())
    }

    fn queue(&self, skipped: usize, area: Rect) -> Table<'_> {
        let wide = |length| Length(if area.width < 70 { 0 } else { length });
        let rows = self.jobs.iter().skip(skipped).take(area.height.into()).map(|job| {
            let mut cells =
                jobs::row(job, self.status.at).map(|text| Cell::from(plain(&text).into_owned()));
            cells[3] = tinted(job.state.name());
            Row::new(cells)
        });
        Table::new(rows, [Length(7), Fill(2), wide(9), Length(9), wide(8), wide(8), Fill(3)])
            .header(Row::new(jobs::TITLES).dim())
    }

    /// The most common first.
    fn reasons(&self) -> Vec<Line<'static>> {
        let mut counts = BTreeMap::<_, u32>::new();
        for job in &self.jobs {
            let tasks: u32 =
                job.tasks.as_ref().map_or(u32::from(job.state.is_waiting()), |tally| {
                    tally
                        .iter()
                        .filter(|(state, _)| state.is_waiting())
                        .map(|(_, count)| count)
                        .sum()
                });
            job.reason
                .iter()
                .filter(|_| tasks > 0)
                .for_each(|reason| *counts.entry(reason.brief()).or_default() += tasks);
        }
        let mut counts = Vec::from_iter(counts);
        counts.sort_by_key(|(_, count)| std::cmp::Reverse(*count));
        counts
            .into_iter()
            .map(|(reason, count)| format!("{count:5}  {}", plain(&reason)).into())
            .collect()
    }
}

fn pane(title: &str) -> Block<'static> {
    Block::new()
        .borders(Borders::TOP)
        .border_style(Style::new().dark_gray())
        .title(format!("{title} ").cyan())
}

fn lines(lines: Vec<Line<'static>>, otherwise: &'static str) -> Paragraph<'static> {
    if lines.is_empty() { Paragraph::new(otherwise.dim()) } else { Paragraph::new(lines) }
}

fn bar(share: f64, text: String) -> Line<'static> {
    let full = ((share * BAR_WIDTH as f64).ceil() as usize).min(BAR_WIDTH);
    Line::from(vec![
        "━".repeat(full).cyan(),
        "─".repeat(BAR_WIDTH - full).dark_gray(),
        format!(" {text}").into(),
    ])
}

fn tinted(state: &'static str) -> Cell<'static> {
    Cell::from(match state {
        "up" | "running" => state.green(),
        "down" | "unfit" => state.red(),
        "pending" | "held" => state.into(),
        _ => state.yellow(),
    })
}
