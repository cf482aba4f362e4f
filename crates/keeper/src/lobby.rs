//! Leads each client to its session, and starts new ones.

use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use rota_format::Link;
use rota_model::attach::Packet;
use rota_model::limits;
use rota_model::session::{Door, Knock, Rebuff, Step};
use tokio::sync::{Notify, mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::timeout;

use crate::ends::Ends;
use crate::passing::send_files;
use crate::session::{Far, Session, Visit};
use crate::{Account, Assignment, uptime};

/// A server on this box answers at once, unless it is swamped.
const CONNECT_TIME: Duration = Duration::from_secs(3);

/// What the keeper and all its sessions share.
pub(crate) struct House {
    pub phase: watch::Sender<Phase>,
    pub patience: Duration,
    pub terminal_grace: Duration,
    /// When a session last carried anything.
    pub stirred_at: watch::Sender<Option<Duration>>,
    /// Told when the job's own command has lost its client for good.
    pub is_deserted: Notify,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Phase {
    pub is_cancelled: bool,
    /// No process is left.
    pub is_over: bool,
}

impl House {
    pub fn new(&Assignment { patience, terminal_grace, .. }: &Assignment) -> Self {
        let (phase, stirred_at, is_deserted) = Default::default();
        Self { phase, patience, terminal_grace, stirred_at, is_deserted }
    }

    pub fn stir(&self) {
        self.stirred_at.send_replace(Some(uptime()));
    }
}

pub(crate) struct Lobby {
    house: Arc<House>,
    account: Option<Account>,
    uid: u32,
    /// To the runner, which starts the steps.
    door: UnixStream,
    seats: Vec<Seat>,
    sessions: JoinSet<()>,
}

struct Seat {
    client: Option<u64>,
    session: Arc<Session>,
    visits: mpsc::Sender<Visit>,
}

impl Lobby {
    pub fn new(house: Arc<House>, account: Option<Account>, uid: u32, door: UnixStream) -> Self {
        Self { house, account, uid, door, seats: Vec::new(), sessions: JoinSet::new() }
    }

    /// Returns when the job is over and no session is left.
    pub async fn serve(
        mut self,
        main: Option<(Ends, UnixStream)>,
        mut knocks: mpsc::Receiver<(Knock, Link)>,
    ) {
        if let Some((ends, line)) = main
            && self.seat(ends, Far::Main(line)).is_err()
        {
            self.house.is_deserted.notify_one();
        }
        let mut phase = self.house.phase.subscribe();
        while !phase.borrow_and_update().is_over || !self.sessions.is_empty() {
            tokio::select! {
                Some((knock, link)) = knocks.recv() => self.admit(knock, link).await,
                Some(_) = self.sessions.join_next() => self.seats.retain(|seat| !seat.visits.is_closed()),
                _ = phase.changed() => {}
            }
        }
    }

    async fn admit(&mut self, knock: Knock, mut link: Link) {
        let client = knock.client;
        match self.find_seat(knock).await {
            Ok(at) => {
                let seat = &mut self.seats[at];
                let is_takeover = seat.client.replace(client).is_some_and(|last| last != client);
                seat.session.is_connected.store(true, Relaxed);
                self.house.stir();
                let _ = seat.visits.send(Visit { link, is_takeover }).await;
            }
            Err(rebuff) => drop(link.tx.send(&Packet::Answer(Err(rebuff))).await),
        }
    }

    async fn find_seat(&mut self, Knock { client, door }: Knock) -> Result<usize, Rebuff> {
        self.seats.retain(|seat| !seat.visits.is_closed());
        let newest = |suits: &dyn Fn(&Seat) -> bool| self.seats.iter().rposition(suits);
        if let Some(at) = newest(&|seat| seat.client == Some(client)) {
            return Ok(at);
        }
        let is_open = |Seat { session, client, .. }: &Seat| {
            session.is_terminal() && client.is_some() && !session.is_complete.load(Relaxed)
        };
        let vacant = newest(&|seat| is_open(seat) && !seat.session.is_connected.load(Relaxed));
        let opened = match (door, vacant) {
            (Door::Main { .. }, _) => {
                return newest(&|seat| seat.session.is_main() && seat.client.is_none())
                    .ok_or(Rebuff::Over);
            }
            (Door::Again, _) => return Err(Rebuff::Over),
            (Door::AnyTerminal, _) => return vacant.or(newest(&is_open)).ok_or(Rebuff::NoTerminal),
            (Door::TerminalOr(_), Some(at)) => return Ok(at),
            _ if self.house.phase.borrow().is_over => {
                return Err(Rebuff::Failed("the job has ended".into()));
            }
            _ if self.seats.len() >= limits::SESSIONS as usize => {
                return Err(Rebuff::Crowded(limits::SESSIONS));
            }
            (Door::Step(step) | Door::TerminalOr(step), _) => self
                .start(step)
                .map_err(|error| format!("cannot start a process in the job: {error}")),
            (Door::Port(address), _) => {
                let connect = async {
                    timeout(CONNECT_TIME, Ends::connect(address, self.account.as_ref())).await?
                };
                connect.await.map(|ends| (ends, Far::Server)).map_err(|error| {
                    format!("nothing answers at {address} on the job's box: {error}")
                })
            }
        };
        let (ends, far) = opened.map_err(Rebuff::Failed)?;
        self.seat(ends, far).map_err(|error| Rebuff::Failed(error.to_string()))
    }

    fn start(&self, step: Step) -> io::Result<(Ends, Far)> {
        let (ends, [stdin, stdout, stderr]) = Ends::for_process(step.terminal, self.uid)?;
        let (line, theirs) = UnixStream::pair()?;
        send_files(&self.door, &[theirs.as_fd(), stdin.as_fd(), stdout.as_fd(), stderr.as_fd()])?;
        Ok((ends, Far::Step(line, step)))
    }

    fn seat(&mut self, ends: Ends, far: Far) -> io::Result<usize> {
        let session = Arc::new(Session::new(self.house.clone(), &ends, &far)?);
        let ((visits, visited), house) = (mpsc::channel(1), self.house.clone());
        self.seats.push(Seat { client: None, session: session.clone(), visits });
        self.sessions.spawn(async move {
            let _ = session.serve(ends, far, visited).await;
            if session.is_main() && !session.is_complete.load(Relaxed) {
                house.is_deserted.notify_one();
                // Closing its terminal now would make the job fail of the hang-up.
                let _ = house.phase.subscribe().wait_for(|it| it.is_cancelled || it.is_over).await;
            }
        });
        Ok(self.seats.len() - 1)
    }
}
