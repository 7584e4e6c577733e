//! Plumbing for files that must survive a crash.

pub(crate) mod background;
pub(crate) mod block_file;
pub(crate) mod durable;
pub(crate) mod segments;
pub(crate) mod spool;
pub(crate) mod table;
