//! The binary as users run it, against servers on loopback.

mod bounds;
mod crawl;
mod faults;
mod filter;
mod inspect;
mod keeping;
mod last_run;
mod lists;
mod outages;
mod pages;
mod redis_filters;
mod redis_fleet;
mod redis_jobs;
mod report;
mod resume;
mod robots;
mod salvage;
mod secrets;
mod settings;
mod sitemaps;
mod soak;
mod support;
mod tls;
mod transport;
