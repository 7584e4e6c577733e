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

// Imports point down this list.

// Flags, settings, progress, printing and exit codes. It is public for the binary alone.
#[doc(hidden)]
pub mod cli;

// Reading a crawl: explanations, exports, the report and metrics.
mod inspect;

// The loop: lease, fetch, extract, complete.
mod crawl;

// What is pending and who goes next: the scheduler, over a journal in a folder or a job in Redis.
mod frontier;

// Links from bytes; HTTP; files for users; scope, robots.txt and traps; counters.
mod extract;
mod fetch;
mod output;
mod policy;
mod stats;

// Bloom filters; from URL to key. Neither knows of crawling.
mod filter;
mod normalize;

mod disk;
mod error;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
#[cfg(feature = "redis")]
mod remote;
mod sealed;
mod settings;
mod spool;
#[cfg(test)]
mod testing;

pub use crawl::{Crawl, End, Summary};
pub use error::Error;
pub use fetch::ErrorKind;
pub use filter::{Filter, FilterInfo, FilterKind, FilterSettings};
pub use normalize::{KeyRules, Merge, Seed, SeedError};
pub use output::Page;
pub use policy::Scope;
pub use settings::{Dedup, HostSettings, Secret, Settings};
pub use stats::{FilterStats, PageStats, Parameter, RepeatedUrl, Stats, UrlStats};
