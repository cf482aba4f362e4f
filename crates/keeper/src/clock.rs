use std::io;
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::time::Duration;

use nix::sys::timerfd::{self, Expiration, TimerFd, TimerFlags, TimerSetTimeFlags};
use nix::time::ClockId;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

/// The time since the box booted. Unlike `Instant` it counts sleep, as a lease must.
pub fn uptime() -> Duration {
    ClockId::CLOCK_BOOTTIME.now().expect("every supported kernel has this clock").into()
}

/// Rings at an `uptime`, and so at once when the box wakes from a sleep past it.
pub(crate) struct Alarm(AsyncFd<Timer>);

struct Timer(TimerFd);

impl AsRawFd for Timer {
    fn as_raw_fd(&self) -> RawFd {
        self.0.as_fd().as_raw_fd()
    }
}

impl Alarm {
    #[expect(unsafe_code)]
    pub fn new() -> io::Result<Self> {
        let flags = TimerFlags::TFD_NONBLOCK | TimerFlags::TFD_CLOEXEC;
        let timer = TimerFd::new(timerfd::ClockId::CLOCK_BOOTTIME, flags)?;
        // SAFETY: `Timer` owns its one descriptor, and closes it only when dropped.
        Ok(Self(unsafe { AsyncFd::register_with_interest(Timer(timer), Interest::READABLE) }?))
    }

    pub async fn until(&self, when: Duration) -> io::Result<()> {
        let expiration = Expiration::OneShot(when.into());
        self.0.get_ref().0.set(expiration, TimerSetTimeFlags::TFD_TIMER_ABSTIME)?;
        self.0.async_io(Interest::READABLE, |timer| Ok(timer.0.wait()?)).await
    }
}
