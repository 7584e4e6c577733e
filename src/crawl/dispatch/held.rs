//! The answers that one host has given, and that may yet turn out to be a wall's. It decides, and sends no request.
//!
//! An answer is *held* until the host gives another kind of answer to a later request. So a wall's answers pile up as a
//! *run* of alike ones. A run of a few calls for a probe, which tells whether its answers are *true*: their pages' own.

use std::collections::BTreeSet;
use std::time::Duration;

use super::answer::Answer;
use crate::crawl::likeness::Likeness;
use crate::frontier::Time;
use crate::frontier::schedule::FlightId;

/// This many alike answers in a row call for a probe.
const FEW: usize = 3;
/// This many that call their cause passing are a wall whatever a probe has found, since a cache may have answered that.
const MANY_PASSING: usize = 10;
/// A run that has been found true gets its next probe when it has doubled, and no sooner than this.
const PROBE_GAP: Duration = Duration::from_secs(1);
/// A true run of pages outlasts this many other answers in a row. A site may have little else.
const MAX_INTERRUPTIONS: usize = 8;
/// A run also gets a probe when it has this many answers or bytes.
const MAX_ANSWERS: usize = 128;
const MAX_BYTES: usize = 4 << 20;

/// What the held answers call for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Need {
    Nothing,
    /// A probe for a page that the host gave well. If that gets the same answer, a wall stands.
    ProbeGoodPage,
    /// The run has ended. If a probe for its last URL gets another answer now, it was a wall.
    ProbeLastUrl,
    Parking,
}

struct Run {
    likeness: Likeness,
    answers: Vec<Answer>,
    /// The most of its requests that were sent in a row.
    in_a_row: usize,
    /// The host has given another kind of answer to a request that was sent after its last answer had come.
    has_ended: bool,
    has_had_bot_check: bool,
}

impl Run {
    fn is_long(&self) -> bool {
        self.in_a_row.min(self.answers.len()) >= FEW
    }

    /// Answers come in any order, so a row is told by the numbers of the requests. `answered` has those of all kinds.
    fn count_row(&mut self, answered: &BTreeSet<FlightId>) {
        let mut numbers: Vec<_> = self.answers.iter().map(|answer| answer.number).collect();
        numbers.sort_unstable();
        let rows = numbers.chunk_by(|&one, &next| answered.range(one + 1..next).next().is_none());
        self.in_a_row = rows.map(<[FlightId]>::len).max().unwrap_or(0);
    }
}

/// A run that a probe has found to be true.
struct TrueRun {
    likeness: Likeness,
    /// How many of its answers have been taken, in all and by the last probe.
    length: usize,
    probed_length: usize,
    probed_at: Time,
    /// The answers of other kinds since its last.
    interruptions: usize,
}

impl TrueRun {
    /// Whether it is to be probed again, if so many `more` of its answers have come.
    fn is_due(&self, more: usize, now: Time) -> bool {
        self.length + more >= 2 * self.probed_length && now >= self.probed_at + PROBE_GAP
    }
}

#[derive(Default)]
pub(super) struct Held {
    runs: Vec<Run>,
    /// The requests since the oldest held one whose answers can lie between those of a run: no failures, and no files.
    answered: BTreeSet<FlightId>,
    true_run: Option<Box<TrueRun>>,
    last_wall: Option<Box<Likeness>>,
}

/// Whether the host's giving `later` shows that `earlier` did not come from a wall which still stands.
fn contradicts(later: &Answer, earlier: &Answer) -> bool {
    let speaks_for_it = !later.likeness.is_failure() && (!later.is_file() || earlier.is_file());
    speaks_for_it && earlier.came_at <= later.asked_at && !later.likeness.is_like(&earlier.likeness)
}

impl Held {
    pub fn len(&self) -> usize {
        self.runs.iter().map(|run| run.answers.len()).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.runs.is_empty()
    }

    /// Frees its memory, for a host that holds no answer and has no request in flight.
    pub fn rest(&mut self) {
        self.runs = Vec::new();
        self.answered = BTreeSet::new();
    }

    pub fn push(&mut self, answer: Answer) {
        let (likeness, has_had_bot_check) = (answer.likeness, answer.is_bot_check());
        let Some(run) = self.runs.iter_mut().find(|run| run.likeness.is_like(&likeness)) else {
            return self.runs.push(Run {
                likeness,
                answers: vec![answer],
                in_a_row: 1,
                has_ended: false,
                has_had_bot_check,
            });
        };
        run.answers.push(answer);
        run.count_row(&self.answered);
        run.has_ended = false;
        run.has_had_bot_check |= has_had_bot_check;
    }

    pub fn has_answer_like(&self, likeness: &Likeness) -> bool {
        self.runs.iter().any(|run| run.likeness.is_like(likeness))
    }

    /// Whether a URL other than that of `answer` has got one like it. One URL that gets the same twice has only been edited.
    pub fn has_other_url_like(&self, answer: &Answer) -> bool {
        let alike = self.runs.iter().filter(|run| run.likeness.is_like(&answer.likeness));
        alike.flat_map(|run| &run.answers).any(|held| held.entry.url != answer.entry.url)
    }

    /// Counts an answer, and tells whether a probe has lately shown that the host really has pages like it.
    ///
    /// Those are not held, since their links and what they teach would come late.
    pub fn continues_true_pages(&mut self, likeness: &Likeness, now: Time) -> bool {
        let Some(run) = &mut self.true_run else { return false };
        if !run.likeness.is_like(likeness) {
            run.interruptions += 1;
            self.true_run.take_if(|run| !run.likeness.is_success() || run.interruptions > MAX_INTERRUPTIONS);
            return false;
        }
        let is_true = likeness.is_success() && !run.is_due(0, now);
        run.interruptions = 0;
        run.length += usize::from(is_true);
        is_true
    }

    fn true_run_like(&self, likeness: &Likeness) -> Option<&TrueRun> {
        self.true_run.as_deref().filter(|run| run.likeness.is_like(likeness))
    }

    /// Whether one answer of `run` is enough for a probe.
    fn is_known_wall(&self, run: &Run) -> bool {
        self.is_like_last_wall(&run.likeness) || run.has_had_bot_check
    }

    /// A good page has got an answer of this `likeness`, which may be the first of a wall.
    pub fn beware_of(&mut self, likeness: Likeness) {
        self.last_wall = Some(likeness.into());
    }

    pub fn is_like_last_wall(&self, likeness: &Likeness) -> bool {
        self.last_wall.as_ref().is_some_and(|wall| wall.is_like(likeness))
    }

    fn suspected_run(&self) -> Option<&Run> {
        let is_unprobed = |run: &Run| run.is_long() && self.true_run_like(&run.likeness).is_none();
        self.runs.iter().max_by_key(|run| (is_unprobed(run), run.is_long(), self.is_known_wall(run), run.answers.len()))
    }

    /// The last answer of the run that is most likely a wall's.
    pub fn suspect(&self) -> Option<&Answer> {
        self.suspected_run()?.answers.last()
    }

    /// `is_urgent` if the answers cannot wait for further ones.
    pub fn need(&self, is_urgent: bool, now: Time) -> Need {
        let Some(run) = self.suspected_run() else { return Need::Nothing };
        let length = run.answers.len();
        let passing = run.answers.iter().filter(|answer| answer.is_passing()).count();
        if run.has_ended && run.is_long() {
            return Need::ProbeLastUrl;
        } else if passing.min(run.in_a_row) >= MANY_PASSING {
            return Need::Parking;
        }
        let is_due = match self.true_run_like(&run.likeness) {
            Some(_) if passing > 0 => false,
            Some(true_run) => run.is_long() && true_run.is_due(length, now),
            None => run.is_long() || self.is_known_wall(run),
        };
        if is_due || is_urgent || self.is_full() { Need::ProbeGoodPage } else { Need::Nothing }
    }

    fn is_full(&self) -> bool {
        let Some(Run { answers, .. }) = self.suspected_run() else { return false };
        answers.len() >= MAX_ANSWERS || answers.iter().map(|answer| answer.bytes).sum::<usize>() >= MAX_BYTES
    }

    /// Takes the answers that are `wanted`, in the order in which they came.
    fn take(&mut self, mut is_wanted: impl FnMut(&Run, &Answer) -> bool) -> Vec<Answer> {
        let mut taken = Vec::new();
        for run in &mut self.runs {
            // The answers of a run are wanted in order, so those that go are its first.
            let count = run.answers.iter().take_while(|answer| is_wanted(run, answer)).count();
            taken.extend(run.answers.drain(..count));
        }
        self.runs.retain(|run| !run.answers.is_empty());
        taken.sort_by_key(|answer| answer.came_at);
        taken
    }

    /// Takes the answers that `later` has shown to be true. A long run is not true for having ended.
    pub fn take_contradicted_by(&mut self, later: &Answer) -> Vec<Answer> {
        let held_numbers = self.runs.iter().flat_map(|run| &run.answers).map(|answer| answer.number);
        let oldest = held_numbers.min().unwrap_or(later.number);
        while self.answered.first().is_some_and(|&number| number < oldest) {
            self.answered.pop_first();
        }
        if !later.likeness.is_failure() && !later.is_file() {
            self.answered.insert(later.number);
        }
        for run in self.runs.iter_mut().filter(|run| run.answers.len() >= FEW) {
            run.count_row(&self.answered);
            run.has_ended |= run.answers.last().is_some_and(|last| contradicts(later, last));
        }
        self.take(|run, answer| !run.is_long() && contradicts(later, answer))
    }

    /// The pages that are like no other answer, and like no wall.
    pub fn lone_pages(&self) -> impl Iterator<Item = &Answer> {
        let is_lone_page = |run: &&Run| run.likeness.is_success() && run.answers.len() == 1 && !self.is_known_wall(run);
        self.runs.iter().filter(is_lone_page).flat_map(|run| &run.answers)
    }

    pub fn is_lone_page(&self, answer: &Answer) -> bool {
        self.lone_pages().any(|page| page.number == answer.number)
    }

    pub fn take_numbers(&mut self, numbers: &[FlightId]) -> Vec<Answer> {
        self.take(|_, answer| numbers.contains(&answer.number))
    }

    pub fn take_all(&mut self) -> Vec<Answer> {
        self.take(|_, _| true)
    }

    pub fn take_like(&mut self, likeness: &Likeness) -> Vec<Answer> {
        self.take(|run, _| run.likeness.is_like(likeness))
    }

    /// A probe that was sent at `asked_at` has found no wall like `likeness`. Takes the answers that it speaks for.
    ///
    /// Those that call their cause passing stay unless they cannot wait, since their run may yet grow long.
    pub fn take_after_probe(&mut self, likeness: Likeness, asked_at: Time, is_urgent: bool) -> Vec<Answer> {
        let must_go = is_urgent || self.is_full();
        let answers = self.take(|_, answer| answer.came_at <= asked_at && (must_go || !answer.is_passing()));
        let length = self.true_run_like(&likeness).map_or(0, |run| run.length) + answers.len();
        let run = TrueRun { likeness, length, probed_length: length, probed_at: asked_at, interruptions: 0 };
        // Any site has some failures and refusals, but a page that was a wall once is never taken on trust.
        self.last_wall.take_if(|wall| wall.is_like(&likeness) && !likeness.is_success());
        self.true_run = Some(run.into()).filter(|_| !self.is_like_last_wall(&likeness));
        answers
    }

    /// The host has a wall like `likeness`. Takes all answers.
    pub fn take_for_wall(&mut self, likeness: Likeness) -> Vec<Answer> {
        self.true_run = None;
        self.last_wall = Some(likeness.into());
        self.take_all()
    }
}
