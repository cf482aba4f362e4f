//! `rota jobs`. Each job is put into words as it comes, while the node prepares the next.

use std::io::Write;

use crate::cli::Form;
use crate::error::Result;
use crate::listing::{as_json, list, query};
use crate::show::{self, table};

pub fn jobs(all: bool, user: Option<String>, form: &Form) -> Result<()> {
    let (client, query) = (&mut super::connect()?, query(all, user));
    let mut out = show::stdout();
    if form.json {
        as_json(client, query, &mut out)?;
    } else {
        let rows = list(client, query, |job| Box::new(show::jobs::row(&job.value, job.at)))?;
        let head = show::jobs::TITLES.map(String::from);
        table::write(
            &mut out,
            &[&head].into_iter().chain(rows.iter().map(|row| &**row)).collect::<Vec<_>>(),
        )?;
    }
    Ok(out.flush()?)
}
