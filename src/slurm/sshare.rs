//! `sshare`.

use std::ffi::OsString;
use std::process::ExitCode;

use clap::Args;
use rota_model::ShareView;

use super::selection::{Item, Layout, Selection};
use super::{fresh, patient_client};
use crate::error::Result;
use crate::own::own_name;
use crate::show::stdout;
use crate::slurm::filter::admits;

/// Show users' shares
#[derive(Args)]
struct Sshare {
    #[arg(short, long)]
    all: bool,
    #[arg(short = 'o', long)]
    format: Option<String>,
    #[arg(short = 'U', long = "Users", short_aliases = ['l', 'm'], aliases = ["long", "partition"], hide = true, action = clap::ArgAction::Count)]
    ignored: u8,
    #[arg(short, long, value_delimiter = ',')]
    users: Vec<String>,
    #[command(flatten)]
    layout: Layout,
}

/// With the user's parts of all weights and of all past use.
type Share = (ShareView, f64, f64);

const SHARE_ITEMS: &[Item<Share>] = &[
    ("Account", -20, |_| String::new()),
    ("User", 10, |(share, ..)| share.user.clone()),
    ("RawShares", 10, |(share, ..)| share.weight.to_string()),
    ("NormShares", 11, |(_, due, _)| format!("{due:.6}")),
    ("RawUsage", 11, |(share, ..)| format!("{:.0}", share.past * 1e6)),
    ("EffectvUsage", 13, |(.., used)| format!("{used:.6}")),
    ("FairShare", 10, |(_, due, used)| format!("{:.6}", (-used / due).exp2())),
];

pub fn sshare(words: &[OsString]) -> Result {
    let Sshare { all, format, mut users, layout, .. } = super::parse(words)?;
    let selection = Selection::new(format.as_deref().unwrap_or("all"), SHARE_ITEMS)?;
    users.extend((users.is_empty() && !all).then(own_name));
    let shares = fresh(patient_client().shares())?.value;
    let sum =
        |part: fn(&ShareView) -> f64| shares.iter().map(part).sum::<f64>().max(f64::MIN_POSITIVE);
    let (weights, past) = (sum(|share| share.weight), sum(|share| share.past));
    let rows = shares
        .iter()
        .filter(|share| admits(&users, &share.user))
        .map(|it| (it.clone(), it.weight / weights, it.past / past))
        .filter(|row| !selection.is_blank(row));
    selection.write(&mut stdout(), rows, &layout)?;
    Ok(ExitCode::SUCCESS)
}
