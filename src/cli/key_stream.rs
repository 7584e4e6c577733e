//! Keys from arguments, files or standard input, read and hashed on a thread of their own.

use std::io;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::time::{Duration, Instant};

use indicatif::{HumanCount, ProgressBar, ProgressFinish};

use super::input::{self, Lines, MAX_LINE_BYTES};
use super::terminal::{BARS, say};
use super::{seeds, signals};
use crate::KeyRules;
use crate::error::{IoContext, Result};
use crate::filter::Part;
use crate::inspect::figures::counted;
use crate::normalize::Fingerprint;

const BATCH_LINES: usize = 4096;
/// Further lines that are not keys are only counted.
const MAX_REPORTS: u64 = 5;
const TICK: Duration = Duration::from_millis(200);
const PLAIN_EVERY: Duration = Duration::from_secs(10);

pub(super) enum Source {
    Arguments(Vec<String>),
    Files(Vec<PathBuf>),
}

/// Some lines, without the blank ones.
#[derive(Default)]
pub(super) struct Batch {
    text: Vec<u8>,
    /// Where each line is in `text`, with its line feed, and whether it is a key.
    lines: Vec<(Range<usize>, bool)>,
    pub keys: Vec<Fingerprint>,
}

impl Batch {
    /// The lines, as typed, of the keys whose answer is `wanted`. A line that is no key has the answer `otherwise`.
    pub fn select(&self, answers: &[bool], wanted: bool, otherwise: bool) -> Vec<u8> {
        let (mut answers, mut selected) = (answers.iter().copied(), Vec::with_capacity(self.text.len()));
        for (line, is_key) in &self.lines {
            let Some(answer) = (if *is_key { answers.next() } else { Some(otherwise) }) else { break };
            if answer == wanted {
                selected.extend_from_slice(&self.text[line.clone()]);
            }
        }
        selected
    }

    /// What each of `keys` is the fingerprint of.
    pub fn texts(&self, rules: Option<&KeyRules>) -> Vec<Vec<u8>> {
        let lines =
            self.lines.iter().filter(|(_, is_key)| *is_key).map(|(line, _)| &self.text[line.start..line.end - 1]);
        let key = |line| Some(rules?.explain(seeds::parse(&String::from_utf8_lossy(line))?.ok()?.as_str()).0);
        lines.map(|line| key(line).map_or_else(|| line.to_vec(), String::into_bytes)).collect()
    }
}

enum Message {
    Batch(Batch),
    End(Result<()>),
    Signal(u8),
}

struct Hasher {
    rules: Option<KeyRules>,
    part: Part,
    batch: Batch,
    bad_lines: u64,
    batches: SyncSender<Message>,
}

impl Hasher {
    fn key(&self, line: &[u8]) -> Result<Fingerprint, String> {
        match &self.rules {
            _ if line.len() > MAX_LINE_BYTES => Err("longer than the limit of 64 KiB".into()),
            None => Ok(Fingerprint::of(line)),
            Some(rules) => str::from_utf8(line).ok().and_then(|text| rules.fingerprint_canonical(text)).map_or_else(
                || {
                    Ok(rules
                        .fingerprint(seeds::parse(&String::from_utf8_lossy(line)).ok_or("it is a comment")??.as_str()))
                },
                Ok,
            ),
        }
    }

    fn add(&mut self, line: &[u8], place: impl Fn() -> String) {
        if line.is_empty() || (self.rules.is_some() && line.trim_ascii_start().is_empty()) {
            return;
        }
        let key = self.key(line).inspect_err(|problem| {
            self.bad_lines += 1;
            if self.bad_lines <= MAX_REPORTS {
                tracing::warn!(
                    "{}: `{}` is not a key: {problem}",
                    place(),
                    seeds::shown(&String::from_utf8_lossy(line))
                );
            }
        });
        // A line that is no key belongs to the first part.
        if !key.as_ref().map_or(self.part.index == 0, |&key| self.part.has(key)) {
            return;
        }
        let Batch { text, lines, keys } = &mut self.batch;
        let start = text.len();
        text.extend_from_slice(line);
        text.push(b'\n');
        lines.push((start..text.len(), key.is_ok()));
        keys.extend(key);
    }

    /// False if nobody listens any more.
    fn send(&mut self) -> bool {
        let next = Batch { text: Vec::with_capacity(self.batch.text.len()), ..Batch::default() };
        self.batches.send(Message::Batch(std::mem::replace(&mut self.batch, next))).is_ok()
    }

    fn read(&mut self, source: Source) -> Result<()> {
        let paths = match source {
            Source::Files(paths) => paths,
            Source::Arguments(keys) => {
                (1..)
                    .zip(keys)
                    .for_each(|(number, key): (u64, _)| self.add(key.as_bytes(), || format!("key {number}")));
                Vec::new()
            }
        };
        for path in &paths {
            let name = input::name_of(path);
            let mut lines = Lines::new(input::open(path).or_cannot("read", name)?);
            while let Some((number, line)) = lines.next().or_cannot("read", name)? {
                self.add(line, || format!("{}, line {number}", name.display()));
                // What has come is passed on before waiting for more, so that a slow stream gets its answers at once.
                if (self.batch.lines.len() >= BATCH_LINES || lines.may_wait()) && !self.send() {
                    return Ok(());
                }
            }
        }
        Ok(())
    }
}

pub(super) struct KeyStream {
    batches: Receiver<Message>,
    bar: ProgressBar,
    started: Instant,
    last_shown: Instant,
    pub keys: u64,
    pub bad_lines: u64,
    /// The exit code of the signal that ended the stream, or 0.
    pub exit_code: u8,
}

impl KeyStream {
    /// A command that `prints` lines gets no live line if they go to the terminal.
    pub fn start(source: Source, rules: Option<KeyRules>, part: Part, prints: bool) -> Result<Self> {
        let (sender, batches) = mpsc::sync_channel(4);
        let stopper = sender.clone();
        signals::in_background(move |code| _ = stopper.send(Message::Signal(code)))?;
        std::thread::spawn(move || {
            let mut hasher = Hasher { rules, part, batch: Batch::default(), bad_lines: 0, batches: sender };
            let result = hasher.read(source);
            hasher.send();
            _ = hasher.batches.send(Message::End(result));
        });
        let bar = ProgressBar::new_spinner().with_finish(ProgressFinish::AndClear);
        let bar =
            if prints && io::IsTerminal::is_terminal(&io::stdout()) { ProgressBar::hidden() } else { BARS.add(bar) };
        Ok(Self {
            batches,
            bar,
            started: Instant::now(),
            last_shown: Instant::now(),
            keys: 0,
            bad_lines: 0,
            exit_code: 0,
        })
    }

    /// `None` at the end. While no input comes, there is an empty batch now and then.
    pub fn next(&mut self) -> Result<Option<Batch>> {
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
        self.bad_lines += (batch.lines.len() - batch.keys.len()) as u64;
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

    /// Clears the live line, and says how many lines were not keys.
    pub fn finish(&self) {
        self.bar.finish_and_clear();
        if self.bad_lines > 0 {
            tracing::warn!("{} could not be used as keys", counted(self.bad_lines, "line"));
        }
    }
}
