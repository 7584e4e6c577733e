//! Seed files: lists with a URL on each line, and tables with a column of them.

use std::io::{self, BufRead};
use std::path::Path;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use super::Failure;
use super::input::{self, Json, Lines, MAX_LINE_BYTES};
use super::table::{self, Choice, Table};
use crate::Seed;
use crate::error::IoContext;
use crate::inspect::figures::counted;
use crate::normalize::parse_line;

/// Further bad lines are only counted.
const MAX_REPORTS: u64 = 100;
const COLUMN_FLAG: &str = "--seeds-column";

/// A run starts once its piped seeds have paused for this long, or have been coming for [`MAX_GATHERING`].
/// Until then they all count as its first seeds, and so decide the scope together.
const GATHERING_PAUSE: Duration = Duration::from_millis(100);
const MAX_GATHERING: Duration = Duration::from_secs(1);
/// The most seeds that have been read from a pipe and are not in the crawl yet.
const PIPE_BUFFER: usize = 8192;

struct Collector<'a> {
    name: &'a Path,
    take: &'a mut dyn FnMut(Seed),
    has_seeds: bool,
    bad_lines: u64,
}

/// Seeds that another thread reads from standard input.
pub(super) struct PipedSeeds {
    pub seeds: Receiver<Seed>,
    pub reader: SeedReader,
}

pub(super) struct SeedReader(JoinHandle<Result<(), Failure>>);

/// Whether `path` is standard input, and that is not a file, whose end would come at once.
pub(super) fn is_pipe(path: &Path) -> bool {
    let is_file = |about: rustix::fs::Stat| rustix::fs::FileType::from_raw_mode(about.st_mode).is_file();
    path == Path::new("-") && !rustix::fs::fstat(io::stdin()).is_ok_and(is_file)
}

impl PipedSeeds {
    /// Adds the first seeds to `first_seeds`, and waits for one if that has none. `None` if they were all.
    pub fn start(column: Option<String>, first_seeds: &mut Vec<Seed>) -> Result<Option<Self>, Failure> {
        let (sender, seeds) = mpsc::sync_channel(PIPE_BUFFER);
        let read = move || read_each(Path::new("-"), column.as_deref(), &mut |seed| _ = sender.send(seed));
        let reader = SeedReader(thread::spawn(read));
        if first_seeds.is_empty() {
            first_seeds.extend(seeds.recv());
        }
        let started = Instant::now();
        while started.elapsed() < MAX_GATHERING {
            match seeds.recv_timeout(GATHERING_PAUSE) {
                Ok(seed) => first_seeds.push(seed),
                Err(RecvTimeoutError::Timeout) => break,
                Err(RecvTimeoutError::Disconnected) => {
                    reader.result()?;
                    return Ok(None);
                }
            }
        }
        Ok(Some(Self { seeds, reader }))
    }
}

impl SeedReader {
    fn result(self) -> Result<(), Failure> {
        self.0.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }

    /// The error that has ended the input, if one has.
    pub fn result_so_far(self) -> Result<(), Failure> {
        if self.0.is_finished() { self.result() } else { Ok(()) }
    }
}

/// The seeds in the file at `path`, of which there must be one. Bad lines are reported and skipped.
pub(super) fn read(path: &Path, column: Option<&str>) -> Result<Vec<Seed>, Failure> {
    let mut seeds = Vec::new();
    read_each(path, column, &mut |seed| seeds.push(seed))?;
    Ok(seeds)
}

fn read_each(path: &Path, column: Option<&str>, take: &mut dyn FnMut(Seed)) -> Result<(), Failure> {
    let name = input::name_of(path);
    let mut source = input::open(path).or_cannot("read", name)?;
    let mut collector = Collector { name, take, has_seeds: false, bad_lines: 0 };
    if column.is_some() || table::is_named_as_one(path) {
        collector.table(source, Choice { column, flag: COLUMN_FLAG, holds_urls: true, is_live: is_pipe(path) })?;
    } else if let Some(json) = Json::of(source.fill_buf().or_cannot("read", name)?) {
        let fix = match json {
            Json::Lines => "pipe in one URL a line, as `jq -r .url` prints them",
            Json::Document => input::JSON_FIX,
        };
        return Err(Failure::Input(format!("{}: it looks like JSON; give --seeds - and {fix}", name.display())));
    } else {
        collector.list(source).or_cannot("read", name)?;
    }
    if collector.bad_lines > MAX_REPORTS {
        tracing::warn!("{}: {} skipped in all", name.display(), counted(collector.bad_lines, "line"));
    }
    if !collector.has_seeds {
        let fix = "write one a line, such as https://example.com/; for a table, name the file .csv or .tsv, or give --seeds-column";
        return Err(Failure::Input(format!("{} has no URL to start from; {fix}", name.display())));
    }
    Ok(())
}

/// `start` is the first bytes of a file that is read as a list.
pub(super) fn warn_if_table(start: &[u8], name: &Path, flag: &str) {
    if table::looks_like_one(start) {
        tracing::warn!(
            "{} looks like a table, but each line is taken for one URL; to read a column, give {flag}",
            name.display()
        );
    }
}

impl Collector<'_> {
    fn add(&mut self, line: u64, text: &str) {
        match parse_line(text) {
            Some(Ok(seed)) => {
                self.has_seeds = true;
                (self.take)(seed);
            }
            Some(Err(problem)) => {
                self.bad_lines += 1;
                if self.bad_lines <= MAX_REPORTS {
                    let shown = input::shown(text);
                    tracing::warn!("{}, line {line}: skipped `{shown}`: {problem}", self.name.display());
                }
            }
            None => {}
        }
    }

    fn list(&mut self, mut source: impl BufRead) -> io::Result<()> {
        warn_if_table(source.fill_buf()?, self.name, COLUMN_FLAG);
        let mut lines = Lines::new(source, MAX_LINE_BYTES);
        while let Some((number, line)) = lines.next()? {
            self.add(number, &String::from_utf8_lossy(line));
        }
        Ok(())
    }

    fn table(&mut self, source: impl BufRead, choice: Choice) -> Result<(), Failure> {
        let mut table = Table::open(source, self.name, choice)?;
        while let Some((row, cell)) = table.next()? {
            self.add(row.line, &cell);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::io::Read;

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
