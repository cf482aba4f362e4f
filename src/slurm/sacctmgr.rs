//! `sacctmgr`. rota has no accounts: any name will do as a label.

use std::ffi::OsString;
use std::process::ExitCode;

use clap::Args;
use nix::unistd::Uid;
use rota_model::{CLUSTER_NAME, DEFAULT_QOS, Limit, Measure, Scope};

use super::selection::{Item, Layout, Selection};
use super::words::{self, commas, long_span};
use super::{fresh, patient_client};
use crate::error::{Error, Result};
use crate::own::own_name;
use crate::show::stdout;
use crate::slurm::filter::admits;

/// List users, QOS and the cluster; `rota policy set` changes them
#[derive(Args)]
struct Sacctmgr {
    #[arg(short = 's', long = "associations", short_aliases = ['i', 'r', 'Q'], aliases = ["immediate", "readonly", "quiet"], hide = true, action = clap::ArgAction::Count)]
    ignored: u8,
    /// Like: show qos format=Name,MaxWall
    words: Vec<String>,
    #[command(flatten)]
    layout: Layout,
}

/// A user, or a class with its limits.
#[derive(Default)]
struct Entity {
    name: String,
    is_admin: bool,
    classes: String,
    priority: i32,
    max_wall: String,
    limits: Vec<Limit>,
}

impl Entity {
    fn most(&self, scope: &Scope, measure: &Measure) -> String {
        commas(
            self.limits
                .iter()
                .filter(|it| it.scope == *scope && it.measure == *measure)
                .map(|it| it.most)
                .min(),
        )
    }

    fn resources(&self, scope: &Scope) -> String {
        commas(self.limits.iter().filter(|it| it.scope == *scope).filter_map(
            |it| match &it.measure {
                Measure::Cpus => Some(format!("cpu={}", it.most)),
                Measure::Memory => Some(format!("mem={}", words::memory(it.most))),
                Measure::Gpus => Some(format!("gres/gpu={}", it.most)),
                Measure::Named(name) => Some(format!("license/{name}={}", it.most)),
                _ => None,
            },
        ))
    }
}

const ENTITY_ITEMS: &[Item<Entity>] = &[
    ("Account", 10, |_| String::new()),
    ("Admin", 9, |it| if it.is_admin { "Administrator" } else { "None" }.into()),
    ("Cluster", 10, |_| CLUSTER_NAME.into()),
    ("Def Acct", 10, |_| String::new()),
    ("Def QOS", 9, |_| String::new()),
    ("DefaultAccount", 10, |_| String::new()),
    ("DefaultQOS", 9, |_| String::new()),
    ("Descr", 20, |_| String::new()),
    ("GrpJobs", 7, |it| it.most(&Scope::Total, &Measure::Jobs)),
    ("GrpSubmit", 9, |it| it.most(&Scope::Total, &Measure::Submitted)),
    ("GrpTRES", 13, |it| it.resources(&Scope::Total)),
    ("MaxJobs", 7, |it| it.most(&Scope::User, &Measure::Jobs)),
    ("MaxJobsPU", 9, |it| it.most(&Scope::User, &Measure::Jobs)),
    ("MaxJobsPerUser", 9, |it| it.most(&Scope::User, &Measure::Jobs)),
    ("MaxSubmit", 9, |it| it.most(&Scope::User, &Measure::Submitted)),
    ("MaxSubmitPU", 11, |it| it.most(&Scope::User, &Measure::Submitted)),
    ("MaxSubmitJobsPerUser", 11, |it| it.most(&Scope::User, &Measure::Submitted)),
    ("MaxTRES", 13, |it| it.resources(&Scope::Job)),
    ("MaxTRESPU", 13, |it| it.resources(&Scope::User)),
    ("MaxTRESPerUser", 13, |it| it.resources(&Scope::User)),
    ("MaxWall", 11, |it| it.max_wall.clone()),
    ("Name", 10, |it| it.name.clone()),
    ("Org", 20, |_| String::new()),
    ("Partition", 10, |_| String::new()),
    ("Priority", 10, |it| it.priority.to_string()),
    ("QOS", 20, |it| it.classes.clone()),
    ("User", 10, |it| it.name.clone()),
];

pub fn sacctmgr(words: &[OsString]) -> Result {
    let Sacctmgr { words, layout, .. } = super::parse(words)?;
    let unable = || {
        Error::Usage("this can only show users, associations, accounts, QOS and clusters; `rota policy set` makes changes".into())
    };
    let means =
        |word: &String, whole: &str| !word.is_empty() && whole.starts_with(&word.to_lowercase());
    let [verb, kind, conditions @ ..] = &words[..] else { return Err(unable()) };
    if !means(verb, "show") && !means(verb, "list") {
        return Err(unable());
    }
    let (mut format, mut names) = (None, Vec::new());
    for word in conditions
        .iter()
        .filter(|word| !word.starts_with("with") && !["where", "tree"].contains(&word.as_str()))
    {
        match word
            .split_once('=')
            .map_or(("name".into(), word.as_str()), |(key, value)| (key.to_lowercase(), value))
        {
            (key, value) if means(&key, "format") => format = Some(value),
            (key, value) if ["name", "user"].contains(&key.trim_end_matches('s')) => {
                names.extend(value.split(',').map(String::from))
            }
            _ => {}
        }
    }
    let mut client = patient_client();
    let policy = fresh(client.policy())?.value;
    let limits = |class: Option<&_>| {
        policy
            .limits
            .iter()
            .filter(|it| it.class.is_none() || it.class.as_ref() == class)
            .cloned()
            .collect()
    };
    let mut classes =
        vec![Entity { name: DEFAULT_QOS.into(), limits: limits(None), ..Entity::default() }];
    classes.retain(|_| policy.classes.iter().all(|class| !class.name.is(DEFAULT_QOS)));
    classes.extend(policy.classes.iter().map(|class| Entity {
        name: class.name.to_string(),
        priority: class.priority,
        max_wall: class.max_time.map(long_span).unwrap_or_default(),
        limits: limits(Some(&class.name)),
        ..Entity::default()
    }));
    let known =
        fresh(client.shares())?.value.into_iter().map(|share| share.user).chain([own_name()]);
    let user = |name: String| Entity {
        is_admin: policy.admins.contains(&name)
            || (name == own_name() && Uid::effective().is_root()),
        classes: commas(classes.iter().map(|class| &class.name)),
        limits: limits(None),
        name,
        ..Entity::default()
    };
    let users = known.collect::<std::collections::BTreeSet<_>>().into_iter().map(user).collect();
    let (usual, rows) = match kind {
        _ if means(kind, "users") => ("User,DefAcct,Admin", users),
        _ if means(kind, "associations") => {
            ("Cluster,Account,User,Partition,MaxJobs,MaxSubmit,MaxWall,QOS", users)
        }
        _ if means(kind, "accounts") => ("Account,Descr,Org", Vec::new()),
        _ if means(kind, "qos") => (
            "Name,Priority,GrpTRES,GrpJobs,MaxTRES,MaxWall,MaxTRESPU,MaxJobsPU,MaxSubmitPU",
            classes,
        ),
        _ if means(kind, "clusters") => {
            ("Cluster", vec![Entity { name: CLUSTER_NAME.into(), ..Entity::default() }])
        }
        _ => return Err(unable()),
    };
    let selection = Selection::new(format.unwrap_or(usual), ENTITY_ITEMS)?;
    // With blank rows, a list of accounts would seem to have some.
    let rows = rows.into_iter().filter(|row| admits(&names, &row.name) && !selection.is_blank(row));
    selection.write(&mut stdout(), rows, &layout)?;
    Ok(ExitCode::SUCCESS)
}
