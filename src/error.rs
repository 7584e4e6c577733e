//! What can stop a crawl. A page that fails is a result, not an error.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use indicatif::{HumanBytes, HumanCount};

/// Why an operation could not start or go on. Each message names the cause and the fix.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A setting has a value that cannot be used.
    #[error("invalid `{name}`: {problem}")]
    #[non_exhaustive]
    Setting {
        /// The setting, spelled as its flag is.
        name: &'static str,
        /// What is wrong with its value.
        problem: String,
    },
    /// A new crawl was given nothing to start from.
    #[error("nothing to crawl: give a URL, or a file of them with --seeds")]
    NoSeeds,
    /// The run has ended, and no seed has given a page.
    #[error("no seed could be fetched: {0}; running the same command again retries them")]
    NoSeedReached(String),
    /// Pages are to be rendered, and no browser is found, or it does not start. Those pages stay pending.
    #[error("--render needs a browser, and {0}")]
    Browser(String),
    /// The folder holds no crawl.
    #[error("no crawl in {0}; name its folder with --state, or start one with `crawler run`")]
    NoCrawl(PathBuf),
    /// The state folder holds files that are not a crawl's.
    #[error("{0} holds something other than a crawl, and was left alone; choose a new or empty folder with --state")]
    ForeignFolder(PathBuf),
    /// The state folder has a crawl's journal, but not the file that names its format.
    #[error(
        "{path} is missing or damaged, so the crawl beside it was left alone; restore the file or, unless a later \
         release has run there, make it anew with the one line `{line}`"
    )]
    #[non_exhaustive]
    FormatMissing {
        /// The file.
        path: PathBuf,
        /// What this release writes into it.
        line: String,
    },
    /// Another process is using the state folder.
    #[error("another crawler is running in {0}; wait for it, stop it, or choose another folder with --state")]
    Locked(PathBuf),
    /// A later release wrote this state.
    #[error("{0} was written in a newer format, and was left alone; upgrade crawler to open it")]
    NewerFormat(PathBuf),
    /// The key rules differ from those that the crawl began with.
    #[error("the key rules differ from those of this crawl: {}; restore them, add --rekey to the command to apply the new ones, or start a new crawl with another --state", .0.join(", "))]
    KeyRulesChanged(Vec<String>),
    /// The journal is damaged before its tail.
    #[error(
        "{path} is damaged at byte {position}, and nothing was changed; restore it from a backup, or {remedy}; \
         the pages recorded there are then fetched again, except in a job, and their old records and WARC files are \
         moved to the folder recovered/"
    )]
    #[non_exhaustive]
    JournalDamaged {
        /// The journal's file.
        path: PathBuf,
        /// Where the first bad frame starts.
        position: u64,
        /// The file's length.
        length: u64,
        /// How to go on without a backup, in words.
        remedy: String,
    },
    /// One of the journal's files is gone, and later ones are there.
    #[error(
        "{path} is missing from the journal, and nothing was changed; restore it from a backup, which may have it \
         without .zst, or {remedy}"
    )]
    #[non_exhaustive]
    JournalSegmentMissing {
        /// The file, by the name that it has once it is compressed.
        path: PathBuf,
        /// How to go on without a backup, in words.
        remedy: String,
    },
    /// The journal is gone, but what was derived from it is still there.
    #[error(
        "{0} is missing or empty, so the crawl cannot resume, and nothing was changed; restore it, or start a new crawl with another --state"
    )]
    JournalMissing(PathBuf),
    /// The queue does not hold what the journal says it should.
    #[error("the queue in {0} is damaged; run the same command again to rebuild it from the journal")]
    QueueDamaged(PathBuf),
    /// A file of a [catalog](crate::catalog) is missing or damaged, and has no other copy.
    #[error(
        "the catalog in {0} is damaged or incomplete, or its journal is; restore the whole folder from a backup, or begin \
         again with another --state"
    )]
    CatalogDamaged(PathBuf),
    /// The Redis of a [catalog](crate::catalog) has no room for more URLs. Nothing was stored, and other calls still work.
    #[error("Redis is full, so nothing was stored; delete a crawl, a queue or old URLs, or raise its maxmemory")]
    CatalogFull,
    /// An export needs what the crawl has not kept.
    #[error("the crawl was made without {flag}; to fetch its pages again with that, run `{command}`")]
    NotKept {
        /// The setting that keeps it.
        flag: &'static str,
        /// The command that fills it in.
        command: String,
    },
    /// A lease is void, and its URL will be leased again.
    #[error(
        "the lease of {0} was lost to another worker, or is another frontier's; call the frontier more often, or raise `lease`"
    )]
    LeaseLost(String),
    /// An earlier call of this [`Frontier`](crate::Frontier) or [`Catalog`](crate::catalog::Catalog) has failed halfway.
    #[error("an earlier error has ended this frontier; open it again, which loses nothing that a call had done")]
    FrontierEnded,
    /// A URL's metadata is longer than [`Request::MAX_METADATA_BYTES`](crate::Request::MAX_METADATA_BYTES). Nothing was stored.
    #[error("the metadata of {0} is longer than 64 KiB; keep it elsewhere, and give the URL a reference to it")]
    MetadataTooLong(String),
    /// The frontier is a [catalog](crate::catalog), and was to be used as a crawl's.
    #[error(
        "this frontier is a catalog for other programs, and was left alone; go on with `crawler serve` or \
         `Catalog::open`, or choose another --state or --job"
    )]
    IsACatalog,
    /// The frontier is a crawl's, and was to be used as a [catalog](crate::catalog).
    #[error(
        "this frontier is a crawl's own, so it cannot be a catalog for other programs; choose a new --state or --job"
    )]
    NotACatalog,
    /// The crawl was run without keeping its link graph.
    #[error("the crawl in {0} has no link graph; crawl with --links to keep one")]
    NoLinks(PathBuf),
    /// Part of the link graph is damaged or missing. The rest was read.
    #[error("the links of {} in {state} are damaged or missing, and were left out; restore links/ from a backup", pages_in_words(*.pages))]
    #[non_exhaustive]
    LinksDamaged {
        /// The state folder.
        state: PathBuf,
        /// The number of pages whose links could not be read.
        pages: u64,
    },
    /// There is no filter file at this path.
    #[error("there is no filter {0}; make one with `crawler filter reserve`")]
    NoFilter(PathBuf),
    /// A new filter's path is taken.
    #[error("{0} exists, and was left alone; remove it, or choose another name")]
    FilterExists(PathBuf),
    /// The file is not a filter.
    #[error(
        "{0} is not a filter, and was left alone; make one with `crawler filter reserve`, and fill it with `crawler filter add`"
    )]
    NotAFilter(PathBuf),
    /// The filter's file is cut or damaged.
    #[error("the filter {path} cannot be used: {problem}; restore it from a copy, or make it again")]
    #[non_exhaustive]
    FilterDamaged {
        /// The file.
        path: PathBuf,
        /// What is wrong with it.
        problem: String,
    },
    /// Two filters cannot become one.
    #[error(
        "{other} cannot be merged into {filter}: {problem}; make one filter that is large enough, and add the lists to it"
    )]
    #[non_exhaustive]
    CannotMerge {
        /// The filter that was to get the keys.
        filter: String,
        /// The filter that has them.
        other: String,
        /// Why not.
        problem: String,
    },
    /// A fixed filter holds as many keys as it was sized for.
    #[error("the fixed filter is full at {} keys; resume a crawl with a larger --capacity, or for other work make a larger filter", HumanCount(*.capacity))]
    #[non_exhaustive]
    FilterFull {
        /// The number of keys that it was sized for.
        capacity: u64,
    },
    /// There is no room for a filter of this size. Nothing was allocated.
    #[error("a filter for {} keys takes {}, and the {place} is {}; lower --capacity or raise --error-rate", HumanCount(*.capacity), HumanBytes(*.needed), HumanBytes(*.room))]
    #[non_exhaustive]
    FilterTooLarge {
        /// The number of keys that was asked for.
        capacity: u64,
        /// The bytes that it would take.
        needed: u64,
        /// The bytes that there are.
        room: u64,
        /// Where: the memory or the disk.
        place: &'static str,
    },
    /// A scalable filter cannot get the memory to be loaded, or to grow. No key of the failed call was added.
    #[error("the filter needs {} of memory, which this process cannot get; nothing is lost: give it more, or use a filter that is --fixed or has a higher --error-rate", HumanBytes(*.needed))]
    #[non_exhaustive]
    OutOfMemory {
        /// The bytes that the whole filter would take.
        needed: u64,
    },
    /// A key for a filter of URLs is not one.
    #[error("{0:?} is not an http or https URL; for other keys, make a filter of raw keys")]
    NotAUrl(String),
    /// Redis cannot be reached, or refused something.
    #[error("cannot use Redis at {server}: {problem}")]
    #[non_exhaustive]
    Redis {
        /// Its address, without any password.
        server: String,
        /// What went wrong.
        problem: String,
    },
    /// Redis has lost this key of a job or a filter.
    #[error(
        "Redis has lost the key {0}, or part of it, and going on would repeat or drop URLs; restore the server's data, \
         or start again under a new name (and with a new --state)"
    )]
    RedisKeyMissing(String),
    /// Redis has no job of this name.
    #[error("Redis has no job {0}; check the name, or start one with `crawler run --redis URL --job {0}`")]
    NoJob(String),
    /// A worker's settings differ from its job's.
    #[error("this worker disagrees with the job {job}: {}; give it the job's settings, or start another --job", differences.join(", "))]
    #[non_exhaustive]
    JobDiffers {
        /// The job's name.
        job: String,
        /// Each difference, in words.
        differences: Vec<String>,
    },
    /// The state folder holds the pages of another job, or of an earlier one of the same name.
    #[error(
        "{state} holds the pages of another job, named {job}, and was left alone; choose a new folder with --state"
    )]
    #[non_exhaustive]
    OtherJob {
        /// The folder.
        state: PathBuf,
        /// The name of its job.
        job: String,
    },
    /// The state folder is a worker's, so its frontier is in Redis.
    #[error(
        "{0} holds only one worker's pages, and the rest of its crawl is in Redis; reach that with --redis and --job"
    )]
    WorkerFolder(PathBuf),
    /// The state folder holds a crawl of its own, and was given to a worker.
    #[error("{0} holds a crawl that is not in Redis, and was left alone; give each worker a new folder with --state")]
    NotAWorkerFolder(PathBuf),
    /// The operating system refused a file operation.
    #[error("cannot {action} {path}: {source}{}", advice(.source))]
    #[non_exhaustive]
    Io {
        /// What was being done, as a verb.
        action: &'static str,
        /// The file or folder.
        path: PathBuf,
        /// The operating system's answer.
        source: io::Error,
    },
}

fn pages_in_words(pages: u64) -> String {
    if pages == 1 { "one page".into() } else { format!("{} pages", HumanCount(pages)) }
}

fn advice(error: &io::Error) -> &'static str {
    match error.kind() {
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded | ErrorKind::FileTooLarge => {
            "; nothing is lost: make room on the disk, then run the same command again"
        }
        _ => "",
    }
}

impl Error {
    pub(crate) fn setting(name: &'static str, problem: impl ToString) -> Self {
        Self::Setting { name, problem: problem.to_string() }
    }
}

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

/// Adds what was being done, and to which file, to an I/O error.
pub(crate) trait IoContext<T> {
    fn or_cannot(self, action: &'static str, path: &Path) -> Result<T>;
}

impl<T, E: Into<io::Error>> IoContext<T> for Result<T, E> {
    fn or_cannot(self, action: &'static str, path: &Path) -> Result<T> {
        self.map_err(|source| Error::Io { action, path: path.to_owned(), source: source.into() })
    }
}
