//! Which known pages a run takes to be due.

use std::time::Duration;

use crate::Settings;
use crate::frontier::{Group, Time};
use crate::learn::Period;
use crate::normalize::Fingerprint;
use crate::settings::{Intake, Intervals};

const FIRST_FAILED: u32 = Period::COUNT as u32;
const FIRST_LEFT_OUT: u32 = 256;
/// The clocks of a job's workers may differ by this much.
const CLOCK_SLACK: Duration = Duration::from_secs(60);

/// What a group's number means. The numbers are a stored format.
#[derive(Clone, Copy)]
pub(super) enum Cadence {
    Usual(Period),
    /// Pages that `--retry-failed` takes at once.
    Failed(Period),
    /// Pages that were due, and that a run's selection has left out. Each selection has a group of its own.
    LeftOut(Group),
}

impl Cadence {
    pub fn group(self) -> Group {
        match self {
            Self::Usual(period) => Group(period.0.into()),
            Self::Failed(period) => Group(FIRST_FAILED + u32::from(period.0)),
            Self::LeftOut(group) => group,
        }
    }

    fn of(group: Group) -> Self {
        match group.0 {
            ..FIRST_FAILED => Self::Usual(Period(group.0 as u8)),
            FIRST_LEFT_OUT.. => Self::LeftOut(group),
            number => Self::Failed(Period((number - FIRST_FAILED) as u8)),
        }
    }
}

/// When a page of `group` that was visited at `visited_at` is due. `None` if it has been left out.
pub(crate) fn next_due(group: Group, visited_at: Time, intervals: Intervals) -> Option<Time> {
    match Cadence::of(group) {
        Cadence::Usual(period) | Cadence::Failed(period) => Some(visited_at + period.interval(intervals)),
        Cadence::LeftOut(_) => None,
    }
}

fn left_out_group(settings: &Settings) -> Group {
    let Settings { include, exclude, max_depth, .. } = settings;
    let mut selection = postcard::to_stdvec(&(include, exclude, max_depth)).expect("writing to memory cannot fail");
    // A rendered page is left out wherever its host is not rendered.
    if settings.may_render() {
        let Intake { render, render_of_hosts, .. } = Intake::of(settings);
        selection = postcard::to_extend(&(render, render_of_hosts), selection).expect("writing to memory cannot fail");
    }
    Group((Fingerprint::of(&selection).bits() as u32).max(FIRST_LEFT_OUT))
}

pub(crate) struct Timetable {
    /// `None` if the run does not refresh.
    pub intervals: Option<Intervals>,
    is_continuous: bool,
    retries_failed: bool,
    /// The group for the pages that this run's selection leaves out.
    pub left_out: Group,
    began: Time,
}

impl Timetable {
    pub fn new(settings: &Settings, retries_failed: bool, began: Time) -> Self {
        Self {
            intervals: settings.intervals(),
            is_continuous: settings.continuous,
            retries_failed,
            left_out: left_out_group(settings),
            began,
        }
    }

    /// Whether any known page can be due in this run.
    pub fn is_active(&self) -> bool {
        self.intervals.is_some() || self.retries_failed
    }

    /// The latest visit that is `age` old. Ages count from the run's start, so that a page comes once, unless it is continuous.
    pub fn cutoff(&self, age: Duration, now: Time) -> Time {
        if self.is_continuous { now - age } else { self.began - age }
    }

    /// The pages of `group` are due if they were last visited by this time.
    pub fn due_until(&self, group: Group, now: Time) -> Option<Time> {
        let after = |period: Period| self.intervals.map(|intervals| self.cutoff(period.interval(intervals), now));
        match Cadence::of(group) {
            Cadence::Failed(period) if self.retries_failed => after(period).max(Some(self.began)),
            Cadence::Usual(period) | Cadence::Failed(period) => after(period),
            Cadence::LeftOut(group) if group == self.left_out => None,
            Cadence::LeftOut(_) => self.intervals.map(|_| now),
        }
    }

    /// A visit from this time on was dated by a wrong clock.
    pub fn first_future_time(&self, now: Time) -> Time {
        now + CLOCK_SLACK
    }

    /// Whether a page that waits in a queue is still to be fetched. An earlier run may have put it there.
    pub fn is_due(&self, group: Group, visited_at: Time, now: Time) -> bool {
        // Another worker may have `--retry-failed`.
        let is_retry = matches!(Cadence::of(group), Cadence::Failed(_));
        let has_wrong_date = self.intervals.is_some() && visited_at > now;
        is_retry
            || has_wrong_date
            || self.intervals.and_then(|it| next_due(group, visited_at, it)).is_some_and(|due| due <= now)
    }
}
