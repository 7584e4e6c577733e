//! Points in time, from the monotonic clock or from the wall clock.

use std::ops::{Add, Sub};
use std::sync::LazyLock;
use std::time::{Duration, Instant, SystemTime};

use serde::{Deserialize, Serialize};

/// Microseconds since 1970.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Time(u64);

impl Time {
    pub const ZERO: Self = Self(0);
    pub const NEVER: Self = Self(u64::MAX);

    /// The monotonic clock, for measuring waits. It starts at the wall clock's time, and never jumps within a process.
    pub fn now() -> Self {
        static START: LazyLock<(Time, Instant)> =
            LazyLock::new(|| (Time::from_system(SystemTime::now()), Instant::now()));
        let (time, instant) = *START;
        time + instant.elapsed()
    }

    /// The wall clock as it is now, for comparing with dates. It jumps when it is set, and when the machine has slept.
    pub fn wall() -> Self {
        Self::from_system(SystemTime::now())
    }

    /// A time before 1970 is [`Self::ZERO`].
    pub fn from_system(time: SystemTime) -> Self {
        Self::ZERO + time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default()
    }

    pub fn to_system(self) -> SystemTime {
        SystemTime::UNIX_EPOCH + Duration::from_micros(self.0)
    }

    pub fn from_seconds(seconds: u64) -> Self {
        Self::ZERO + Duration::from_secs(seconds)
    }

    /// Whole seconds since 1970.
    pub fn seconds(self) -> u64 {
        self.0 / 1_000_000
    }

    /// The time from `earlier` to this, or zero if that is later.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_micros(self.0.saturating_sub(earlier.0))
    }
}

impl Add<Duration> for Time {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(duration.as_micros().try_into().unwrap_or(u64::MAX)))
    }
}

impl Sub<Duration> for Time {
    type Output = Self;

    fn sub(self, duration: Duration) -> Self {
        Self(self.0.saturating_sub(duration.as_micros().try_into().unwrap_or(u64::MAX)))
    }
}

impl std::fmt::Display for Time {
    /// As RFC 3339, to the second. That form ends with the year 9999.
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        const LAST: Time = Time(253_402_300_799_000_000);
        humantime::format_rfc3339_seconds(LAST.min(*self).to_system()).fmt(f)
    }
}
