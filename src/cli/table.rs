//! Tables as spreadsheets save them: finding the delimiter, the heading, and the column that holds the URLs.

use std::collections::VecDeque;
use std::io::{self, BufRead, Chain, Cursor, ErrorKind, Read};
use std::path::Path;

use csv_core::ReadRecordResult;

use super::seeds::{is_seed, shown};
use super::{Failure, input};
use crate::error::IoContext;

/// The column is chosen by this many rows, and the delimiter by this many bytes.
const SAMPLE_ROWS: usize = 1000;
const SAMPLE_BYTES: usize = 16 << 10;
const MAX_ROW_BYTES: usize = 1 << 20;
const OPEN_QUOTE: &str = "a quote is not closed; close or remove it";

/// Whether the file's name says that it is a table.
pub(super) fn is_named_as_one(path: &Path) -> bool {
    input::has_ending(path, &[".csv", ".tsv"])
}

/// Whether `start`, the first bytes of a list, has the look of a table: the same number of commas or of semicolons on
/// every line. URLs may hold both, so that is worth a warning and no more.
pub(super) fn looks_like_one(start: &[u8]) -> bool {
    let whole_lines = &start[..memchr::memrchr2(b'\n', b'\r', start).unwrap_or(0)];
    [b',', b';'].into_iter().any(|delimiter| {
        // A list that was copied from code has one at the end of each line.
        let inner =
            |line: &[u8]| delimiters_in(line.trim_ascii_end().split_last().map_or(line, |(_, rest)| rest), delimiter);
        let counts: Vec<_> = first_lines(whole_lines).map(inner).collect();
        counts.len() > 1 && counts.iter().all(|&count| count > 0 && count == counts[0])
    })
}

fn first_lines(start: &[u8]) -> impl Iterator<Item = &[u8]> {
    let lines = start.split(|&byte| byte == b'\n' || byte == b'\r');
    lines.filter(|line| !line.trim_ascii().is_empty() && !line.starts_with(b"# ")).take(20)
}

/// Those outside quotes.
fn delimiters_in(line: &[u8], delimiter: u8) -> usize {
    line.split(|&byte| byte == b'"').step_by(2).flatten().filter(|&&byte| byte == delimiter).count()
}

/// The one of tab, semicolon and comma that the most lines of `start` have.
fn delimiter_of(start: &[u8]) -> u8 {
    let score = |delimiter| first_lines(start).filter(|line| delimiters_in(line, delimiter) > 0).count();
    let best = [b',', b';', b'\t'].into_iter().max_by_key(|&delimiter| score(delimiter));
    // Commas and semicolons also stand inside URLs, so one that few lines have is no delimiter.
    best.filter(|&best| score(best) * 2 > first_lines(start).count()).unwrap_or(b'\t')
}

pub(super) struct Row {
    pub line: u64,
    /// As it was typed, without its line ending.
    pub text: Vec<u8>,
    cells: Vec<String>,
}

impl Row {
    pub fn is_blank(&self) -> bool {
        self.cells.iter().all(|cell| cell.trim().is_empty())
    }
}

struct Rows<R> {
    source: R,
    parser: csv_core::Reader,
    /// The parser's output: the cells end to end, and where each ends.
    cells: Vec<u8>,
    ends: Vec<usize>,
    may_wait: bool,
}

impl<R: BufRead> Rows<R> {
    /// Empty lines and comments are passed over.
    fn next(&mut self) -> io::Result<Option<Row>> {
        loop {
            match self.next_record()? {
                Some(row) if row.text.starts_with(b"# ") => {}
                row => return Ok(row),
            }
        }
    }

    fn next_record(&mut self) -> io::Result<Option<Row>> {
        let (mut text, mut line) = (Vec::new(), self.parser.line());
        let (mut length, mut count) = (0, 0);
        loop {
            let input = self.source.fill_buf()?;
            let (result, read, written, ended) =
                self.parser.read_record(input, &mut self.cells[length..], &mut self.ends[count..]);
            for &byte in &input[..read] {
                match byte {
                    b'\n' | b'\r' if text.is_empty() => line += u64::from(byte == b'\n'),
                    _ => text.push(byte),
                }
            }
            self.may_wait = memchr::memrchr2(b'\n', b'\r', &input[read..]).is_none_or(|end| end == 0);
            self.source.consume(read);
            length += written;
            count += ended;
            match result {
                _ if text.len() > MAX_ROW_BYTES => {
                    return Err(io::Error::new(
                        ErrorKind::InvalidData,
                        format!("line {line} is over 1 MiB, or {OPEN_QUOTE}"),
                    ));
                }
                ReadRecordResult::InputEmpty => {}
                ReadRecordResult::OutputFull => self.cells.resize(2 * self.cells.len(), 0),
                ReadRecordResult::OutputEndsFull => self.ends.resize(2 * self.ends.len(), 0),
                ReadRecordResult::Record => break,
                ReadRecordResult::End => return Ok(None),
            }
        }
        text.pop_if(|last| matches!(last, b'\n' | b'\r'));
        let starts = [&0].into_iter().chain(&self.ends);
        let cell = |(&start, &end): (&usize, &usize)| String::from_utf8_lossy(&self.cells[start..end]).into_owned();
        Ok(Some(Row { line, text, cells: starts.zip(&self.ends[..count]).map(cell).collect() }))
    }
}

/// How to read a table.
#[derive(Clone, Copy)]
pub(super) struct Choice<'a> {
    /// A heading, or a number from 1.
    pub column: Option<&'a str>,
    /// The flag that gives the column, for messages.
    pub flag: &'static str,
    pub holds_urls: bool,
    /// Somebody waits for the answer to each row, so nothing is chosen by rows that have not come.
    pub is_live: bool,
}

pub(super) struct Table<'a, R> {
    name: &'a Path,
    rows: Rows<Chain<Cursor<Vec<u8>>, R>>,
    sample: VecDeque<Row>,
    column: usize,
    /// The heading, after any titles above it.
    pub head: Vec<Row>,
}

impl<'a, R: BufRead> Table<'a, R> {
    pub fn open(mut source: R, name: &'a Path, choice: Choice) -> Result<Self, Failure> {
        let mut start = Vec::new();
        while start.len() < SAMPLE_BYTES && !(choice.is_live && start.contains(&b'\n')) {
            let bytes = source.fill_buf().or_cannot("read", name)?;
            let length = bytes.len();
            start.extend_from_slice(bytes);
            source.consume(length);
            if length == 0 {
                break;
            }
        }
        let parser = csv_core::ReaderBuilder::new().delimiter(delimiter_of(&start)).build();
        let source = Cursor::new(start).chain(source);
        let mut rows = Rows { source, parser, cells: vec![0; 1024], ends: vec![0; 16], may_wait: false };
        let mut sample = Vec::new();
        while sample.len() < SAMPLE_ROWS
            && !(choice.is_live && rows.may_wait)
            && let Some(row) = rows.next().or_cannot("read", name)?
        {
            sample.push(row);
        }
        let column = choose_column(&sample, choice)
            .map_err(|problem| Failure::Input(format!("{}: {problem}", name.display())))?;
        let head = sample.drain(..head_rows(&sample, column, choice)).collect();
        Ok(Self { name, rows, sample: sample.into(), column, head })
    }

    /// The next row, and its cell in the chosen column.
    pub fn next(&mut self) -> Result<Option<(Row, String)>, Failure> {
        let row = match self.sample.pop_front() {
            Some(row) => Some(row),
            None => self.rows.next().or_cannot("read", self.name)?,
        };
        let Some(row) = row else { return Ok(None) };
        let cell = row.cells.get(self.column).cloned().unwrap_or_default();
        let swallows_rows = row.text.contains(&b'\n') && row.text.iter().filter(|&&byte| byte == b'"').count() % 2 == 1;
        let holds_tabbed_rows = |cell: &String| cell.contains("\nhttp") && cell.contains('\t');
        if cell.contains("\nhttp") || swallows_rows || row.cells.iter().any(holds_tabbed_rows) {
            return Err(Failure::Input(format!("{}, line {}: {OPEN_QUOTE}", self.name.display(), row.line)));
        }
        Ok(Some((row, cell)))
    }

    /// Whether [`Self::next`] may have to wait for its source.
    pub fn may_wait(&self) -> bool {
        self.sample.is_empty() && self.rows.may_wait
    }
}

fn is_heading(cell: &str, wanted: &str) -> bool {
    cell.trim().to_lowercase() == wanted.trim().to_lowercase()
}

/// The place of the first row that has all columns filled in, or at least has them all.
fn first_full_row(sample: &[Row]) -> Option<usize> {
    let filled = |row: &Row| row.cells.iter().filter(|cell| !cell.trim().is_empty()).count();
    let width = sample.iter().map(|row| row.cells.len()).max()?;
    let is_full = |row: &Row| row.cells.len() == width && filled(row) > usize::from(width > 1);
    sample.iter().position(is_full).or_else(|| sample.iter().position(|row| row.cells.len() == width))
}

/// How many rows come before the data.
fn head_rows(sample: &[Row], column: usize, choice: Choice) -> usize {
    let cell = |row: &Row| row.cells.get(column).cloned().unwrap_or_default();
    let named = choice.column.filter(|wanted| wanted.parse::<usize>().is_err());
    if let Some(at) = named.and_then(|wanted| sample.iter().position(|row| is_heading(&cell(row), wanted))) {
        return at + 1;
    }
    let candidates = &sample[..first_full_row(sample).map_or(0, |at| at + 1)];
    candidates.iter().take_while(|row| choice.holds_urls && !is_seed(&cell(row))).count()
}

fn choose_column(sample: &[Row], Choice { column: wanted, flag, .. }: Choice) -> Result<usize, String> {
    let Some(first) = first_full_row(sample) else { return Ok(0) };
    let headings = &sample[first].cells;
    let describe = |columns: &[usize]| {
        let named = columns.iter().take(20).map(|&at| format!("{} (`{}`)", at + 1, shown(&headings[at])));
        named.collect::<Vec<_>>().join(", ")
    };
    let all: Vec<usize> = (0..headings.len()).collect();
    if let Some(wanted) = wanted {
        // A row with a stray delimiter is wider than the heading.
        let by_heading =
            sample[..=first].iter().rev().find_map(|row| row.cells.iter().position(|cell| is_heading(cell, wanted)));
        let by_number =
            wanted.parse::<usize>().ok().filter(|number| (1..=all.len()).contains(number)).map(|number| number - 1);
        return by_heading
            .filter(|_| by_number.is_none())
            .or(by_number)
            .ok_or_else(|| format!("no column `{wanted}`; give {flag} one of {}", describe(&all)));
    }
    let holds_urls = |&at: &usize| {
        let cells = sample.iter().filter_map(|row| row.cells.get(at)).filter(|cell| !cell.trim().is_empty());
        let urls = cells.clone().filter(|cell| is_seed(cell)).count();
        urls > 0 && 2 * urls + 1 >= cells.count()
    };
    match &all.iter().copied().filter(holds_urls).collect::<Vec<_>>()[..] {
        [column] => Ok(*column),
        [] if all.len() <= 1 => Ok(0),
        [] => Err(format!("no column holds mostly URLs or host names; choose one of {} with {flag}", describe(&all))),
        several => Err(format!("columns {} all hold URLs or host names; choose one with {flag}", describe(several))),
    }
}
