//! Keys from arguments, files or standard input, read and hashed on a thread of their own.

use std::io;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use indicatif::{HumanCount, ProgressBar, ProgressFinish};

use super::any_filter::AnyFilter;
use super::key_reader::{Batch, Input, KeyReader};
use super::terminal::{BARS, inform};
use super::{Failure, signals};
use crate::filter::Part;
use crate::inspect::figures::counted;

/// How often the live line is redrawn, and the longest wait for a batch.
const TICK: Duration = Duration::from_millis(200);
/// How often progress is printed when there is no live line.
const PLAIN_EVERY: Duration = Duration::from_secs(10);

/// How many batches may wait, and so at most be joined into one.
const WAITING_BATCHES: usize = 4;
const WAITING_BATCHES_TO_JOIN: usize = 48;
const MAX_JOINED_BYTES: usize = 12 << 20;

enum ReaderMessage {
    Batch(Batch),
    End(Result<(), Failure>),
    Signal(u8),
}

pub(super) struct KeyStream {
    batches: Receiver<ReaderMessage>,
    /// Whether the batches that wait are given as one, and the message that has ended the last such.
    joins_batches: bool,
    next_message: Option<ReaderMessage>,
    bar: ProgressBar,
    started: Instant,
    last_shown: Instant,
    holds_urls: bool,
    /// Whether every key is taken, and not only those of one `--part`.
    is_whole: bool,
    keys: u64,
    pub bad_lines: u64,
    /// The exit code of the signal that ended the stream, or 0.
    pub exit_code: u8,
}

impl KeyStream {
    /// Starts reading. A command that `prints` lines gets no live line if they go to the terminal.
    pub fn start(input: Input, filter: &AnyFilter, part: Part, prints: bool) -> Result<Self, Failure> {
        let rules = filter.rules().cloned();
        let joins_batches = filter.wants_large_batches();
        let holds_urls = rules.is_some();
        let (sender, batches) =
            mpsc::sync_channel(if joins_batches { WAITING_BATCHES_TO_JOIN } else { WAITING_BATCHES });
        let signal_sender = sender.clone();
        signals::in_background(move |code| {
            let _ = signal_sender.send(ReaderMessage::Signal(code));
        })?;
        std::thread::spawn(move || {
            let result = KeyReader::read(input, rules, part, |batch| sender.send(ReaderMessage::Batch(batch)).is_ok());
            let _ = sender.send(ReaderMessage::End(result));
        });
        let bar = ProgressBar::new_spinner().with_finish(ProgressFinish::AndClear);
        let bar =
            if prints && io::IsTerminal::is_terminal(&io::stdout()) { ProgressBar::hidden() } else { BARS.add(bar) };
        Ok(Self {
            batches,
            joins_batches,
            next_message: None,
            bar,
            started: Instant::now(),
            last_shown: Instant::now(),
            holds_urls,
            is_whole: part.of == 1,
            keys: 0,
            bad_lines: 0,
            exit_code: 0,
        })
    }

    /// The next batch, or `None` at the end. While no input comes, there is an empty batch now and then.
    pub fn next(&mut self) -> Result<Option<Batch>, Failure> {
        let mut batch = match self.next_message.take().map_or_else(|| self.batches.recv_timeout(TICK), Ok) {
            Ok(ReaderMessage::Batch(batch)) => batch,
            Err(RecvTimeoutError::Timeout) => return Ok(Some(Batch::default())),
            Ok(ReaderMessage::End(result)) => return result.map(|()| None),
            Ok(ReaderMessage::Signal(code)) => {
                self.exit_code = code;
                return Ok(None);
            }
            Err(RecvTimeoutError::Disconnected) => return Ok(None),
        };
        while self.joins_batches && self.next_message.is_none() && batch.bytes() < MAX_JOINED_BYTES {
            match self.batches.try_recv() {
                Ok(ReaderMessage::Batch(next)) => batch.append(next),
                Ok(other) => self.next_message = Some(other),
                Err(_) => break,
            }
        }
        self.keys += batch.keys.len() as u64;
        self.bad_lines += batch.bad_lines() as u64;
        self.show_progress();
        Ok(Some(batch))
    }

    fn show_progress(&mut self) {
        let interval = if self.bar.is_hidden() { PLAIN_EVERY } else { TICK };
        if self.last_shown.elapsed() < interval {
            return;
        }
        self.last_shown = Instant::now();
        let keys_per_second = self.keys as f64 / self.started.elapsed().as_secs_f64();
        let line = format!("{}, {}/s", counted(self.keys, "key"), HumanCount(keys_per_second as u64));
        if self.bar.is_hidden() { inform(line) } else { self.bar.set_message(line) }
    }

    /// Clears the live line, and says how many lines were not keys. It fails if none was.
    pub fn finish(&self) -> Result<(), Failure> {
        self.bar.finish_and_clear();
        if self.bad_lines > 0 && self.keys == 0 && self.is_whole {
            let problem = if self.holds_urls {
                "no line is a URL; cut the URLs out of a log first, give --column for a table or --field for \
                JSON Lines, or for other keys make a filter with --keys raw"
            } else {
                "no line holds a key"
            };
            return Err(Failure::Input(problem.into()));
        }
        if self.bad_lines > 0 {
            tracing::warn!("{} could not be used as keys", counted(self.bad_lines, "line"));
        }
        Ok(())
    }
}
