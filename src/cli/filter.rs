//! `crawler filter` and `crawler dedup`.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use clap::{Args, Subcommand};
use indicatif::{HumanBytes, HumanCount};
use serde_json::{Value, json};

use super::Failure;
use super::any_filter::{AnyFilter, RemoteArgs};
use super::key_reader::{Input, LayoutArgs};
use super::key_stream::KeyStream;
use super::plan::{self, PlanArgs};
use super::run_args::KeyArgs;
use super::terminal::{print_json, say};
use super::values::{count, part, rate};
use crate::filter::remote::Opening;
use crate::filter::{Part, Spec};
use crate::inspect::figures::{counted, percent, small};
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
    /// Add keys to a filter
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
            urls: (self.keys.as_deref() != Some("raw")).then(|| self.rules.rules()),
        }
    }

    /// Whether something was asked for that `filter`, which exists, is not.
    fn differs_from(&self, filter: &AnyFilter) -> bool {
        let (info, rules) = (&filter.first_facts.info, self.rules.rules());
        self.capacity.is_some_and(|capacity| capacity != info.capacity)
            || self.error_rate.is_some_and(|rate| rate != info.error_rate)
            || (self.fixed && info.kind != FilterKind::Fixed)
            || self.keys.as_ref().is_some_and(|keys| keys != info.keys)
            || (rules != Default::default() && filter.rules().is_some_and(|stored| !rules.conflicts(stored).is_empty()))
    }
}

impl Target {
    fn open(self, to_write: bool) -> Result<(AnyFilter, KeyStream), Failure> {
        let mut filter = self.remote.open(&self.file, Opening::Existing, to_write)?;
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
        let input = Input { arguments, files, layout: self.layout, keeps_blanks: false };
        KeyStream::start(input, filter.rules().cloned(), self.part, !to_write).map(|stream| (filter, stream))
    }
}

pub(super) fn run(command: FilterCommand) -> Result<ExitCode, Failure> {
    super::allow_huge_pages();
    match command {
        FilterCommand::Plan(args) => plan::run(&args)?,
        FilterCommand::Reserve { file, new, remote, json } => {
            show(&remote.open(&file, Opening::New(&new.settings()), true)?.first_facts.info, json)?
        }
        FilterCommand::Info { file, remote, check, json } => {
            let filter = remote.open(&file, Opening::Existing, false)?;
            check.then(|| filter.check()).transpose()?;
            show(&filter.first_facts.info, json)?;
        }
        FilterCommand::Merge { file, others, remote, json } => show(&remote.merge(&file, &others)?, json)?,
        FilterCommand::Add { target, json } => return add(target, json),
        FilterCommand::Exists { target, invert } => {
            let (mut filter, mut stream) = target.open(false)?;
            while let Some(batch) = stream.next()? {
                io::stdout().write_all(&batch.select(&filter.contains(&batch)?, !invert))?;
            }
            stream.finish()?;
            return Ok(stream.exit_code.into());
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// The RedisBloom module does not tell every figure.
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

#[derive(Clone, Copy, PartialEq)]
enum Print {
    Nothing,
    NewLines,
    Marks,
}

/// Inserts the stream's keys, and prints the answer for each before the stored filter can have it.
/// Returns a report, in words and as JSON.
fn fill(filter: &mut AnyFilter, stream: &mut KeyStream, print: Print) -> Result<(String, Value), Failure> {
    let (mut next_save, mut checked, mut new) = (Instant::now() + SAVE_EVERY, 0, 0);
    let result = loop {
        let batch = match stream.next() {
            Ok(Some(batch)) => batch,
            end => break end.map(drop),
        };
        let announce = |answers: &[bool]| {
            checked += answers.len() as u64;
            new += answers.iter().filter(|&&is_new| is_new).count() as u64;
            let text = match print {
                Print::Nothing => return Ok(()),
                Print::NewLines => batch.select(answers, true),
                Print::Marks => batch.marks(answers),
            };
            Ok(io::stdout().write_all(&text)?)
        };
        match filter.insert(&batch, print != Print::Nothing, announce) {
            Err(Failure::Library(full @ (Error::FilterFull { .. } | Error::OutOfMemory { .. }))) => {
                break Err(full.into());
            }
            inserted => inserted?,
        }
        let now = Instant::now();
        if now >= next_save {
            filter.save()?;
            next_save = Instant::now() + SAVE_EVERY.max(20 * now.elapsed());
        }
    };
    filter.save()?;
    result.and(stream.finish())?;
    let (duplicate, hit_rate, loss) = (checked - new, ratio(checked - new, checked), filter.expected_loss(new)?);
    let [shown_new, shown_duplicate] = [new, duplicate].map(HumanCount);
    let line = format!(
        "{}: {shown_new} new, {shown_duplicate} duplicate; hit rate {}; expected loss {}",
        counted(checked, "key"),
        percent(hit_rate),
        if_known(loss)
    );
    let figures = json!({"checked": checked, "new": new, "duplicate": duplicate, "invalid": stream.bad_lines, "hit_rate": hit_rate, "expected_wrongly_skipped": loss});
    Ok((line, figures))
}

fn add(target: Target, json: bool) -> Result<ExitCode, Failure> {
    let (mut filter, mut stream) = target.open(true)?;
    let report = fill(&mut filter, &mut stream, Print::Nothing)?;
    match report {
        (_, figures) if json => print_json(&figures)?,
        (line, _) => say(line),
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
        Some(path) => args.remote.open(path, Opening::Either(&args.new.settings()), true)?,
    };
    if args.new.differs_from(&filter) {
        tracing::warn!("the filter exists, and keeps the size, kind and key rules that it was made with");
    }
    let input = Input { arguments: Vec::new(), files: args.files, layout: args.layout, keeps_blanks: args.mark };
    let mut stream = KeyStream::start(input, filter.rules().cloned(), Part::WHOLE, true)?;
    match fill(&mut filter, &mut stream, if args.mark { Print::Marks } else { Print::NewLines })? {
        (_, figures) if args.json => say(figures),
        (line, _) => say(line),
    }
    Ok(stream.exit_code.into())
}
