use std::io::{self, Write};

use rota_model::ShareView;
use rota_model::api::Reading;

use super::table;

pub fn table(shares: &Reading<Vec<ShareView>>, out: &mut dyn Write) -> io::Result<()> {
    let mut rows = rows(&shares.value);
    rows[0].iter_mut().for_each(|title| title.make_ascii_uppercase());
    table::write(out, &rows)
}

/// The titles first.
pub fn rows(shares: &[ShareView]) -> Vec<Vec<String>> {
    let head = ["User", "Weight", "Running", "Waiting", "Holds", "Due", "Past use", "Budget"]
        .map(String::from);
    let percent = |fraction: f64| format!("{:.1}%", fraction * 100.0);
    let all_past: f64 = shares.iter().map(|share| share.past).sum();
    let rows = shares.iter().map(|share| {
        [
            share.user.clone(),
            share.weight.to_string(),
            share.running.to_string(),
            share.waiting.to_string(),
            percent(share.holding),
            share.due.map_or("-".into(), percent),
            percent(share.past / all_past.max(f64::MIN_POSITIVE)),
            share.budget.map_or("-".into(), |left| left.to_string()),
        ]
    });
    let width = head.len() - usize::from(shares.iter().all(|share| share.budget.is_none()));
    [head].into_iter().chain(rows).map(|row| row[..width].to_vec()).collect()
}
