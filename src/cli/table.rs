//! Tables as spreadsheets save them: finding the delimiter, the heading, and the column that holds the URLs.

use std::collections::VecDeque;
use std::io::{self, BufRead, Chain, Cursor, ErrorKind, Read};
use std::path::Path;

use csv_core::ReadRecordResult;

use super::{Failure, input};
use crate::error::IoContext;
use crate::normalize::parse_line;

/// The column is chosen by looking at this many rows.
const SAMPLE_ROWS: usize = 1000;
/// The delimiter is chosen by looking at this many bytes.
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
    let start = &without_quoted_text(start);
    let whole_lines = &start[..memchr::memrchr2(b'\n', b'\r', start).unwrap_or(0)];
    [b',', b';'].into_iter().any(|delimiter| {
        let counts: Vec<_> = first_lines(whole_lines).map(|line| inner_delimiters_in(line, delimiter)).collect();
        counts.len() > 1 && counts.iter().all(|&count| count > 0 && count == counts[0])
    })
}

/// The first 20 lines that are neither blank nor comments.
fn first_lines(start: &[u8]) -> impl Iterator<Item = &[u8]> {
    let lines = start.split(|&byte| byte == b'\n' || byte == b'\r');
    lines.filter(|line| !line.trim_ascii().is_empty() && !line.starts_with(b"# ")).take(20)
}

/// `start` without the text of its quoted cells, whose delimiters and line breaks say nothing of the table's shape.
fn without_quoted_text(start: &[u8]) -> Vec<u8> {
    let mut plain = Vec::with_capacity(start.len());
    let mut is_in_quotes = false;
    // A quote opens only at the start of a cell, or as the second of a doubled one.
    let mut may_open = true;
    for &byte in start {
        if byte == b'"' && (is_in_quotes || may_open) {
            is_in_quotes = !is_in_quotes;
            may_open = true;
            plain.push(byte);
        } else if !is_in_quotes {
            may_open = b",;\t\r\n".contains(&byte);
            plain.push(byte);
        }
    }
    plain
}

fn delimiters_in(line: &[u8], delimiter: u8) -> usize {
    line.iter().filter(|&&byte| byte == delimiter).count()
}

/// As [`delimiters_in`], without the line's last byte: a list that was copied from code ends each line with a comma.
fn inner_delimiters_in(line: &[u8], delimiter: u8) -> usize {
    match line.trim_ascii_end().split_last() {
        Some((_, inner)) => delimiters_in(inner, delimiter),
        None => 0,
    }
}

/// The one of tab, semicolon and comma that the most rows of `start` have.
fn delimiter_of(start: &[u8]) -> u8 {
    let start = &without_quoted_text(start);
    let score = |delimiter| first_lines(start).filter(|line| delimiters_in(line, delimiter) > 0).count();
    let best = [b',', b';', b'\t'].into_iter().max_by_key(|&delimiter| score(delimiter));
    // Commas and semicolons also stand inside URLs, so one that few lines have is no delimiter.
    best.filter(|&best| score(best) * 2 > first_lines(start).count()).unwrap_or(b'\t')
}

pub(super) struct Row {
    pub line: u64,
    /// The row as it was typed, without its line ending.
    pub text: Vec<u8>,
    cells: Vec<String>,
}

impl Row {
    /// The text in `column`, which is empty if the row is too short.
    fn cell(&self, column: usize) -> &str {
        self.cells.get(column).map_or("", String::as_str)
    }

    /// Whether a quote that was not closed seems to have made later rows part of this one.
    fn has_open_quote(&self, url_column: usize) -> bool {
        let spans_lines_with_odd_quotes =
            self.text.contains(&b'\n') && self.text.iter().filter(|&&byte| byte == b'"').count() % 2 == 1;
        let holds_tabbed_rows = |cell: &String| cell.contains("\nhttp") && cell.contains('\t');
        self.cell(url_column).contains("\nhttp")
            || spans_lines_with_odd_quotes
            || self.cells.iter().any(holds_tabbed_rows)
    }

    pub fn is_blank(&self) -> bool {
        self.cells.iter().all(|cell| cell.trim().is_empty())
    }
}

struct RowReader<R> {
    source: R,
    parser: csv_core::Reader,
    /// The parser's output: the cells end to end, and where each ends.
    cells: Vec<u8>,
    ends: Vec<usize>,
    may_wait: bool,
}

impl<R: BufRead> RowReader<R> {
    /// The next row that is neither an empty line nor a comment.
    fn next(&mut self) -> io::Result<Option<Row>> {
        loop {
            match self.next_record()? {
                Some(row) if row.text.starts_with(b"# ") => {}
                row => return Ok(row),
            }
        }
    }

    fn next_record(&mut self) -> io::Result<Option<Row>> {
        let mut text = Vec::new();
        let mut line = self.parser.line();
        // How much of `self.cells` and of `self.ends` the parser has filled.
        let mut length = 0;
        let mut count = 0;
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
            self.may_wait = !input::has_whole_line(&input[read..]);
            self.source.consume(read);
            length += written;
            count += ended;
            if text.len() > MAX_ROW_BYTES {
                let problem = format!("line {line} is over 1 MiB, or {OPEN_QUOTE}");
                return Err(io::Error::new(ErrorKind::InvalidData, problem));
            }
            match result {
                ReadRecordResult::InputEmpty => {}
                ReadRecordResult::OutputFull => self.cells.resize(2 * self.cells.len(), 0),
                ReadRecordResult::OutputEndsFull => self.ends.resize(2 * self.ends.len(), 0),
                ReadRecordResult::Record => break,
                ReadRecordResult::End => return Ok(None),
            }
        }
        text.pop_if(|last| matches!(last, b'\n' | b'\r'));
        Ok(Some(Row { line, text, cells: self.parsed_cells(count) }))
    }

    /// The `count` cells of the record that the parser has just written.
    fn parsed_cells(&self, count: usize) -> Vec<String> {
        let mut cells = Vec::with_capacity(count);
        let mut start = 0;
        for &end in &self.ends[..count] {
            cells.push(String::from_utf8_lossy(&self.cells[start..end]).into_owned());
            start = end;
        }
        cells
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
    /// Whether the rows come from a pipe whose writer may wait for answers. Only rows that have come are then sampled.
    pub is_live: bool,
}

pub(super) struct Table<'a, R> {
    name: &'a Path,
    rows: RowReader<Chain<Cursor<Vec<u8>>, R>>,
    sample: VecDeque<Row>,
    column: usize,
    /// The heading, after any titles above it.
    pub head: Vec<Row>,
}

/// The first bytes of a table, by which its delimiter is chosen.
fn read_start(source: &mut impl BufRead, is_live: bool) -> io::Result<Vec<u8>> {
    let mut start = Vec::new();
    while start.len() < SAMPLE_BYTES && !(is_live && start.contains(&b'\n')) {
        let bytes = source.fill_buf()?;
        if bytes.is_empty() {
            break;
        }
        let length = bytes.len();
        start.extend_from_slice(bytes);
        source.consume(length);
    }
    Ok(start)
}

impl<'a, R: BufRead> Table<'a, R> {
    pub fn open(mut source: R, name: &'a Path, choice: Choice) -> Result<Self, Failure> {
        let start = read_start(&mut source, choice.is_live).or_cannot("read", name)?;
        let parser = csv_core::ReaderBuilder::new().delimiter(delimiter_of(&start)).build();
        let source = Cursor::new(start).chain(source);
        let mut rows = RowReader { source, parser, cells: vec![0; 1024], ends: vec![0; 16], may_wait: false };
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
        let cell = row.cell(self.column).to_owned();
        if row.has_open_quote(self.column) {
            return Err(Failure::Input(format!("{}, line {}: {OPEN_QUOTE}", self.name.display(), row.line)));
        }
        Ok(Some((row, cell)))
    }

    /// Whether [`Self::next`] may have to wait for its source.
    pub fn may_wait(&self) -> bool {
        self.sample.is_empty() && self.rows.may_wait
    }
}

fn is_seed(cell: &str) -> bool {
    matches!(parse_line(cell), Some(Ok(_)))
}

fn is_heading(cell: &str, wanted: &str) -> bool {
    cell.trim().to_lowercase() == wanted.trim().to_lowercase()
}

/// The index of the first row that has every column and is not a mere title, or else of the first with every column.
fn first_full_row(sample: &[Row]) -> Option<usize> {
    let filled = |row: &Row| row.cells.iter().filter(|cell| !cell.trim().is_empty()).count();
    let width = sample.iter().map(|row| row.cells.len()).max()?;
    let is_full = |row: &Row| row.cells.len() == width && filled(row) > usize::from(width > 1);
    sample.iter().position(is_full).or_else(|| sample.iter().position(|row| row.cells.len() == width))
}

/// How many rows come before the data.
fn head_rows(sample: &[Row], column: usize, choice: Choice) -> usize {
    if let Some(wanted) = choice.column
        && wanted.parse::<usize>().is_err()
        && let Some(heading) = sample.iter().position(|row| is_heading(row.cell(column), wanted))
    {
        return heading + 1;
    }
    if !choice.holds_urls {
        return 0;
    }
    let Some(first_full) = first_full_row(sample) else { return 0 };
    sample[..=first_full].iter().take_while(|row| !is_seed(row.cell(column))).count()
}

/// The index of the column that the user asked for, or else of the only one with URLs.
fn choose_column(sample: &[Row], choice: Choice) -> Result<usize, String> {
    let Some(first_full) = first_full_row(sample) else { return Ok(0) };
    let headings = &sample[first_full].cells;
    let describe = |columns: &[usize]| {
        let named = columns.iter().take(20).map(|&at| format!("{} (`{}`)", at + 1, input::shown(&headings[at])));
        named.collect::<Vec<_>>().join(", ")
    };
    let flag = choice.flag;
    let all: Vec<usize> = (0..headings.len()).collect();
    if let Some(wanted) = choice.column {
        return find_column(&sample[..=first_full], headings.len(), wanted)
            .ok_or_else(|| format!("no column `{wanted}`; give {flag} one of {}", describe(&all)));
    }
    let with_urls: Vec<usize> = all.iter().copied().filter(|&column| holds_mostly_urls(sample, column)).collect();
    match with_urls.as_slice() {
        [column] => Ok(*column),
        [] if all.len() <= 1 => Ok(0),
        [] if first_full + 1 == sample.len() => Err("it has a heading and no rows below that; export it again".into()),
        [] => Err(format!("no column holds mostly URLs or host names; choose one of {} with {flag}", describe(&all))),
        several => Err(format!("columns {} all hold URLs or host names; choose one with {flag}", describe(several))),
    }
}

/// The index of the column `wanted`: a number from 1 to `width`, or else a heading in one of `first_rows`.
fn find_column(first_rows: &[Row], width: usize, wanted: &str) -> Option<usize> {
    if let Ok(number) = wanted.parse::<usize>()
        && (1..=width).contains(&number)
    {
        return Some(number - 1);
    }
    // A row with a stray delimiter is wider than the heading, so the heading may be above the first full row.
    first_rows.iter().rev().find_map(|row| row.cells.iter().position(|cell| is_heading(cell, wanted)))
}

/// Whether at least half of the column's filled cells are URLs or host names, not counting one for a heading.
fn holds_mostly_urls(sample: &[Row], column: usize) -> bool {
    let filled = sample.iter().map(|row| row.cell(column)).filter(|cell| !cell.trim().is_empty());
    let urls = filled.clone().filter(|cell| is_seed(cell)).count();
    urls > 0 && 2 * urls + 1 >= filled.count()
}
