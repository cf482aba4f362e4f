use jiff::ToSpan;
use rota_model::{Reservation, limits};

use super::connect;
use crate::cli::{ReservationCommand, Reserve, amounts, names};
use crate::error::{Error, Result};
use crate::own::warn_of_strangers;
use crate::show::{self};
use crate::time::{cluster_time, zoned};

pub fn reservation(command: ReservationCommand) -> Result<()> {
    match command {
        ReservationCommand::Add(options) => add(options)?,
        ReservationCommand::Remove { name } => _ = connect()?.set_reservation(name, None)?,
        ReservationCommand::List(form) => {
            show::reading(
                &connect()?.status()?,
                &form,
                show::status::reservations,
                show::json::reservations,
            )?;
        }
    }
    Ok(())
}

fn add(Reserve { name, begin, time, weeks, on, license, users }: Reserve) -> Result<()> {
    let mut client = connect()?;
    let first = zoned(begin.seen_from(client.status()?.at));
    // Weeks of the calendar, so that a course keeps its hour when the clocks change. One too many
    // is enough to be refused.
    let starts =
        (0..weeks).take(limits::WINDOWS + 1).map(|week| first.checked_add(i64::from(week).weeks()));
    let windows = starts.map(|start| {
        let start =
            cluster_time(start.map_err(|error| Error::Usage(error.to_string()))?.timestamp());
        Ok(start..start + time)
    });
    warn_of_strangers(&users);
    let licenses = amounts(license).unwrap_or_default();
    let nodes = names(on).or_else(|| (!licenses.is_empty()).then(Default::default));
    let reservation =
        Reservation { windows: windows.collect::<Result<_>>()?, nodes, licenses, users };
    Ok(show::effects(&client.set_reservation(name, Some(reservation))?)?)
}
