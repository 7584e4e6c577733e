//! x
mod error;
mod extract;
mod fetch;
mod filter;
mod normalize;
mod output;
mod policy;
mod settings;
mod stats;
#[cfg(test)]
mod testing;
