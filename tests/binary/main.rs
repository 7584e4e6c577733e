//! The binary as users run it, against servers on loopback.

mod crawl;
mod faults;
mod filter;
mod inspect;
mod keeping;
mod pages;
mod redis_filters;
mod redis_fleet;
mod redis_jobs;
mod report;
mod resume;
mod robots;
mod settings;
mod soak;
mod support;
mod transport;
