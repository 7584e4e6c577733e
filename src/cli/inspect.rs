//! `crawler explain`, `crawler export` and `crawler report`.

use std::convert::Infallible;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::SystemTime;

use clap::{Args, ValueEnum};
use indicatif::HumanCount;
use serde_json::Value;

use super::Failure;
use super::run_args::SourceArgs;
use super::terminal::{inform, print_json};
use super::values::moment;
use crate::Page;
use crate::error::IoContext;
use crate::frontier::Time;
use crate::frontier::view::VisitError;
use crate::inspect::explain;
use crate::inspect::explanation::{Explanation, Fate};
use crate::inspect::export::{self, Choices, List};
use crate::inspect::figures::{counted, inert};
use crate::inspect::files::{Exported, FileExport};
use crate::inspect::{self, Format, Overview, Table};
use crate::policy::Band;
use crate::stats::RenderReason;

/// Tell why a URL was or was not fetched
#[derive(Args)]
#[command(
    after_help = "Examples:\n  crawler explain 'https://example.com/a?utm_source=feed'\n  crawler explain example.com/b --json | jq .fate"
)]
pub(super) struct ExplainArgs {
    /// The URL, in any spelling
    url: String,
    #[command(flatten)]
    source: SourceArgs,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

/// Print a list of a crawl's URLs, records or links
#[derive(Args)]
#[command(
    after_help = "Examples:\n  crawler export pages --format csv > pages.csv\n  crawler export seen | crawler dedup > urls.txt\n  crawler export seeds --format csv > seeds.csv\n  crawler export changes --since 7d\n  crawler export broken --host example.com"
)]
pub(super) struct ExportArgs {
    /// What to list
    list: List,
    /// How to write it
    #[arg(long, default_value = "text")]
    format: Format,
    /// For changes: list all since this time, such as 2026-03-01T08:00:00Z, or since this long ago, such as 12h
    #[arg(long, value_name = "TIME", value_parser = moment)]
    since: Option<SystemTime>,
    /// For changes: show how each page's text and fields differ from before
    #[arg(long)]
    diff: bool,
    /// For pages, failed and items: only these columns, such as url,title
    #[arg(long, value_name = "NAMES", value_delimiter = ',', value_parser = |name: &str| Ok::<_, Infallible>(name.trim().to_owned()))]
    fields: Vec<String>,
    /// For files: the folder to write them to
    #[arg(long, value_name = "DIR")]
    to: Option<PathBuf>,
    /// For files: write each page's text, and not its archived body
    #[arg(long)]
    markdown: bool,
    /// For files: only URLs that match this regular expression
    #[arg(long, value_name = "REGEX")]
    include: Vec<String>,
    /// For broken: only the URLs of this host, as `crawler stats --by-host` names it
    #[arg(long, value_name = "HOST")]
    host: Option<String>,
    /// Exit with 1 if the list is not empty
    #[arg(long)]
    fail: bool,
    #[command(flatten)]
    source: SourceArgs,
}

/// Write a crawl's figures and charts as one HTML page
#[derive(Args)]
#[command(after_help = "Examples:\n  crawler report\n  crawler report --state news -o news.html")]
pub(super) struct ReportArgs {
    /// The file to write; - is standard output
    #[arg(short, long, value_name = "FILE", default_value = "report.html")]
    output: PathBuf,
    #[command(flatten)]
    source: SourceArgs,
}

pub(super) fn report(args: ReportArgs) -> Result<ExitCode, Failure> {
    let page = inspect::render(&Overview::read(&args.source.location()?)?);
    if args.output.as_os_str() == "-" {
        io::stdout().write_all(page.as_bytes())?;
    } else {
        std::fs::write(&args.output, page).or_cannot("write", &args.output)?;
        inform(format_args!("Wrote {}", args.output.display()));
    }
    Ok(ExitCode::SUCCESS)
}

impl ExportArgs {
    fn check_flags_fit_list(&self) -> Result<(), Failure> {
        let flags: [(_, _, &[_]); _] = [
            ("--since", self.since.is_some(), &[List::Changes]),
            ("--diff", self.diff, &[List::Changes]),
            ("--fields", !self.fields.is_empty(), &[List::Pages, List::Failed, List::Items]),
            ("--host", self.host.is_some(), &[List::Broken]),
            ("--to", self.to.is_some(), &[List::Files]),
            ("--markdown", self.markdown, &[List::Files]),
            ("--include", !self.include.is_empty(), &[List::Files]),
        ];
        let Some((flag, _, lists)) =
            flags.into_iter().find(|(_, is_given, lists)| *is_given && !lists.contains(&self.list))
        else {
            return Ok(());
        };
        let names: Vec<_> = lists
            .iter()
            .filter_map(ValueEnum::to_possible_value)
            .map(|list| format!("`crawler export {}`", list.get_name()))
            .collect();
        Err(Failure::Usage(format!("{flag} is only for {}", names.join(" and "))))
    }
}

fn export_files(args: &ExportArgs, folder: &Path) -> Result<ExitCode, Failure> {
    let location = args.source.location()?;
    let export = FileExport { folder, is_markdown: args.markdown, include: &args.include };
    let Exported { written, unchanged, not_kept, cut, unreadable } = export.run(&location)?;
    inform(format_args!(
        "Wrote {} to {}, and left {} unchanged.",
        counted(written, "file"),
        folder.display(),
        HumanCount(unchanged)
    ));
    let resume = export::resume_command(&location);
    if not_kept > 0 {
        let flag = export.needed_flag();
        tracing::warn!(
            "left out {} from runs without {flag}; to get those, run `{resume} {flag}`",
            counted(not_kept, "page")
        );
    }
    if cut > 0 {
        tracing::warn!(
            "left out {} that did not come whole; run `{resume}` with a higher --max-body",
            counted(cut, "file")
        );
    }
    if unreadable > 0 {
        return Err(Failure::Input(format!(
            "left out {} whose WARC files are missing or damaged; put those back",
            counted(unreadable, "page")
        )));
    }
    Ok(ExitCode::SUCCESS)
}

pub(super) fn export(args: ExportArgs) -> Result<ExitCode, Failure> {
    args.check_flags_fit_list()?;
    if let Some(folder) = &args.to {
        return export_files(&args, folder);
    }
    let mut table = Table::new(io::stdout().lock(), args.format);
    let choices = Choices {
        since: args.since.map(Time::from_system),
        shows_differences: args.diff,
        fields: &args.fields,
        host: args.host.as_deref(),
    };
    let exported = export::export(&args.source.location()?, args.list, choices, &mut table);
    let has_failed = args.fail && table.rows > 0;
    let written = match exported {
        Err(VisitError::Read(error)) => {
            table.finish()?;
            return Err(error.into());
        }
        Err(VisitError::Write(error)) => Err(error),
        Ok(()) => table.finish(),
    };
    // A reader that stops early must not turn a failed check into a passed one.
    if has_failed {
        return Ok(ExitCode::FAILURE);
    }
    written?;
    Ok(ExitCode::SUCCESS)
}

pub(super) fn explain(args: &ExplainArgs) -> Result<ExitCode, Failure> {
    let url = explain::parse(&args.url).map_err(|problem| Failure::Usage(format!("invalid URL: {problem}")))?;
    let mut view = args.source.location()?.view()?;
    let it = explain::explain(&mut *view, &args.url, &url)?;
    if args.json {
        print_json(&it)?;
        return Ok(ExitCode::SUCCESS);
    }
    let rules = if it.rules.is_empty() { "none changed it".into() } else { it.rules.join(", ").replace('_', " ") };
    let mut rows = vec![
        ("Key", it.key.clone()),
        ("Rules", rules),
        ("Fate", in_words(&it, it.fate, view.last_run()?.intake.max_depth)),
    ];
    if let Some(fate) = it.original_fate {
        rows.push(("", format!("which is {}", in_words(&it, fate, None))));
    }
    if let Some(page) = &it.repeats {
        match &it.learned_rule {
            Some(rule) => rows.extend([("Repeats", format!("{page}, most likely")), ("Learned", rule.clone())]),
            None => rows.push(("Repeats", page.clone())),
        }
    }
    rows.extend(it.record.iter().flat_map(rendering_rows));
    rows.extend(visit_rows(&it));
    rows.extend(it.items.iter().flatten().flat_map(item_rows));
    if let Some(depth) = it.depth {
        rows.push(("Depth", if it.referrers.is_empty() { format!("{depth}, a seed") } else { depth.to_string() }));
    }
    for (place, url) in it.referrers.iter().enumerate() {
        rows.push((if place == 0 { "Found on" } else { "" }, url.clone()));
    }
    for (name, text) in rows {
        writeln!(io::stdout(), "{name:<9} {}", inert(&text))?;
    }
    Ok(ExitCode::SUCCESS)
}

/// Where a catalog has a URL, and with what.
fn item_rows(item: &Value) -> Vec<(&'static str, String)> {
    let text = |field: &str| item[field].as_str().unwrap_or_default();
    let crawl = item["crawl"].as_str().map(|crawl| format!(" in {crawl}")).unwrap_or_default();
    let mut rows =
        vec![("Queue", format!("{}{crawl}: {}, first put at {}", text("queue"), text("state"), text("created")))];
    if !item["metadata"].is_null() {
        rows.push(("Metadata", item["metadata"].to_string()));
    }
    rows
}

/// Why the page of `record` was rendered, and what came of it.
fn rendering_rows(record: &Value) -> Vec<(&'static str, String)> {
    let about = &record[Page::RENDERING];
    if record[Page::RENDERED] == false && record["text_hash"].is_string() {
        return vec![(
            "Rendered",
            "no: it has no script, a browser has added nothing to its kind, or its host is not rendered".into(),
        )];
    }
    let Some(reason) = about["reason"].as_str() else { return Vec::new() };
    let added = |field, noun| counted(about[field].as_u64().unwrap_or(0), noun);
    let gain = format!("that added {} and {}", added("words_added", "word"), added("links_added", "link"));
    let mut rows = vec![("Rendered", format!("{}; {gain}", RenderReason::in_words(reason)))];
    rows.extend(about["problem"].as_str().map(|problem| ("", format!("only in part: {problem}"))));
    rows
}

/// What refreshing has found of a page, and when it comes next.
fn visit_rows(it: &Explanation) -> Vec<(&'static str, String)> {
    let mut rows = Vec::new();
    if let Some(last_visit) = &it.last_visit {
        let (revisits, changes) = (counted(it.revisits.into(), "time"), counted(it.changes.into(), "change"));
        rows.push(("Refreshed", format!("{revisits}, with {changes}; last at {last_visit}")));
    }
    if it.history.len() > 1 {
        for (place, entry) in it.history.iter().enumerate() {
            let status = entry.status.map_or("no response".into(), |status| format!("status {status}"));
            rows.push((
                if place == 0 { "History" } else { "" },
                format!("{} {}, {status}", entry.fetched_at, entry.change),
            ));
        }
    }
    if let Some(problem) = it.host_problem.as_ref().filter(|_| it.reason.is_none()) {
        rows.push(("Its host", problem.clone()));
    }
    if it.left_out {
        rows.push(("Next due", "now, but --include, --exclude, --max-depth or --render off leaves it out".into()));
    }
    if !it.asked_again_for.is_empty() {
        rows.push(("Waiting", format!("to be asked again, for {}", it.asked_again_for.join(", "))));
    }
    rows.extend(it.next_due.clone().map(|due| ("Next due", due)));
    rows
}

fn fetched_in_words(it: &Explanation) -> String {
    let Some(record) = &it.record else {
        return it.reason.as_ref().map_or("fetched".into(), |problem| format!("fetched by a worker: {problem}"));
    };
    let mut words = format!("fetched at {}: ", record["fetched_at"].as_str().unwrap_or_default());
    words += &record["status"].as_u64().map_or("no response".into(), |status| format!("status {status}"));
    if let Some(target) = record["redirect_to"].as_str() {
        words += &format!(", to {target}");
    }
    if let Some(error) = record["error"].as_str() {
        words += &format!("; {error}");
    }
    words
}

fn in_words(it: &Explanation, fate: Fate, max_depth: Option<u32>) -> String {
    match fate {
        Fate::Fetched if it.items.is_some() => "completed by a client".into(),
        Fate::NeverAdmitted if it.items.is_some() => {
            "never admitted: no client has put it, or it has been deleted".into()
        }
        Fate::Fetched => fetched_in_words(it),
        Fate::Seen => "seen: the job's filter has it and it is not pending, so a worker has fetched it; \
            name that worker's folder with --state for its record"
            .into(),
        Fate::Duplicate => format!("a duplicate of {}", it.duplicate_of.as_deref().unwrap_or_default()),
        Fate::Pending => {
            let mut words = "pending".to_owned();
            match it.band {
                Some(Band::Preferred) => words += ", and preferred",
                Some(Band::Last) if it.learned_rule.is_some() => words += ", and last as a likely duplicate",
                Some(Band::Deferred | Band::Last) => words += ", and deferred",
                Some(Band::Normal) | None => {}
            }
            if let Some(due) = &it.due {
                words += &format!(", due at {due}");
            }
            if it.failed_tries > 0 {
                words += &format!(", after {}", counted(it.failed_tries.into(), "failed request"));
            }
            if let Some(reason) = &it.reason {
                words += &format!("; {reason}");
            }
            words
        }
        Fate::Refused => format!("refused: {}", it.reason.as_deref().unwrap_or_default()),
        Fate::FalsePositive => {
            "a false positive: the filter claims it and the journal lacks it, so links to it are taken for duplicates; \
            a new crawl with --dedup exact would not lose it"
                .into()
        }
        Fate::NeverAdmitted => {
            let depth = max_depth.map(|depth| format!(" or beyond --max-depth {depth}")).unwrap_or_default();
            format!("never admitted: no link to it has been found, except perhaps under nofollow, in a trap{depth}")
        }
    }
}
