//! Keys from arguments, files or standard input, read and hashed on a thread of their own.

use std::io;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use indicatif::{HumanCount, ProgressBar, ProgressFinish};

use super::key_reader::{Batch, Input, KeyReader};
use super::terminal::{BARS, say};
use super::{Failure, signals};
use crate::KeyRules;
use crate::filter::Part;
use crate::inspect::figures::counted;

const TICK: Duration = Duration::from_millis(200);
const PLAIN_EVERY: Duration = Duration::from_secs(10);

enum Message {
    Batch(Batch),
    End(Result<(), Failure>),
    Signal(u8),
}

pub(super) struct KeyStream {
    batches: Receiver<Message>,
    bar: ProgressBar,
    started: Instant,
    last_shown: Instant,
    holds_urls: bool,
    /// Whether no keys are left to other parts.
    is_whole: bool,
    keys: u64,
    pub bad_lines: u64,
    /// The exit code of the signal that ended the stream, or 0.
    pub exit_code: u8,
}

impl KeyStream {
    /// A command that `prints` lines gets no live line if they go to the terminal.
    pub fn start(input: Input, rules: Option<KeyRules>, part: Part, prints: bool) -> Result<Self, Failure> {
        let holds_urls = rules.is_some();
        let (sender, batches) = mpsc::sync_channel(4);
        let stopper = sender.clone();
        signals::in_background(move |code| _ = stopper.send(Message::Signal(code)))?;
        std::thread::spawn(move || {
            let result = KeyReader::read(input, rules, part, |batch| sender.send(Message::Batch(batch)).is_ok());
            _ = sender.send(Message::End(result));
        });
        let bar = ProgressBar::new_spinner().with_finish(ProgressFinish::AndClear);
        let bar =
            if prints && io::IsTerminal::is_terminal(&io::stdout()) { ProgressBar::hidden() } else { BARS.add(bar) };
        Ok(Self {
            batches,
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

    /// `None` at the end. While no input comes, there is an empty batch now and then.
    pub fn next(&mut self) -> Result<Option<Batch>, Failure> {
        let batch = match self.batches.recv_timeout(TICK) {
            Ok(Message::Batch(batch)) => batch,
            Err(RecvTimeoutError::Timeout) => return Ok(Some(Batch::default())),
            Ok(Message::End(result)) => return result.map(|()| None),
            Ok(Message::Signal(code)) => {
                self.exit_code = code;
                return Ok(None);
            }
            Err(RecvTimeoutError::Disconnected) => return Ok(None),
        };
        self.keys += batch.keys.len() as u64;
        self.bad_lines += batch.bad_lines() as u64;
        self.show();
        Ok(Some(batch))
    }

    fn show(&mut self) {
        if self.last_shown.elapsed() >= if self.bar.is_hidden() { PLAIN_EVERY } else { TICK } {
            self.last_shown = Instant::now();
            let line = format!(
                "{}, {}/s",
                counted(self.keys, "key"),
                HumanCount((self.keys as f64 / self.started.elapsed().as_secs_f64()) as u64)
            );
            if self.bar.is_hidden() { say(line) } else { self.bar.set_message(line) }
        }
    }

    /// Clears the live line, and says how many lines were not keys. It fails if none was.
    pub fn finish(&self) -> Result<(), Failure> {
        self.bar.finish_and_clear();
        if self.bad_lines > 0 && self.keys == 0 && self.is_whole {
            let problem = match self.holds_urls {
                true => {
                    "no line is a URL; cut the URLs out of a log first, give --column for a table or --field for \
                    JSON Lines, or for other keys make a filter with --keys raw"
                }
                false => "no line holds a key",
            };
            return Err(Failure::Input(problem.into()));
        } else if self.bad_lines > 0 {
            tracing::warn!("{} could not be used as keys", counted(self.bad_lines, "line"));
        }
        Ok(())
    }
}
