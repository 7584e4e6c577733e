//! The settings that decide what a visit takes from a page, as one value.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::{HostSettings, HostTables, Render, Scope, Settings};

/// It is stored as JSON, so fields can be added, and none can be renamed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Intake {
    // Which links are followed.
    pub scope: Scope,
    pub include: Vec<String>,
    pub exclude: Vec<String>,
    pub max_depth: Option<u32>,
    pub link_selector: Option<String>,
    pub assets: bool,
    pub sitemaps: bool,
    pub allow_private: bool,
    pub blocklist: Option<String>,
    pub blocklist_checksum: u32,
    pub ignore_robots: bool,
    pub obey_nofollow: bool,

    // What is kept.
    /// The values of `--extract`. Before version 3, only their names were stored.
    pub fields: Vec<String>,
    pub text: bool,
    pub plain_text: bool,
    pub hashing: Hashing,
    /// The selector of `--content`.
    pub content: Option<String>,
    pub keeps_links: bool,
    pub warc: bool,
    pub max_body: u64,

    // Which pages are rendered.
    pub render: Render,
    /// That of each host table that has one, by the table's name.
    pub render_of_hosts: BTreeMap<String, Render>,
    /// Whether those are asked again that could be rendered only in part.
    pub retry_failed: bool,
}

/// Finds the [`Render`] of a host.
pub(crate) struct RenderModes {
    general: Render,
    tables: HostTables,
}

impl RenderModes {
    pub fn of(&self, host: &str) -> Render {
        if self.tables.is_empty() { self.general } else { self.tables.get(host).render.unwrap_or(self.general) }
    }
}

/// The rules by which a page's text is hashed. A stored hash can be compared only with one by the same rules.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) enum Hashing {
    /// It leaves out all that is hidden, every age, and a footer's numbers but for prices.
    #[default]
    Version2,
    Version3,
}

/// The name in `NAME=CSS` or `NAME[]=CSS`.
pub(crate) fn field_name(field: &str) -> &str {
    let before_selector = field.split('=').next().unwrap_or_default();
    before_selector.trim().trim_end_matches("[]")
}

/// A filter can be as large as the memory. Its start has its count of keys, and the length tells of a longer text.
fn checksum_of_start(path: &Path) -> io::Result<u32> {
    let file = File::open(path)?;
    let mut bytes = file.metadata()?.len().to_le_bytes().to_vec();
    file.take(4 << 20).read_to_end(&mut bytes)?;
    Ok(crc32fast::hash(&bytes))
}

impl Intake {
    pub fn of(settings: &Settings) -> Self {
        let blocklist = settings.blocklist.as_ref().and_then(|path| path.canonicalize().ok());
        Self {
            scope: settings.scope,
            include: settings.include.clone(),
            exclude: settings.exclude.clone(),
            max_depth: settings.max_depth,
            link_selector: settings.link_selector.clone(),
            assets: settings.assets,
            sitemaps: settings.sitemaps,
            allow_private: settings.allow_private,
            blocklist_checksum: blocklist.as_deref().and_then(|path| checksum_of_start(path).ok()).unwrap_or(0),
            blocklist: blocklist.map(|path| path.display().to_string()),
            ignore_robots: settings.ignore_robots,
            obey_nofollow: settings.obey_nofollow,
            fields: settings.extract.clone(),
            text: settings.keeps_text(),
            plain_text: settings.plain_text,
            hashing: Hashing::Version3,
            content: settings.content.clone(),
            keeps_links: settings.links,
            warc: settings.warc,
            max_body: settings.max_body,
            render: settings.render,
            render_of_hosts: settings.hosts.iter().filter_map(|(name, it)| Some((name.clone(), it.render?))).collect(),
            retry_failed: settings.retry_failed,
        }
    }

    /// Whether any host's pages may be rendered.
    pub fn may_render(&self) -> bool {
        self.render_of_hosts.values().chain([&self.render]).any(|&mode| mode != Render::Off)
    }

    pub fn render_modes(&self) -> RenderModes {
        let as_table =
            |(name, &mode): (&String, _)| (name.clone(), HostSettings { render: Some(mode), ..Default::default() });
        // A run with a bad name among its tables does not start.
        let tables = HostTables::new(&self.render_of_hosts.iter().map(as_table).collect()).unwrap_or_default();
        RenderModes { general: self.render, tables }
    }

    /// Those that a record has, which the columns of a listing are not.
    pub fn field_names(&self) -> impl Iterator<Item = &str> {
        self.fields.iter().map(|field| field_name(field)).filter(|name| !name.contains('.'))
    }
}
