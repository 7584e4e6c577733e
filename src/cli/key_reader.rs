//! Reading keys from arguments, lists, tables and JSON Lines, into batches that keep each line as it was typed.

use std::collections::{HashMap, HashSet};
use std::io::BufRead;
use std::ops::Range;
use std::path::{Path, PathBuf};

use clap::Args;
use rayon::prelude::*;
use serde_json::Value;
use serde_json::value::RawValue;

use super::input::{self, Json, Lines, MAX_LINE_BYTES};
use super::table::{self, Choice, Table};
use super::{Failure, seeds};
use crate::KeyRules;
use crate::error::IoContext;
use crate::filter::Part;
use crate::normalize::{DomainMark, Fingerprint, ListKeys, parse_line};

const BATCH_LINES: usize = 4096;
const BATCH_BYTES: usize = 4 << 20;
/// The fewest lines that are worth giving to another core.
const LINES_PER_TASK: usize = 256;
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
    /// Whether the batches get the marks of the lines that are bare domains.
    pub marks_domains: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum LineKind {
    Key,
    Invalid,
    Blank,
    /// It is taken out before its batch is sent.
    OfOtherPart,
    /// A table's heading or title, which is printed unless an earlier table had the same.
    Heading {
        is_new: bool,
    },
}

struct InputLine {
    kind: LineKind,
    /// Where the line is in the batch's text, with its line feed.
    whole: Range<usize>,
    /// Where the line's key is in the batch's text, as it was typed.
    key: Range<usize>,
}

/// Consecutive lines of input, and the fingerprints of those that are keys.
#[derive(Default)]
pub(super) struct Batch {
    text: Vec<u8>,
    lines: Vec<InputLine>,
    pub keys: Vec<Fingerprint>,
    /// What makes a blocklist cover the whole of each bare domain.
    pub domain_marks: Vec<Fingerprint>,
}

impl Batch {
    /// The lines, each with its answer if it is a key, as far as there are `answers`.
    fn answered<'a>(&'a self, answers: &'a [bool]) -> impl Iterator<Item = (&'a InputLine, Option<bool>)> {
        let mut answers = answers.iter().copied();
        self.lines.iter().map_while(move |line| match line.kind {
            LineKind::Key => Some((line, Some(answers.next()?))),
            _ => Some((line, None)),
        })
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
        self.lines.iter().filter(|line| line.kind == LineKind::Invalid).count()
    }

    /// The bytes that each of `keys` is the fingerprint of: a URL's key, or a raw key as it was typed.
    pub fn texts(&self, rules: Option<&KeyRules>) -> Vec<Vec<u8>> {
        let mut texts = Vec::with_capacity(self.keys.len());
        for line in self.lines.iter().filter(|line| line.kind == LineKind::Key) {
            let typed = &self.text[line.key.clone()];
            if let Some(rules) = rules
                && let Some(Ok(url)) = parse_line(&String::from_utf8_lossy(typed))
            {
                texts.push(rules.key(&url).into_bytes());
            } else {
                texts.push(typed.to_vec());
            }
        }
        texts
    }

    /// Adds the lines of the `next` batch.
    pub fn append(&mut self, next: Self) {
        let shift = |place: Range<usize>| place.start + self.text.len()..place.end + self.text.len();
        let shifted = |InputLine { kind, whole, key }| InputLine { kind, whole: shift(whole), key: shift(key) };
        self.lines.extend(next.lines.into_iter().map(shifted));
        self.text.extend_from_slice(&next.text);
        self.keys.extend_from_slice(&next.keys);
        self.domain_marks.extend_from_slice(&next.domain_marks);
    }

    pub fn bytes(&self) -> usize {
        self.text.len()
    }

    fn push(&mut self, kind: LineKind, line: &[u8]) {
        let start = self.text.len();
        self.text.extend_from_slice(line);
        self.text.push(b'\n');
        self.lines.push(InputLine { kind, whole: start..self.text.len(), key: start..start + line.len() });
    }
}

/// The text, or the number as it is written, in `field` of the JSON object in `line`.
fn json_field(line: &[u8], field: &str) -> Result<String, String> {
    fn member<'a>(object: &'a RawValue, name: &str) -> Option<&'a RawValue> {
        serde_json::from_str::<HashMap<String, &RawValue>>(object.get()).ok()?.remove(name)
    }
    let object: &RawValue = serde_json::from_slice(line).map_err(|_| "it is not a line of JSON")?;
    // A field whose own name has a dot comes before a path of nested fields.
    let value = member(object, field).or_else(|| field.split('.').try_fold(object, member));
    let value = value.map_or("", RawValue::get);
    match serde_json::from_str(value) {
        Ok(Value::String(text)) => Ok(text),
        Ok(Value::Number(_)) => Ok(value.to_owned()),
        _ => Err(format!("it has no text in a field `{field}`; name the field with --field")),
    }
}

/// Fails if `start`, the first bytes of the file `name`, is JSON that cannot be read line by line.
fn refuse_json(start: &[u8], name: &Path, has_field: bool) -> Result<(), Failure> {
    let problem = match Json::of(start) {
        Some(Json::Lines) if !has_field => {
            "it looks like JSON Lines; name the field that holds the URL, as in --field url or --field page.url".into()
        }
        Some(Json::Document) => format!("it looks like JSON, which is not read as a whole; {}", input::JSON_FIX),
        Some(Json::Lines) | None => return Ok(()),
    };
    Err(Failure::Input(format!("{}: {problem}", name.display())))
}

fn fingerprint(key: &[u8], rules: Option<&ListKeys>) -> Result<Fingerprint, String> {
    if key.len() > MAX_LINE_BYTES {
        return Err("longer than the limit of 64 KiB".into());
    }
    let Some(keys) = rules else { return Ok(Fingerprint::of(key)) };
    if key.starts_with(b"{") {
        return Err("it looks like JSON; name the field with --field".into());
    }
    let seed = parse_line(&String::from_utf8_lossy(key)).ok_or("it is empty or a comment")??;
    Ok(keys.rules.fingerprint(seed.as_str()))
}

/// A line of the batch that should hold a key. Its fingerprint is made when the batch is sent.
struct Unchecked {
    /// Its place in the batch, and its number in its source.
    place: usize,
    number: u64,
    /// Why it has no key, if that is known already.
    problem: Option<Box<str>>,
}

/// Reads input into batches and gives each to `send`, which returns false once the receiver has gone.
pub(super) struct KeyReader<F> {
    rules: Option<ListKeys>,
    part: Part,
    keeps_blanks: bool,
    marks_domains: bool,
    batch: Batch,
    unchecked: Vec<Unchecked>,
    /// What stands before the number of a line of the batch, in a message.
    source: String,
    bad_lines: u64,
    headings: HashSet<Vec<u8>>,
    send: F,
    has_receiver: bool,
}

impl<F: FnMut(Batch) -> bool> KeyReader<F> {
    pub fn read(input: Input, rules: Option<KeyRules>, part: Part, send: F) -> Result<(), Failure> {
        let mut reader = Self {
            marks_domains: input.marks_domains && rules.is_some(),
            rules: rules.map(ListKeys::new),
            part,
            keeps_blanks: input.keeps_blanks,
            batch: Batch::default(),
            unchecked: Vec::new(),
            source: "key".into(),
            bad_lines: 0,
            headings: HashSet::new(),
            send,
            has_receiver: true,
        };
        let result = reader.read_all(&input);
        reader.send_batch();
        result
    }

    fn read_all(&mut self, input: &Input) -> Result<(), Failure> {
        for (number, key) in (1u64..).zip(&input.arguments) {
            self.add_line(key.as_bytes(), None, number);
        }
        for path in &input.files {
            self.read_file(path, &input.layout)?;
        }
        Ok(())
    }

    fn read_file(&mut self, path: &Path, layout: &LayoutArgs) -> Result<(), Failure> {
        let LayoutArgs { column, field } = layout;
        let name = input::name_of(path);
        if !self.batch.lines.is_empty() {
            self.send_batch();
        }
        self.source = format!("{}, line", name.display());
        let holds_urls = self.rules.is_some();
        let mut source = input::open(path).or_cannot("read", name)?;
        // A raw key may be any line, so there a file's name decides nothing.
        let is_json = holds_urls && input::has_ending(path, &[".jsonl", ".ndjson"]);
        if column.is_some() || (field.is_none() && holds_urls && table::is_named_as_one(path)) {
            let choice = Choice { column: column.as_deref(), flag: COLUMN_FLAG, holds_urls, is_live: !path.is_file() };
            return self.read_table(Table::open(source, name, choice)?);
        }
        let field = match field {
            Some(field) => Some(field.as_str()),
            None if is_json => Some("url"),
            None => None,
        };
        let start = source.fill_buf().or_cannot("read", name)?;
        // A program that asks line by line gets an answer for whatever it writes.
        if !self.keeps_blanks && (holds_urls || field.is_some()) {
            refuse_json(start, name, field.is_some())?;
        }
        if holds_urls && field.is_none() && !start.starts_with(b"{") {
            seeds::warn_if_table(start, name, COLUMN_FLAG);
        }
        let mut lines = Lines::new(source, if field.is_some() { MAX_JSON_BYTES } else { MAX_LINE_BYTES });
        while self.has_receiver
            && let Some((number, line)) = lines.next().or_cannot("read", name)?
        {
            self.add_line(line, field, number);
            self.send_if_due(lines.may_wait());
        }
        Ok(())
    }

    fn read_table(&mut self, mut table: Table<impl BufRead>) -> Result<(), Failure> {
        for row in std::mem::take(&mut table.head) {
            let is_new = self.part.index == 0 && self.headings.insert(row.text.clone());
            self.batch.push(LineKind::Heading { is_new }, &row.text);
        }
        self.send_if_due(table.may_wait());
        while self.has_receiver
            && let Some((row, cell)) = table.next()?
        {
            if row.is_blank() {
                self.add_blank();
            } else {
                self.add_record(&row.text, Ok(cell), row.line);
            }
            self.send_if_due(table.may_wait());
        }
        Ok(())
    }

    /// Sends the batch if it is full, or if reading `may_wait`, so that a slow stream gets its answers at once.
    #[inline]
    fn send_if_due(&mut self, may_wait: bool) {
        if may_wait || self.batch.lines.len() >= BATCH_LINES || self.batch.text.len() >= BATCH_BYTES {
            self.send_batch();
        }
    }

    fn send_batch(&mut self) {
        if self.marks_domains {
            self.mark_domains();
        }
        self.make_keys();
        let Batch { text, lines, .. } = &self.batch;
        let next =
            Batch { text: Vec::with_capacity(text.len()), lines: Vec::with_capacity(lines.len()), ..Batch::default() };
        let batch = std::mem::replace(&mut self.batch, next);
        if !(self.send)(batch) {
            self.has_receiver = false;
        }
    }

    fn mark_domains(&mut self) {
        let Batch { text, lines, domain_marks, .. } = &mut self.batch;
        let keys = lines.iter().filter(|line| line.kind == LineKind::Key).map(|line| &text[line.key.clone()]);
        // Most lists have only whole URLs, and this spares them a second parse.
        let without_scheme = keys.filter(|key| !key.starts_with(b"http://") && !key.starts_with(b"https://"));
        domain_marks.extend(without_scheme.filter_map(|key| DomainMark::of_line(str::from_utf8(key).ok()?)));
        if !domain_marks.is_empty() {
            domain_marks.push(DomainMark::of_any());
        }
        domain_marks.retain(|&mark| self.part.has(mark));
    }

    /// Makes the fingerprints of the batch, on all cores. An invalid line belongs to the first `--part`.
    fn make_keys(&mut self) {
        let Batch { text, lines, keys, .. } = &mut self.batch;
        let rules = self.rules.as_ref();
        // Checking all lines at once is several times as quick as checking each.
        let valid_text = str::from_utf8(text).unwrap_or_default();
        let key_of = |scratch: &mut String, line: &Unchecked| {
            let place = lines[line.place].key.clone();
            let url = valid_text.get(place.clone()).or_else(|| str::from_utf8(&text[place.clone()]).ok());
            match &line.problem {
                Some(problem) => Err(problem.to_string()),
                None => match rules.zip(url).and_then(|(it, url)| it.fingerprint(url, scratch)) {
                    Some(of_canonical_url) => Ok(of_canonical_url),
                    None => fingerprint(&text[place], rules),
                },
            }
        };
        let results: Vec<_> =
            self.unchecked.par_iter().with_min_len(LINES_PER_TASK).map_init(String::new, key_of).collect();
        keys.reserve(results.len());
        for (Unchecked { place, number, .. }, result) in self.unchecked.drain(..).zip(results) {
            let line = &mut lines[place];
            match result {
                Ok(key) if self.part.has(key) => keys.push(key),
                Err(problem) if self.part.index == 0 => {
                    line.kind = LineKind::Invalid;
                    self.bad_lines += 1;
                    if self.bad_lines <= MAX_REPORTS {
                        let typed = String::from_utf8_lossy(&text[line.whole.start..line.whole.end - 1]);
                        tracing::warn!("{} {number}: `{}` is not a key: {problem}", self.source, input::shown(&typed));
                    }
                }
                _ => line.kind = LineKind::OfOtherPart,
            }
        }
        lines.retain(|line| line.kind != LineKind::OfOtherPart);
    }

    fn add_blank(&mut self) {
        if self.keeps_blanks {
            self.batch.push(LineKind::Blank, b"");
        }
    }

    #[inline]
    fn add_line(&mut self, line: &[u8], field: Option<&str>, number: u64) {
        // A raw key may consist of spaces.
        let is_raw = self.rules.is_none() && field.is_none();
        let is_blank = if is_raw { line.is_empty() } else { line.trim_ascii_start().is_empty() };
        if is_blank {
            self.add_blank();
        } else if let Some(field) = field {
            self.add_record(line, json_field(line, field), number);
        } else {
            self.add(line, number, None);
        }
    }

    /// Adds a table's row or a line of JSON, whose `key` is one of its cells or fields.
    fn add_record(&mut self, line: &[u8], key: Result<String, String>, number: u64) {
        let key = match key {
            Ok(key) => key,
            Err(problem) => return self.add(line, number, Some(problem.into())),
        };
        self.add(line, number, None);
        if let Some(added) = self.batch.lines.last_mut() {
            // The key may be quoted or escaped in the line, so its plain text is stored after the line.
            let start = self.batch.text.len();
            self.batch.text.extend(key.bytes());
            added.key = start..self.batch.text.len();
        }
    }

    #[inline]
    fn add(&mut self, line: &[u8], number: u64, problem: Option<Box<str>>) {
        self.unchecked.push(Unchecked { place: self.batch.lines.len(), number, problem });
        self.batch.push(LineKind::Key, line);
    }
}
