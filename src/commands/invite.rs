use std::io;

use rota_model::{Digest, InvitationView, counted};

use super::connect;
use crate::cli::Invite;
use crate::error::{Error, Result};
use crate::show::{self, table};
use crate::time::local_time;

pub fn invite(Invite { expires, list, revoke }: Invite) -> Result<()> {
    if expires.is_zero() {
        return Err(Error::Usage("nobody could use it; give --expires a span like 1h".into()));
    }
    let mut client = connect()?;
    if !list && revoke.is_none() {
        return Ok(show::line(client.invite(expires)?)?);
    }
    let open = client.invitations()?;
    let Some(wanted) = revoke else {
        let rows = open.iter().map(|InvitationView { secret, by, made_at, expires_at }| {
            [id(secret), by.clone(), local_time(*made_at), local_time(*expires_at)]
        });
        let head = ["ID", "BY", "MADE", "EXPIRES"].map(String::from);
        return Ok(table::write(
            &mut io::stdout(),
            &Vec::from_iter([head].into_iter().chain(rows)),
        )?);
    };
    let is_all = wanted.eq_ignore_ascii_case("all");
    let secrets = open.into_iter().map(|it| it.secret);
    let secrets: Vec<_> =
        secrets.filter(|it| is_all || id(it).eq_ignore_ascii_case(&wanted)).collect();
    if secrets.is_empty() && !is_all {
        return Err(Error::Usage(
            "no open invitation has that id; see `rota invite --list`".into(),
        ));
    }
    let count = counted(secrets.len() as u64, "invitation");
    client.revoke(secrets)?;
    Ok(show::line(format_args!("Revoked {count}."))?)
}

fn id(Digest([a, b, c, d, ..]): &Digest) -> String {
    format!("{:08x}", u32::from_be_bytes([*a, *b, *c, *d]))
}
