//! A web crawler whose frontier never fetches a URL twice, never loses its place, and shows what
//! its deduplication did.
//!
//! ```no_run
//! # async fn example() -> Result<(), Box<dyn std::error::Error>> {
//! use crawler::{Crawl, Settings};
//!
//! let mut settings = Settings::default();
//! settings.max_pages = Some(100);
//! let summary = Crawl::new(settings)
//!     .seeds(["https://books.toscrape.com/".parse()?])
//!     .on_page(|page, body| println!("{} has {} bytes", page.url, body.len()))
//!     .run(std::future::pending())
//!     .await?;
//! println!("hit rate: {}", summary.stats.links.hit_rate);
//! # Ok(())
//! # }
//! ```
//!
//! Run it again and it goes on where it stopped, however it was stopped. Warnings go to `tracing`.
//!
//! [`Frontier`] is the same queue for a program with its own fetcher, and [`Filter`] the same filter on its own.
//! A [`catalog::Catalog`] also lets a program look up, change and delete the URLs that it has queued.

#![cfg_attr(not(feature = "cli"), allow(dead_code, unused_imports, reason = "only the command line uses some parts"))]

// Imports point down this list, and a test keeps them so.

// Flags, settings files, progress, printing and exit codes. It is public for the binary alone.
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;
// What the fuzzers call.
#[cfg(any(test, fuzzing))]
pub mod fuzz;
// The URL Frontier API, over gRPC.
#[cfg(feature = "serve")]
mod serve;
// Reading a crawl: explanations, exports, the report and metrics.
#[cfg(feature = "report")]
mod inspect;

// The public `Frontier` and `Catalog`, for programs with their own fetcher.
mod standalone;

// The loop: lease, fetch, extract, complete.
mod crawl;

// What is remembered of a page between visits, whether it has changed, and when it is due.
mod refresh;

// The files that users read.
mod output;

// What is pending and who goes next, over a journal in a folder or a job in Redis.
mod frontier;

// Counters, and the figures made from them.
mod stats;

// Which URLs repeat a page, and how often a page changes.
mod learn;

// Finding a page again by what it was like.
mod memory;

// Running a page's scripts in a browser.
#[cfg(feature = "render")]
mod render;

// Links from bytes, and HTTP.
mod extract;
mod fetch;

// Scope, robots.txt, traps and order.
mod policy;

mod settings;

// Bloom filters, which know nothing of crawling.
mod filter;

// From URL to key; the connection to Redis; files that survive a crash.
mod normalize;
#[cfg(feature = "redis")]
mod remote;
mod storage;

mod error;
#[cfg(test)]
mod testing;

pub use crawl::{Crawl, End, FetchedPage, FoundLink, Pages, Progress, Summary};
pub use error::Error;
pub use fetch::ErrorKind;
pub use filter::{Filter, FilterInfo, FilterKind, FilterSettings};
#[cfg(feature = "report")]
pub use inspect::report;
pub use normalize::{KeyRules, Merge, Seed, SeedError};
pub use output::Page;
pub use policy::Band;
pub use settings::{Dedup, HostSettings, Learn, Refresh, Render, Scope, Secret, Settings};
pub use standalone::{Frontier, Lease, Next, Request, catalog};
pub use stats::{
    CatalogStats, FilterStats, LearnedRule, PageStats, Parameter, RefreshStats, RenderStats, RepeatedUrl, Stats,
    UrlStats,
};
