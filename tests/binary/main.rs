//! The binary as users run it, against servers on loopback.

mod crawl;
mod faults;
mod filter;
mod keeping;
mod pages;
mod resume;
mod robots;
mod settings;
mod soak;
mod support;
mod transport;
