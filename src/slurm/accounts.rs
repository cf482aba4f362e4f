//! `sshare`, `sprio` and `sacctmgr`. rota has no accounts: any name will do as a label.

use std::ffi::OsString;
use std::process::ExitCode;

use clap::Args;
use nix::unistd::Uid;
use rota_model::api::Query;
use rota_model::{CLUSTER_NAME, DEFAULT_QOS, Limit, Measure, Scope, ShareView};

use super::columns::{self, Field, Format, Item, Layout, Selection};
use super::job::{self, Job};
use super::node::Cluster;
use super::words::{self, commas, long_span};
use super::{admits, connect, fresh, list, stdout};
use crate::error::{Error, Result};
use crate::own::own_name;

/// Show users' shares
#[derive(Args)]
struct Sshare {
    #[arg(short, long)]
    all: bool,
    #[arg(short = 'o', long)]
    format: Option<String>,
    #[arg(short = 'U', long = "Users", short_aliases = ['l', 'm'], aliases = ["long", "partition"], hide = true, action = clap::ArgAction::Count)]
    only_users: u8,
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
    let shares = fresh(connect().shares())?.value;
    let sum =
        |part: fn(&ShareView) -> f64| shares.iter().map(part).sum::<f64>().max(f64::MIN_POSITIVE);
    let (weights, past) = (sum(|share| share.weight), sum(|share| share.past));
    let rows = shares
        .iter()
        .filter(|share| admits(&users, &share.user))
        .map(|it| (it.clone(), it.weight / weights, it.past / past));
    selection.write(&mut stdout(), rows, &layout)?;
    Ok(ExitCode::SUCCESS)
}

/// Show the priorities that waiting jobs have from their classes; `rota why` explains the rest
#[derive(Args)]
struct Sprio {
    #[arg(short = 'o', long)]
    format: Option<String>,
    #[arg(short, long)]
    jobs: Vec<String>,
    #[arg(short, long)]
    long: bool,
    #[arg(short = 'h', long)]
    noheader: bool,
    #[arg(short, long, value_delimiter = ',')]
    partition: Vec<String>,
    #[arg(short = 'S', long, allow_hyphen_values = true)]
    sort: Option<String>,
    #[arg(short, long, value_delimiter = ',')]
    user: Vec<String>,
}

const PRIORITY_FIELDS: &[Field<(Job, i64)>] = &[
    ('i', "", "JOBID", |(job, _)| job.number().to_string()),
    ('r', "", "PARTITION", |(job, _)| job.partition().into()),
    ('u', "", "USER", |(job, _)| job.view.user.clone()),
    ('n', "", "QOSNAME", |(job, _)| job.qos().into()),
    ('Y', "", "PRIORITY", |(_, priority)| priority.to_string()),
    ('y', "", "PRIORITY", |(_, priority)| {
        format!("{:.14}", *priority as f64 / f64::from(u32::MAX))
    }),
    ('Q', "", "QOS", |(_, priority)| priority.to_string()),
    ('S', "", "SITE", |_| "0".into()),
    ('A', "", "AGE", |_| "0".into()),
    ('F', "", "FAIRSHARE", |_| "0".into()),
    ('J', "", "JOBSIZE", |_| "0".into()),
    ('P', "", "PARTITION", |_| "0".into()),
    ('N', "", "NICE", |_| "0".into()),
];

pub fn sprio(words: &[OsString]) -> Result {
    let Sprio { format, jobs, long, noheader, partition, sort, user } = super::parse(words)?;
    let usual =
        if long { "%.15i %9r %.8u %.10Y %.10S %.10Q" } else { "%.15i %9r %.10Y %.10S %.10Q" };
    let (format, mut client) =
        (Format::short(format.as_deref().unwrap_or(usual), PRIORITY_FIELDS)?, connect());
    let targets = words::parse_ids(&jobs)?.iter().map(|id| id.target).collect();
    let (jobs, policy) = (
        list(&mut client, Query { targets, users: words::user_names(&user), ..Query::default() })?,
        fresh(client.policy())?.value,
    );
    let waiting = jobs.into_iter().filter(|job| {
        job.is_waiting() && job.eligible_at().is_some() && admits(&partition, job.partition())
    });
    let ranked = waiting.map(|job| {
        let priority = job::priority(
            &job.view,
            policy.class(job.view.class.as_ref()).map_or(0, |class| class.priority),
        );
        (job, priority)
    });
    let mut rows: Vec<_> = ranked.collect();
    columns::sort(&mut rows, sort.as_deref().unwrap_or_default(), PRIORITY_FIELDS)?;
    format.write(&mut stdout(), &rows, !noheader)?;
    Ok(ExitCode::SUCCESS)
}

/// List users, QOS and the cluster; `rota policy apply` changes them
#[derive(Args)]
struct Sacctmgr {
    #[arg(short = 's', long, short_aliases = ['i', 'r', 'Q'], aliases = ["immediate", "readonly", "quiet"], hide = true, action = clap::ArgAction::Count)]
    associations: u8,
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
        Error::Usage("this can only show users, associations, accounts, QOS and clusters; `rota policy apply` makes changes".into())
    };
    let means =
        |word: &String, whole: &str| !word.is_empty() && whole.starts_with(&word.to_lowercase());
    let [verb, kind, conditions @ ..] = &words[..] else { return Err(unable()) };
    (means(verb, "show") || means(verb, "list")).then_some(()).ok_or_else(unable)?;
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
    let mut client = connect();
    let Cluster { policy, .. } = Cluster::read(&mut client)?;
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
    let rows = rows.into_iter().filter(|row| admits(&names, &row.name));
    Selection::new(format.unwrap_or(usual), ENTITY_ITEMS)?.write(&mut stdout(), rows, &layout)?;
    Ok(ExitCode::SUCCESS)
}
