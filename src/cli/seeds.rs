//! Seed files: lists with a URL on each line, and tables with a column of them.

use std::io::{self, BufRead, Read};
use std::path::Path;

use super::Failure;
use super::input::{self, Lines};
use crate::Seed;
use crate::error::IoContext;
use crate::inspect::figures::counted;
use crate::normalize::without_login;

/// Further bad lines are only counted.
const MAX_REPORTS: u64 = 100;
/// A table's column is chosen by this many rows.
const SAMPLE_ROWS: usize = 1000;
/// Its delimiter is chosen by this many bytes.
const SAMPLE_BYTES: u64 = 16 << 10;
const SHOWN_LETTERS: usize = 200;

struct Collector<'a> {
    name: &'a Path,
    seeds: Vec<Seed>,
    bad_lines: u64,
}

/// The seeds in the file at `path`, of which there must be one. Bad lines are reported and skipped.
pub(super) fn read(path: &Path, column: Option<&str>) -> Result<Vec<Seed>, Failure> {
    let name = input::name_of(path);
    let source = input::open(path).or_cannot("read", name)?;
    let mut collector = Collector { name, seeds: Vec::new(), bad_lines: 0 };
    let lower = path.to_string_lossy().to_lowercase();
    if column.is_some() || [".csv", ".tsv"].iter().any(|ending| lower.trim_end_matches(".gz").ends_with(ending)) {
        collector.table(source, column)?;
    } else {
        collector.list(source).or_cannot("read", name)?;
    }
    if collector.bad_lines > MAX_REPORTS {
        tracing::warn!("{}: {} skipped in all", name.display(), counted(collector.bad_lines, "line"));
    }
    if collector.seeds.is_empty() {
        let fix = "write one a line, such as https://example.com/; for a table, name the file .csv or .tsv, or give --seeds-column";
        return Err(Failure::Input(format!("{} has no URL to start from; {fix}", name.display())));
    }
    Ok(collector.seeds)
}

/// `None` for a blank line or a comment.
pub(super) fn parse(text: &str) -> Option<Result<Seed, String>> {
    let is_blank = |letter: char| letter.is_whitespace() || matches!(letter, '\u{feff}' | '\u{200b}');
    let comment = text.match_indices('#').map(|(at, _)| at).find(|&at| at == 0 || text[..at].ends_with(is_blank));
    let mut text = text[..comment.unwrap_or(text.len())].trim_matches(is_blank);
    let quoted = [('"', '"'), ('\'', '\''), ('“', '”'), ('‘', '’'), ('<', '>')].into_iter();
    if let Some(inner) =
        { quoted }.find_map(|(open, close)| text.trim_end_matches([',', ';']).strip_prefix(open)?.strip_suffix(close))
    {
        text = inner.trim();
    }
    let has_second_url =
        || text.match_indices("http").any(|(at, _)| text[..at].ends_with(' ') && text[at..].contains("://"));
    Some(match text {
        "" => return None,
        _ if text.contains(['\u{fffd}', '\0']) => Err("this is not UTF-8 text; save the file as UTF-8".into()),
        _ if text.contains('\t') || has_second_url() => {
            Err("it holds more than a URL; write one a line, or give --seeds-column".into())
        }
        _ => text.parse().map_err(|error| format!("{error}")),
    })
}

/// As much of a line as a message quotes.
pub(super) fn shown(line: &str) -> String {
    without_login(line.trim()).chars().take(SHOWN_LETTERS).collect()
}

fn is_seed(cell: &str) -> bool {
    matches!(parse(cell), Some(Ok(_)))
}

struct Row {
    line: u64,
    cells: Vec<String>,
}

impl Collector<'_> {
    fn add(&mut self, line: u64, text: &str) {
        match parse(text) {
            Some(Ok(seed)) => self.seeds.push(seed),
            Some(Err(problem)) => {
                self.bad_lines += 1;
                if self.bad_lines <= MAX_REPORTS {
                    let shown = shown(text);
                    tracing::warn!("{}, line {line}: skipped `{shown}`: {problem}", self.name.display());
                }
            }
            None => {}
        }
    }

    fn list(&mut self, source: impl BufRead) -> io::Result<()> {
        let mut lines = Lines::new(source);
        while let Some((number, line)) = lines.next()? {
            self.add(number, &String::from_utf8_lossy(line));
        }
        Ok(())
    }

    fn table(&mut self, mut source: impl BufRead, wanted: Option<&str>) -> Result<(), Failure> {
        let name = self.name;
        let mut start = Vec::new();
        source.by_ref().take(SAMPLE_BYTES).read_to_end(&mut start).or_cannot("read", name)?;
        let (delimiter, source) = (delimiter_of(&start), start.chain(source));
        let reader =
            csv::ReaderBuilder::new().delimiter(delimiter).has_headers(false).flexible(true).from_reader(source);
        let rows = reader.into_byte_records().map(|record| {
            let record = record.or_cannot("read", name)?;
            let cells = record.iter().map(|cell| String::from_utf8_lossy(cell).into_owned()).collect();
            Ok::<_, Failure>(Row { line: record.position().map_or(0, csv::Position::line), cells })
        });
        let mut rows = rows.filter(|row| !row.as_ref().is_ok_and(|row| row.cells[0].starts_with("# ")));
        let sample: Vec<Row> = rows.by_ref().take(SAMPLE_ROWS).collect::<Result<_, _>>()?;
        let column = choose_column(&sample, wanted)
            .map_err(|problem| Failure::Input(format!("{}: {problem}", name.display())))?;
        let has_heading = sample.first().is_some_and(|row| {
            !row.cells.get(column).is_some_and(|cell| is_seed(cell) && Some(cell.as_str()) != wanted)
        });
        for row in sample.into_iter().skip(has_heading.into()).map(Ok).chain(rows) {
            let Row { line, cells } = row?;
            match cells.get(column) {
                Some(cell) if cells.iter().any(|cell| cell.contains("\nhttp")) && cell.contains('\n') => {
                    return Err(Failure::Input(format!(
                        "{}, line {line}: a quote is not closed; close or remove it",
                        name.display()
                    )));
                }
                cell => self.add(line, cell.map_or("", String::as_str)),
            }
        }
        Ok(())
    }
}

/// The one of tab, semicolon and comma that the most lines of `start` have outside quotes, the first line among them.
fn delimiter_of(start: &[u8]) -> u8 {
    let lines = || {
        start
            .split(|&byte| byte == b'\n')
            .filter(|line| !line.trim_ascii().is_empty() && !line.starts_with(b"# "))
            .take(20)
    };
    let has =
        |line: &[u8], delimiter| line.split(|&byte| byte == b'"').step_by(2).any(|part| part.contains(&delimiter));
    let score = |delimiter| lines().filter(|line| has(line, delimiter)).count();
    // Commas and semicolons also stand inside URLs, so one that few lines have is no delimiter.
    [b',', b';', b'\t']
        .into_iter()
        .max_by_key(|&delimiter| score(delimiter))
        .filter(|&best| score(best) * 2 > lines().count())
        .unwrap_or(b'\t')
}

fn choose_column(sample: &[Row], wanted: Option<&str>) -> Result<usize, String> {
    let width = sample.iter().map(|row| row.cells.len()).max().unwrap_or(0);
    let headings = sample.iter().find(|row| row.cells.len() == width).map_or(&[][..], |row| &row.cells);
    let describe = |columns: &[usize]| {
        columns
            .iter()
            .take(20)
            .map(|&at| format!("{} (`{}`)", at + 1, shown(&headings[at])))
            .collect::<Vec<_>>()
            .join(", ")
    };
    let all: Vec<usize> = (0..width).collect();
    if let Some(wanted) = wanted {
        let by_heading =
            headings.iter().position(|heading| heading.trim().to_lowercase() == wanted.trim().to_lowercase());
        let by_number = || wanted.parse::<usize>().ok()?.checked_sub(1).filter(|&at| at < width);
        return by_heading
            .or_else(by_number)
            .ok_or_else(|| format!("no column `{wanted}`; give --seeds-column one of {}", describe(&all)));
    }
    let holds_seeds = |&at: &usize| {
        let cells = sample.iter().filter_map(|row| row.cells.get(at)).filter(|cell| !cell.trim().is_empty());
        let seeds = cells.clone().filter(|cell| is_seed(cell)).count();
        seeds > 0 && 2 * seeds + 1 >= cells.count()
    };
    match &all.iter().copied().filter(holds_seeds).collect::<Vec<_>>()[..] {
        [column] => Ok(*column),
        [] if width <= 1 => Ok(0),
        [] => Err(format!(
            "no column holds mostly URLs or host names; choose one of {} with --seeds-column",
            describe(&all)
        )),
        several => {
            Err(format!("columns {} all hold URLs or host names; choose one with --seeds-column", describe(several)))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BOTH: &str = "https://a.test/x,y https://b.test/";

    fn seeds(name: &str, bytes: impl AsRef<[u8]>, column: Option<&str>) -> Result<String, String> {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join(name), bytes).unwrap();
        let seeds = read(&folder.path().join(name), column).map_err(|failure| failure.to_string())?;
        Ok(seeds.iter().map(Seed::as_str).collect::<Vec<_>>().join(" "))
    }

    #[test]
    fn lists_as_people_save_them() {
        let clean = "https://a.test/x,y\nb.test\n";
        let utf16: Vec<u8> = format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        let mut gzip = Vec::new();
        flate2::read::GzEncoder::new(&utf16[..], flate2::Compression::fast()).read_to_end(&mut gzip).unwrap();
        for bytes in [
            &utf16[..],
            &gzip,
            "\u{feff}My sites\r\n\r\n# note\r\n \"https://a.test/x,y\",\r\n“b.test” # the other\u{a0}".as_bytes(),
            b"# caf\xe9\rhttps://a.test/x,y#top\rhttp://caf\xe9.test/\rhttp://c.test/ http://d.test/\rb.test",
        ] {
            assert_eq!(seeds("seeds.txt", bytes, None).as_deref(), Ok(BOTH), "{}", bytes.escape_ascii());
        }
        assert!(seeds("seeds.txt", "# none\nnot a url\n", None).unwrap_err().contains("no URL to start from"));
    }

    #[test]
    fn tables_give_their_one_column_of_urls() {
        for (name, text) in [
            ("top.csv", "1,\"https://a.test/x,y\"\n2,b.test\n"),
            ("Export.CSV", "Name;Score;Site\r\n\"A; Ltd\";1,5;https://a.test/x,y\r\nB;2.5;b.test\r\n;;\r\n"),
            ("sites.tsv", "Report\nmail\turl\na@a.test\thttps://a.test/x,y\nb@b.test\tb.test"),
            ("one.csv", "url\nhttps://a.test/x,y\nb.test"),
        ] {
            assert_eq!(seeds(name, text, None).as_deref(), Ok(BOTH), "{name}");
        }
    }

    #[test]
    fn two_columns_of_urls_need_a_choice() {
        let text = "from,To\nc.test,\"https://a.test/x,y\"\nd.test,b.test\n";
        assert!(seeds("links.csv", text, None).unwrap_err().contains("1 (`from`), 2 (`To`) all hold URLs"));
        assert_eq!(
            [seeds("links.csv", text, Some("to")), seeds("links", text, Some("2"))],
            [Ok(BOTH.into()), Ok(BOTH.into())]
        );
        assert!(seeds("links.csv", text, Some("3")).unwrap_err().contains("no column `3`"));
    }
}
