//! The pieces that pages are made of. Whatever goes into them is escaped.

use maud::{Html, html};

use crate::show::plain;
use rota_model::api::Reading;

pub const STYLE: &str = include_str!("style.css");

pub fn card(title: &str, body: Html) -> Html {
    html! { section .card { h2 { (title) } div .scroll { (body) } } }
}

pub fn figure(label: &str, value: &str, note: &str) -> Html {
    html! { div .card.figure { span .quiet { (label) } strong { (value) } span .quiet { (note) } } }
}

/// With a command that would put something there.
pub fn empty(text: &str, command: &str) -> Html {
    html! { p .empty { (text) br; code { (command) } } }
}

pub fn share_bar(share: f64, text: &str) -> Html {
    html! { span .share { progress value=(format!("{share:.3}")) aria-hidden="true" {} (text) } }
}

pub fn badge(state: &str) -> Html {
    html! { span class={ "badge " (state) } { (state.replace('_', " ")) } }
}

/// The first row has the titles.
pub fn table(rows: &[impl AsRef<[String]>]) -> Html {
    html! {
        table {
            @for (at, row) in rows.iter().enumerate() {
                tr { @for cell in row.as_ref() { @if at == 0 { th { (cell) } } @else { td { (plain(cell)) } } } }
            }
        }
    }
}

pub fn alert(text: &impl ToString) -> Html {
    html! { p .alert role="alert" { (plain(&text.to_string())) } }
}

pub fn staleness<T>(reading: &Reading<T>) -> Html {
    html! { @if let Some(why) = &reading.stale { (alert(&format!("This is stale: {why}"))) } }
}
