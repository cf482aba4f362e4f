use std::io::{self, Write};

use rota_model::ShareView;
use rota_model::api::Reading;

use super::table;

pub fn table(shares: &Reading<Vec<ShareView>>, out: &mut dyn Write) -> io::Result<()> {
    let head = ["USER", "WEIGHT", "RUNNING", "WAITING", "HOLDS", "DUE", "PAST USE", "BUDGET"]
        .map(String::from);
    let percent = |fraction: f64| format!("{:.1}%", fraction * 100.0);
    let all_past: f64 = shares.value.iter().map(|share| share.past).sum();
    let rows = shares.value.iter().map(|share| {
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
    let rows: Vec<_> = [head].into_iter().chain(rows).collect();
    if shares.value.iter().all(|share| share.budget.is_none()) {
        return table::write(
            out,
            &rows.iter().filter_map(|row| row.first_chunk::<7>().cloned()).collect::<Vec<_>>(),
        );
    }
    table::write(out, &rows)
}
