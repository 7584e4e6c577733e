//! `export files`: each archived body, or each text, as a file.

use std::fs;
use std::path::{Path, PathBuf};

use foldhash::HashMap;
use regex::RegexSet;
use serde_json::Value;

use super::difference::parse_record;
use super::export::{journal_of, resume_command};
use super::file_names::{Ending, FileNames};
use crate::error::{IoContext, Result};
use crate::fetch::decode;
use crate::frontier::Location;
use crate::frontier::sink::Attachment;
use crate::frontier::view::{Records, StoredRecord};
use crate::normalize::Fingerprint;
use crate::output::{Series, archived_body};
use crate::policy::compile_patterns;
use crate::storage::durable;
use crate::{Error, Page};

/// A body that decodes to more is taken to be cut.
const MAX_DECODED_BYTES: usize = 2 << 30;
/// By a part of the content type, the extension of a file whose URL has none.
const EXTENSIONS: &[(&str, &str)] = &[
    ("pdf", "pdf"),
    ("json", "json"),
    ("svg", "svg"),
    ("xml", "xml"),
    ("css", "css"),
    ("javascript", "js"),
    ("csv", "csv"),
    ("png", "png"),
    ("jpeg", "jpg"),
    ("gif", "gif"),
    ("webp", "webp"),
    ("/zip", "zip"),
    ("text/", "txt"),
];

pub(crate) struct FileExport<'a> {
    pub folder: &'a Path,
    pub is_markdown: bool,
    /// If there are any, only the URLs that match one.
    pub include: &'a [String],
}

#[derive(Default)]
pub(crate) struct Exported {
    pub written: u64,
    pub unchanged: u64,
    /// The pages that were fetched without `--warc` or `--text`.
    pub not_kept: u64,
    /// The bodies of which the archive has only the start, or whose WARC file cannot be read.
    pub cut: u64,
    pub unreadable: u64,
}

/// Where a page goes, and where it is archived, the latest last.
struct Place {
    name: PathBuf,
    archived: Vec<Attachment>,
}

/// The record as JSON, if its page has come.
fn successful_page(record: &StoredRecord) -> Option<Value> {
    Some(parse_record(record.bytes)).filter(|page| matches!(page["status"].as_u64(), Some(200..300)))
}

fn ending_of(page: &Value) -> Ending {
    let content_type = page["content_type"].as_str().unwrap_or_default().to_lowercase();
    let essence = content_type.split(';').next().unwrap_or_default();
    if essence.contains("html") {
        return Ending::Html;
    }
    Ending::OwnOr(EXTENSIONS.iter().find(|(part, _)| essence.contains(part)).map_or("bin", |&(_, extension)| extension))
}

/// Its URL and its title are YAML's front matter, for which JSON's strings will do.
fn markdown_of(page: &Value) -> Option<Vec<u8>> {
    Some(format!("---\nurl: {}\ntitle: {}\n---\n\n{}\n", page["url"], page["title"], page[Page::TEXT].as_str()?).into())
}

impl FileExport<'_> {
    /// The flag with which a crawl keeps what is exported.
    pub fn needed_flag(&self) -> &'static str {
        if self.is_markdown { "--text" } else { "--warc" }
    }

    pub fn run(&self, location: &Location) -> Result<Exported> {
        let include = compile_patterns("include", self.include)?;
        let journal = journal_of(location)?;
        let records = journal.records()?;
        if !records.runs.iter().any(|run| if self.is_markdown { run.intake.text } else { run.intake.warc }) {
            let flag = self.needed_flag();
            let command = format!("{} {flag}", resume_command(location));
            return Err(Error::NotKept { flag, command });
        }
        let places = self.places(&records, include.as_ref())?;
        let mut exported = Exported::default();
        records.visit(|record| {
            let Some(place) = places.get(&Fingerprint::of(record.url.as_bytes())) else { return Ok(()) };
            let Some(page) = successful_page(&record) else { return Ok(()) };
            let content = if self.is_markdown {
                exported.not_kept +=
                    u64::from(page.get(Page::TEXT).is_none() && matches!(ending_of(&page), Ending::Html));
                markdown_of(&page)
            } else {
                body_of(place, &journal.state, &mut exported)
            };
            content.map_or(Ok(()), |content| write_if_changed(&self.folder.join(&place.name), &content, &mut exported))
        })?;
        Ok(exported)
    }

    /// Every page takes its name, so that the names do not depend on which are asked for, or are still there.
    fn places(&self, records: &Records, include: Option<&RegexSet>) -> Result<HashMap<Fingerprint, Place>> {
        let mut names = FileNames::default();
        let mut places = HashMap::<Fingerprint, Option<Place>>::default();
        records.visit_all_from(0, |record| {
            if let Some(page) = successful_page(&record) {
                let place = places.entry(Fingerprint::of(record.url.as_bytes())).or_insert_with(|| {
                    let ending = if self.is_markdown { Ending::Markdown } else { ending_of(&page) };
                    let name = names.name(record.url, ending);
                    let is_wanted = include.is_none_or(|include| include.is_match(record.url));
                    is_wanted.then(|| Place { name, archived: Vec::new() })
                });
                if let Some(place) = place {
                    place.archived.extend(Series::Warc.find_in(record.attachments));
                }
            }
            Ok::<_, Error>(())
        })?;
        Ok(places.into_iter().filter_map(|(url, place)| Some((url, place?))).collect())
    }
}

/// If there is none to write, `exported` counts why.
fn body_of(place: &Place, state: &Path, exported: &mut Exported) -> Option<Vec<u8>> {
    // A revisit record has no body, and stands for an earlier one.
    for &attachment in place.archived.iter().rev() {
        let members = Series::Warc.read(state, attachment).ok();
        let Some(Ok(body)) = members.map(|members| archived_body(&members)) else {
            exported.unreadable += 1;
            return None;
        };
        if let Some(body) = body {
            let whole = decode(body.payload, &body.codings, MAX_DECODED_BYTES).ok().filter(|decoded| decoded.complete);
            exported.cut += u64::from(whole.is_none());
            return whole.map(|decoded| decoded.bytes.into());
        }
    }
    exported.not_kept += 1;
    None
}

fn write_if_changed(path: &Path, content: &[u8], exported: &mut Exported) -> Result<()> {
    let has_same_length = fs::metadata(path).is_ok_and(|about| about.len() == content.len() as u64);
    if has_same_length && fs::read(path).is_ok_and(|stored| stored == content) {
        exported.unchanged += 1;
        return Ok(());
    }
    let folder = durable::folder_of(path);
    fs::create_dir_all(folder).or_cannot("create", folder)?;
    fs::write(path, content).or_cannot("write", path)?;
    exported.written += 1;
    Ok(())
}
