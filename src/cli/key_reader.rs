//! Reading keys from arguments, lists, tables and JSON Lines, into batches that keep each line as it was typed.

use std::collections::{HashMap, HashSet};
use std::io::BufRead;
use std::ops::Range;
use std::path::{Path, PathBuf};

use clap::Args;
use serde_json::Value;
use serde_json::value::RawValue;

use super::input::{self, Lines, MAX_LINE_BYTES};
use super::table::{self, Choice, Table};
use super::{Failure, seeds};
use crate::KeyRules;
use crate::error::IoContext;
use crate::filter::Part;
use crate::normalize::Fingerprint;

const BATCH_LINES: usize = 4096;
const BATCH_BYTES: usize = 4 << 20;
/// A line of JSON may hold a whole page's text besides its URL.
const MAX_JSON_BYTES: usize = 64 << 20;
/// Further lines that are not keys are only counted.
const MAX_REPORTS: u64 = 5;
const COLUMN_FLAG: &str = "--column";

/// Where in each line the key is.
#[derive(Args, Clone, Default)]
pub(super) struct LayoutArgs {
    /// Read a table, and take the keys from this column, by heading or by number from 1 [default for .csv and .tsv: the one with URLs]
    #[arg(long, value_name = "COLUMN")]
    column: Option<String>,
    /// Read JSON Lines, and take the keys from this field; a.b is the field b of a [default for .jsonl: url]
    #[arg(long, value_name = "NAME", conflicts_with = "column")]
    field: Option<String>,
}

/// What to read.
pub(super) struct Input {
    pub arguments: Vec<String>,
    pub files: Vec<PathBuf>,
    pub layout: LayoutArgs,
    /// Whether blank lines get a place in the batches, and so an answer.
    pub keeps_blanks: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum LineKind {
    Key,
    NoKey,
    Blank,
    /// A table's heading or title, which is printed unless an earlier table had the same.
    Heading {
        is_new: bool,
    },
}

struct Line {
    kind: LineKind,
    /// Where it is in the batch's text, with its line feed, and where its key is.
    whole: Range<usize>,
    key: Range<usize>,
}

#[derive(Default)]
pub(super) struct Batch {
    text: Vec<u8>,
    lines: Vec<Line>,
    pub keys: Vec<Fingerprint>,
}

impl Batch {
    /// The lines, each with its answer if it is a key, as far as there are `answers`.
    fn answered<'a>(&'a self, answers: &'a [bool]) -> impl Iterator<Item = (&'a Line, Option<bool>)> {
        let mut answers = answers.iter().copied();
        self.lines
            .iter()
            .map_while(move |line| Some((line, if line.kind == LineKind::Key { Some(answers.next()?) } else { None })))
    }

    /// The headings, and the lines whose answer is `wanted`. A line that is no key has the answer `false`.
    pub fn select(&self, answers: &[bool], wanted: bool) -> Vec<u8> {
        let mut selected = Vec::with_capacity(self.text.len());
        for (line, answer) in self.answered(answers) {
            let is_selected = match line.kind {
                LineKind::Heading { is_new } => is_new,
                _ => answer.unwrap_or(false) == wanted,
            };
            if is_selected {
                selected.extend_from_slice(&self.text[line.whole.clone()]);
            }
        }
        selected
    }

    /// A word for each line, where `answers` say which keys are new.
    pub fn marks(&self, answers: &[bool]) -> Vec<u8> {
        let word = |(_, answer)| match answer {
            Some(true) => "new\n",
            Some(false) => "seen\n",
            None => "invalid\n",
        };
        self.answered(answers).map(word).collect::<String>().into_bytes()
    }

    pub fn bad_lines(&self) -> usize {
        self.lines.iter().filter(|line| line.kind == LineKind::NoKey).count()
    }

    /// What each of `keys` is the fingerprint of.
    pub fn texts(&self, rules: Option<&KeyRules>) -> Vec<Vec<u8>> {
        let typed =
            self.lines.iter().filter(|line| line.kind == LineKind::Key).map(|line| &self.text[line.key.clone()]);
        let key = |text| Some(rules?.explain(seeds::parse(&String::from_utf8_lossy(text))?.ok()?.as_str()).0);
        typed.map(|text| key(text).map_or_else(|| text.to_vec(), String::into_bytes)).collect()
    }

    fn push(&mut self, kind: LineKind, line: &[u8]) {
        let start = self.text.len();
        self.text.extend_from_slice(line);
        self.text.push(b'\n');
        self.lines.push(Line { kind, whole: start..self.text.len(), key: start..start + line.len() });
    }
}

/// The text, or the number as it is written, in `field` of the JSON object in `line`.
fn json_field(line: &[u8], field: &str) -> Result<String, String> {
    fn member<'a>(object: &'a RawValue, name: &str) -> Option<&'a RawValue> {
        serde_json::from_str::<HashMap<String, &RawValue>>(object.get()).ok()?.remove(name)
    }
    let object: &RawValue = serde_json::from_slice(line).map_err(|_| "it is not a line of JSON")?;
    let value = member(object, field).or_else(|| field.split('.').try_fold(object, member)).map_or("", RawValue::get);
    match serde_json::from_str(value) {
        Ok(Value::String(text)) => Ok(text),
        Ok(Value::Number(_)) => Ok(value.to_owned()),
        _ => Err(format!("it has no text in a field `{field}`; name the field with --field")),
    }
}

/// Gives each full batch to `send`, which returns false when nobody listens any more.
pub(super) struct KeyReader<F> {
    rules: Option<KeyRules>,
    part: Part,
    keeps_blanks: bool,
    batch: Batch,
    bad_lines: u64,
    headings: HashSet<Vec<u8>>,
    send: F,
    is_heard: bool,
}

impl<F: FnMut(Batch) -> bool> KeyReader<F> {
    pub fn read(input: Input, rules: Option<KeyRules>, part: Part, send: F) -> Result<(), Failure> {
        let (batch, headings, keeps_blanks) = (Batch::default(), HashSet::new(), input.keeps_blanks);
        let mut reader = Self { rules, part, keeps_blanks, batch, bad_lines: 0, headings, send, is_heard: true };
        for (number, key) in (1u64..).zip(&input.arguments) {
            reader.add_line(key.as_bytes(), None, || format!("key {number}"));
        }
        let result = input.files.iter().try_for_each(|path| reader.read_file(path, &input.layout));
        reader.send_if(true);
        result
    }

    fn read_file(&mut self, path: &Path, LayoutArgs { column, field }: &LayoutArgs) -> Result<(), Failure> {
        let (name, holds_urls) = (input::name_of(path), self.rules.is_some());
        let mut source = input::open(path).or_cannot("read", name)?;
        // A raw key may be any line, so there a file's name decides nothing.
        let is_json = holds_urls && input::has_ending(path, &[".jsonl", ".ndjson"]);
        if column.is_some() || (field.is_none() && holds_urls && table::is_named_as_one(path)) {
            let choice = Choice { column: column.as_deref(), flag: COLUMN_FLAG, holds_urls, is_live: !path.is_file() };
            return self.read_table(Table::open(source, name, choice)?, name);
        }
        let field = field.as_deref().or(is_json.then_some("url"));
        if holds_urls && field.is_none() {
            let start = source.fill_buf().or_cannot("read", name)?;
            if !start.starts_with(b"{") {
                seeds::warn_if_table(start, name, COLUMN_FLAG);
            }
        }
        let mut lines = Lines::new(source, if field.is_some() { MAX_JSON_BYTES } else { MAX_LINE_BYTES });
        while self.is_heard
            && let Some((number, line)) = lines.next().or_cannot("read", name)?
        {
            self.add_line(line, field, || format!("{}, line {number}", name.display()));
            self.send_if(lines.may_wait());
        }
        Ok(())
    }

    fn read_table(&mut self, mut table: Table<impl BufRead>, name: &Path) -> Result<(), Failure> {
        for row in std::mem::take(&mut table.head) {
            let is_new = self.part.index == 0 && self.headings.insert(row.text.clone());
            self.batch.push(LineKind::Heading { is_new }, &row.text);
        }
        self.send_if(table.may_wait());
        while self.is_heard
            && let Some((row, cell)) = table.next()?
        {
            if row.is_blank() {
                self.add_blank();
            } else {
                self.add_part(&row.text, Ok(cell), || format!("{}, line {}", name.display(), row.line));
            }
            self.send_if(table.may_wait());
        }
        Ok(())
    }

    /// What has come is passed on before waiting for more, so that a slow stream gets its answers at once.
    #[inline]
    fn send_if(&mut self, may_wait: bool) {
        if may_wait || self.batch.lines.len() >= BATCH_LINES || self.batch.text.len() >= BATCH_BYTES {
            let next = Batch { text: Vec::with_capacity(self.batch.text.len()), ..Batch::default() };
            self.is_heard &= (self.send)(std::mem::replace(&mut self.batch, next));
        }
    }

    fn fingerprint(&self, key: &[u8]) -> Result<Fingerprint, String> {
        if key.len() > MAX_LINE_BYTES {
            return Err("longer than the limit of 64 KiB".into());
        }
        let Some(rules) = &self.rules else { return Ok(Fingerprint::of(key)) };
        if let Some(fingerprint) = str::from_utf8(key).ok().and_then(|text| rules.fingerprint_canonical(text)) {
            return Ok(fingerprint);
        } else if key.starts_with(b"{") {
            return Err("it looks like JSON; name the field with --field".into());
        }
        let seed = seeds::parse(&String::from_utf8_lossy(key)).ok_or("it is empty or a comment")??;
        Ok(rules.fingerprint(seed.as_str()))
    }

    fn add_blank(&mut self) {
        if self.keeps_blanks {
            self.batch.push(LineKind::Blank, b"");
        }
    }

    #[inline]
    fn add_line(&mut self, line: &[u8], field: Option<&str>, place: impl Fn() -> String) {
        if line.is_empty() || ((self.rules.is_some() || field.is_some()) && line.trim_ascii_start().is_empty()) {
            self.add_blank();
        } else if let Some(field) = field {
            self.add_part(line, json_field(line, field), place);
        } else {
            self.add(line, self.fingerprint(line), place);
        }
    }

    /// Adds a line whose `key` is only a part of it.
    fn add_part(&mut self, line: &[u8], key: Result<String, String>, place: impl Fn() -> String) {
        let fingerprint = key.as_ref().map_err(String::clone).and_then(|key| self.fingerprint(key.as_bytes()));
        if self.add(line, fingerprint, place)
            && let (Ok(key), Some(added)) = (key, self.batch.lines.last_mut())
        {
            added.key = self.batch.text.len()..self.batch.text.len() + key.len();
            self.batch.text.extend(key.bytes());
        }
    }

    /// False if the line belongs to another part. One that is no key belongs to the first.
    #[inline]
    fn add(&mut self, line: &[u8], key: Result<Fingerprint, String>, place: impl Fn() -> String) -> bool {
        match key {
            Ok(key) if self.part.has(key) => {
                self.batch.push(LineKind::Key, line);
                self.batch.keys.push(key);
            }
            Err(problem) if self.part.index == 0 => {
                self.bad_lines += 1;
                if self.bad_lines <= MAX_REPORTS {
                    tracing::warn!(
                        "{}: `{}` is not a key: {problem}",
                        place(),
                        seeds::shown(&String::from_utf8_lossy(line))
                    );
                }
                self.batch.push(LineKind::NoKey, line);
            }
            _ => return false,
        }
        true
    }
}
