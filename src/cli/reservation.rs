use std::time::Duration;

use clap::{Args, Subcommand};
use rota_model::units::parse_duration;
use rota_model::{Moment, Name};

use super::job::{Item, parse_amount, parse_name};
use super::{Form, parse_count, parse_moment};

#[derive(Subcommand)]
pub enum ReservationCommand {
    /// Make a reservation, or replace the one of this name
    #[command(after_help = "\
Examples:
  rota reservation add updates --begin 2027-03-06T08:00 --time 4h
  rota reservation add course --begin 2027-03-01T14:00 --time 2h --weeks 12 \\
      --on ash,elm --license matlab:3 --users @students")]
    Add(Reserve),
    /// Remove a reservation
    Remove { name: Name },
    /// List the reservations that are not over
    List(Form),
}

#[derive(Args)]
pub struct Reserve {
    pub name: Name,
    /// Like now, +2h, 18:00 or 2027-03-01T09:00
    #[arg(short, long, value_name = "TIME", value_parser = parse_moment)]
    pub begin: Moment,
    /// How long it lasts
    #[arg(short, long, value_name = "DURATION", value_parser = parse_duration)]
    pub time: Duration,
    /// Repeat it at the same local time, for so many weeks in all
    #[arg(long, value_name = "N", default_value = "1", value_parser = parse_count)]
    pub weeks: u32,
    /// Its boxes [default: all, or none if --license is given]
    #[arg(short = 'w', long, value_name = "NODE", value_delimiter = ',', value_parser = parse_name)]
    pub on: Vec<Item<Name>>,
    /// Its seats
    #[arg(short = 'L', long, value_name = "NAME[:N]", value_delimiter = ',', value_parser = parse_amount)]
    pub license: Vec<Item<(Name, u32)>>,
    /// Whose jobs may use it: user names, or groups after an @ [default: nobody's]
    #[arg(short, long, value_name = "NAME", value_delimiter = ',')]
    pub users: Vec<String>,
}
