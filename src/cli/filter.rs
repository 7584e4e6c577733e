//! `crawler filter` and `crawler dedup`.

use std::fmt;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use clap::{Args, Subcommand};
use indicatif::{HumanBytes, HumanCount};
use serde::Serialize;
use serde_json::json;

use super::Failure;
use super::any_filter::{AnyFilter, RemoteArgs};
use super::key_reader::{Input, LayoutArgs};
use super::key_stream::KeyStream;
use super::plan::{self, PlanArgs};
use super::run_args::KeyArgs;
use super::terminal::{inform, print_json, say};
use super::values::{count, part, rate};
use crate::filter::{OpenMode, Part, Spec};
use crate::inspect::figures::{counted, expected_loss_in_words, percent, small};
use crate::stats::ratio;
use crate::{Error, Filter, FilterInfo, FilterKind, FilterSettings};

/// Keys are saved this often, but saving may take only a twentieth of the time.
const SAVE_EVERY: Duration = Duration::from_secs(10);

/// Size, make, fill and ask Bloom filters of URLs or ids
#[derive(Subcommand)]
#[command(
    after_help = "Examples:\n  crawler filter reserve blocked --capacity 10M --error-rate 1e-6\n  crawler filter add blocked < urls.txt\n  crawler filter exists blocked https://example.com/a"
)]
pub(super) enum FilterCommand {
    Plan(PlanArgs),
    /// Make an empty filter
    #[command(
        after_help = "Examples:\n  crawler filter reserve blocked --capacity 1e10 --error-rate 0.0001 --fixed\n  crawler filter reserve ids --capacity 5M --error-rate 1% --keys raw\n  crawler filter reserve seen --capacity 1e9 --redis redis://db.internal"
    )]
    Reserve {
        /// The file to make, or with --redis the filter's name
        file: PathBuf,
        #[command(flatten)]
        new: NewFilter,
        #[command(flatten)]
        remote: RemoteArgs,
        /// Print what `info --json` would
        #[arg(long)]
        json: bool,
    },
    /// Add keys to a filter; for --blocklist, a bare domain stands for all of its URLs
    #[command(
        after_help = "Examples:\n  crawler filter add blocked < urls.txt\n  crawler filter add blocked --file export.csv --column address\n  for part in 1 2 3; do crawler filter add huge --part $part/3 < urls.txt.gz; done"
    )]
    Add {
        #[command(flatten)]
        target: Target,
        /// Print the counts as JSON
        #[arg(long)]
        json: bool,
    },
    /// Print the keys that a filter may hold
    #[command(
        after_help = "Examples:\n  crawler filter exists blocked https://example.com/a\n  crawler filter exists blocked --invert < found.txt > allowed.txt"
    )]
    Exists {
        #[command(flatten)]
        target: Target,
        /// Print the keys that it certainly does not hold
        #[arg(long)]
        invert: bool,
    },
    /// Add the keys of other filters, which must have been made with the same settings
    #[command(after_help = "Examples:\n  crawler filter merge week monday tuesday")]
    Merge {
        /// The filter that gets the keys, which is made if it is missing: a file, or with --redis a name
        file: PathBuf,
        /// The filters whose keys it gets; they stay as they are
        #[arg(value_name = "OTHER", required = true)]
        others: Vec<PathBuf>,
        #[command(flatten)]
        remote: RemoteArgs,
        /// Print what `info --json` would
        #[arg(long)]
        json: bool,
    },
    /// Show what a filter holds, costs and risks
    #[command(after_help = "Examples:\n  crawler filter info blocked\n  crawler filter info blocked --check --json")]
    Info {
        /// The filter's file, or with --redis its name
        file: PathBuf,
        #[command(flatten)]
        remote: RemoteArgs,
        /// Read all of a fixed filter, and check it for damage
        #[arg(long)]
        check: bool,
        /// Print one JSON object
        #[arg(long)]
        json: bool,
    },
}

#[derive(Args)]
pub(super) struct Target {
    /// The filter's file, or with --redis its name
    file: PathBuf,
    #[command(flatten)]
    remote: RemoteArgs,
    /// The keys [default: the lines of standard input]
    #[arg(value_name = "KEY")]
    keys: Vec<String>,
    /// Read keys from this file, which may be gzipped; - is standard input
    #[arg(long = "file", short = 'f', value_name = "FILE")]
    lists: Vec<PathBuf>,
    #[command(flatten)]
    layout: LayoutArgs,
    /// Take only the keys in this part of the filter, which makes a fixed one larger than memory quick
    #[arg(long, value_name = "I/N", value_parser = part, default_value = "1/1", hide_default_value = true)]
    part: Part,
}

#[derive(Args)]
pub(super) struct NewFilter {
    /// The number of keys to size it for, such as 1e10, 10_000_000 or 10M [default: 1000000]
    #[arg(long, value_name = "N", value_parser = count::<u64>)]
    capacity: Option<u64>,
    /// The most that it may claim keys which it does not hold [default: 1e-7]
    #[arg(long, value_name = "RATE", value_parser = rate)]
    error_rate: Option<f64>,
    /// Make it smaller and faster, and unable to grow past its capacity
    #[arg(long)]
    fixed: bool,
    /// Normalize keys as URLs, or take them as they are [default: url]
    #[arg(long, value_parser = ["url", "raw"])]
    keys: Option<String>,
    #[command(flatten)]
    rules: KeyArgs,
    /// Read the key rules from this file [default: ./config.toml, if there is one]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
}

/// Print each URL the first time that its key is seen
#[derive(Args)]
#[command(
    after_help = "Examples:\n  crawler dedup monday.txt tuesday.txt.gz > distinct.txt\n  tail -f urls.log | crawler dedup --filter seen\n  crawler dedup events.jsonl --field page.url\n  crawler dedup --fixed --capacity 50M < huge.txt"
)]
pub(super) struct DedupArgs {
    /// Lists of URLs, one a line, or .csv, .tsv or .jsonl files
    #[arg(value_name = "FILE", default_value = "-")]
    files: Vec<PathBuf>,
    #[command(flatten)]
    layout: LayoutArgs,
    /// Answer each line at once with new, seen or invalid, in place of printing the new ones
    #[arg(long)]
    mark: bool,
    /// Remember the URLs between runs in this filter, which is made if it is missing: a file, or with --redis a name
    #[arg(long, value_name = "FILE")]
    filter: Option<PathBuf>,
    #[command(flatten)]
    remote: RemoteArgs,
    #[command(flatten)]
    new: NewFilter,
    /// Write the report on standard error as JSON
    #[arg(long)]
    json: bool,
}

impl NewFilter {
    fn settings(&self) -> FilterSettings {
        FilterSettings {
            capacity: self.capacity.unwrap_or(Spec::default().capacity),
            error_rate: self.error_rate.unwrap_or(Spec::default().error_rate),
            kind: if self.fixed { FilterKind::Fixed } else { FilterKind::Scalable },
            urls: if self.keys.as_deref() == Some("raw") { None } else { Some(self.rules.rules()) },
        }
    }

    /// Whether any flag that was given differs from the settings of the existing `filter`.
    fn differs_from(&self, filter: &AnyFilter) -> bool {
        let info = &filter.status_at_open.info;
        let rules = self.rules.rules();
        self.capacity.is_some_and(|capacity| capacity != info.capacity)
            || self.error_rate.is_some_and(|rate| rate != info.error_rate)
            || (self.fixed && info.kind != FilterKind::Fixed)
            || self.keys.as_ref().is_some_and(|keys| keys != info.keys)
            || (rules != Default::default() && filter.rules().is_some_and(|stored| !rules.conflicts(stored).is_empty()))
    }
}

impl Target {
    fn open(self, to_write: bool) -> Result<(AnyFilter, KeyStream), Failure> {
        let mut filter = self.remote.open(&self.file, OpenMode::Existing, to_write)?;
        filter.narrow(self.part);
        let reads_standard_input = self.keys == ["-"] || (self.keys.is_empty() && self.lists.is_empty());
        let arguments = if reads_standard_input { Vec::new() } else { self.keys };
        for key in arguments.iter().filter(|key| Path::new(key).is_file()) {
            tracing::warn!("`{key}` is taken as a key, though it names a file; to read the file, write --file {key}");
        }
        let mut files = self.lists;
        if reads_standard_input {
            files.push("-".into());
        }
        // Only a file can be a blocklist.
        let marks_domains = to_write && !self.remote.is_given();
        let input = Input { arguments, files, layout: self.layout, keeps_blanks: false, marks_domains };
        let stream = KeyStream::start(input, &filter, self.part, !to_write)?;
        Ok((filter, stream))
    }
}

pub(super) fn run(command: FilterCommand) -> Result<ExitCode, Failure> {
    super::allow_huge_pages();
    match command {
        FilterCommand::Plan(args) => plan::run(&args)?,
        FilterCommand::Reserve { file, new, remote, json } => {
            let filter = remote.open(&file, OpenMode::New(&new.settings()), true)?;
            show(&filter.status_at_open.info, json)?;
        }
        FilterCommand::Info { file, remote, check, json } => {
            let filter = remote.open(&file, OpenMode::Existing, false)?;
            if check {
                filter.check()?;
            }
            show(&filter.status_at_open.info, json)?;
        }
        FilterCommand::Merge { file, others, remote, json } => show(&remote.merge(&file, &others)?, json)?,
        FilterCommand::Add { target, json } => return add(target, json),
        FilterCommand::Exists { target, invert } => return exists(target, invert),
    }
    Ok(ExitCode::SUCCESS)
}

/// `figure` as text. One that the RedisBloom module does not report is NaN.
fn if_known(figure: f64) -> String {
    if figure.is_nan() { "unknown".into() } else { small(figure) }
}

fn show(info: &FilterInfo, json: bool) -> io::Result<()> {
    if json {
        return print_json(info);
    }
    let mut out = io::stdout();
    writeln!(out, "Kind       {}, of {} keys", info.kind.name(), info.keys)?;
    writeln!(out, "Keys       {}; sized for {}", HumanCount(info.count), HumanCount(info.capacity))?;
    writeln!(out, "Size       {}", HumanBytes(info.bytes))?;
    writeln!(out, "Error rate {} now, and at most {}", if_known(info.false_positive_rate), if_known(info.error_rate))
}

/// What a command prints for the lines that it adds.
#[derive(Clone, Copy, PartialEq)]
enum LineOutput {
    Nothing,
    NewLines,
    Marks,
}

/// What adding a stream of keys did. Its fields are the output of `--json`.
#[derive(Serialize)]
struct FillReport {
    checked: u64,
    new: u64,
    duplicate: u64,
    invalid: u64,
    hit_rate: f64,
    expected_wrongly_skipped: f64,
}

impl fmt::Display for FillReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{}: {} new, {} duplicate; hit rate {}; {}",
            counted(self.checked, "key"),
            HumanCount(self.new),
            HumanCount(self.duplicate),
            percent(self.hit_rate),
            expected_loss_in_words(self.expected_wrongly_skipped)
        )
    }
}

/// Inserts the stream's keys, and prints the answer for each before the stored filter can have it.
fn fill(filter: &mut AnyFilter, stream: &mut KeyStream, output: LineOutput) -> Result<FillReport, Failure> {
    let mut next_save = Instant::now() + SAVE_EVERY;
    let mut checked = 0;
    let mut new = 0;
    // Bad input and a full filter end the loop, and what was added is saved. Any other failure returns without
    // saving, since the last keys may not have been printed.
    let result = loop {
        let batch = match stream.next() {
            Ok(Some(batch)) => batch,
            Ok(None) => break Ok(()),
            Err(failure) => break Err(failure),
        };
        let announce = |answers: &[bool]| {
            checked += answers.len() as u64;
            new += answers.iter().filter(|&&is_new| is_new).count() as u64;
            let text = match output {
                LineOutput::Nothing => return Ok(()),
                LineOutput::NewLines => batch.select(answers, true),
                LineOutput::Marks => batch.marks(answers),
            };
            Ok(io::stdout().write_all(&text)?)
        };
        match filter.insert(&batch, output != LineOutput::Nothing, announce) {
            Ok(()) => {}
            Err(full @ Failure::Library(Error::FilterFull { .. } | Error::OutOfMemory { .. })) => break Err(full),
            Err(failure) => return Err(failure),
        }
        let now = Instant::now();
        if now >= next_save {
            filter.save()?;
            next_save = Instant::now() + SAVE_EVERY.max(20 * now.elapsed());
        }
    };
    filter.save()?;
    let finished = stream.finish();
    result?;
    finished?;
    let duplicate = checked - new;
    Ok(FillReport {
        checked,
        new,
        duplicate,
        invalid: stream.bad_lines,
        hit_rate: ratio(duplicate, checked),
        expected_wrongly_skipped: filter.expected_loss(new)?,
    })
}

fn exists(target: Target, invert: bool) -> Result<ExitCode, Failure> {
    let (mut filter, mut stream) = target.open(false)?;
    while let Some(batch) = stream.next()? {
        let answers = filter.contains(&batch)?;
        io::stdout().write_all(&batch.select(&answers, !invert))?;
    }
    stream.finish()?;
    Ok(stream.exit_code.into())
}

fn add(target: Target, json: bool) -> Result<ExitCode, Failure> {
    let (mut filter, mut stream) = target.open(true)?;
    let report = fill(&mut filter, &mut stream, LineOutput::Nothing)?;
    if json {
        print_json(&report)?;
    } else {
        inform(report);
    }
    Ok(stream.exit_code.into())
}

pub(super) fn dedup(args: DedupArgs) -> Result<ExitCode, Failure> {
    super::allow_huge_pages();
    let mut filter = match &args.filter {
        None if args.remote.is_given() => {
            return Err(Error::setting("redis", "name the filter too, with --filter").into());
        }
        None => Filter::new(&args.new.settings())?.into(),
        Some(path) => args.remote.open(path, OpenMode::ExistingOrNew(&args.new.settings()), true)?,
    };
    if args.new.differs_from(&filter) {
        tracing::warn!("the filter exists, and keeps the size, kind and key rules that it was made with");
    }
    let input = Input {
        arguments: Vec::new(),
        files: args.files,
        layout: args.layout,
        keeps_blanks: args.mark,
        marks_domains: false,
    };
    let mut stream = KeyStream::start(input, &filter, Part::WHOLE, true)?;
    let output = if args.mark { LineOutput::Marks } else { LineOutput::NewLines };
    let report = fill(&mut filter, &mut stream, output)?;
    if args.json {
        say(json!(report));
    } else {
        inform(report);
    }
    Ok(stream.exit_code.into())
}
