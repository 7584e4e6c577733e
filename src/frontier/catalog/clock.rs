//! The catalog's two clocks.
//!
//! A *date* is compared with the wall clock as it is now: when an item is due, and until when a queue is blocked.
//! A *wait* is measured on the monotonic clock: a queue's delay, a lease, and how long a server is listed. So setting the
//! wall clock moves dates, and no wait.
//!
//! Rows outlive a process and pass between machines, so they can only hold wall times. One rule covers those that were
//! written by a clock that was ahead: **nothing has happened later than now**. A wait that seems to begin in the future
//! begins now, and an item that seems to be discovered in the future is discovered now (see `redate`).

use std::time::Duration;

use crate::frontier::Time;

/// The two clocks are never read at quite the same moment. A larger difference means that the wall clock has jumped.
const SMALLEST_JUMP: Duration = Duration::from_millis(100);

/// One moment, on both clocks.
#[derive(Clone, Copy, Default)]
pub(super) struct Now {
    pub wall: Time,
    pub monotonic: Time,
}

impl Now {
    pub fn read() -> Self {
        let now = Self { monotonic: Time::now(), wall: Time::wall() };
        #[cfg(test)]
        let now = test_clock::adjust(now);
        now
    }

    /// Goes on to the present, and tells whether the wall clock has jumped. Unless it has, both times advance by exactly
    /// the same amount, so what [`Self::to_wall`] gave before still holds.
    pub fn advance(&mut self) -> bool {
        let present = Self::read();
        let expected = self.to_wall(present.monotonic);
        let has_jumped = present.wall.since(expected).max(expected.since(present.wall)) >= SMALLEST_JUMP;
        *self = if has_jumped { present } else { Self { wall: expected, ..present } };
        has_jumped
    }

    /// What the wall clock shows at the time `monotonic`, if it does not jump.
    pub fn to_wall(self, monotonic: Time) -> Time {
        if monotonic >= self.monotonic {
            self.wall + monotonic.since(self.monotonic)
        } else {
            self.wall - self.monotonic.since(monotonic)
        }
    }

    /// The monotonic time at which a wait began, from its stored `start`.
    pub fn start_of_wait(self, start: Time) -> Time {
        self.monotonic - self.wall.since(start)
    }

    /// The monotonic time at which a wait ends, from its stored `end`. It never has more left than its whole `length`.
    pub fn end_of_wait(self, end: Time, length: Option<Duration>) -> Time {
        self.monotonic + end.since(self.wall).min(length.unwrap_or(Duration::MAX))
    }
}

/// Lets a test move the clocks of the catalogs on its own thread.
#[cfg(test)]
pub(crate) mod test_clock {
    use std::cell::Cell;
    use std::time::Duration;

    use super::Now;

    thread_local! {
        static SECONDS_PASSED: Cell<u64> = const { Cell::new(0) };
        static SECONDS_JUMPED: Cell<i64> = const { Cell::new(0) };
    }

    /// Time passes on both clocks.
    pub fn pass(seconds: u64) {
        SECONDS_PASSED.set(SECONDS_PASSED.get() + seconds);
    }

    /// Only the wall clock moves, as when it is set or the machine has slept.
    pub fn jump(seconds: i64) {
        SECONDS_JUMPED.set(SECONDS_JUMPED.get() + seconds);
    }

    /// What the wall clock shows, in seconds since 1970.
    pub fn date() -> u64 {
        Now::read().wall.seconds()
    }

    pub(super) fn adjust(real: Now) -> Now {
        let passed = Duration::from_secs(SECONDS_PASSED.get());
        let jumped = Duration::from_secs(SECONDS_JUMPED.get().unsigned_abs());
        let wall = if SECONDS_JUMPED.get() < 0 { real.wall - jumped } else { real.wall + jumped };
        Now { wall: wall + passed, monotonic: real.monotonic + passed }
    }
}
