//! How much memory a filter may take.

use rustix::process::{Resource, getrlimit};
use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};

use crate::Error;
use crate::error::Result;

/// Growth by less than this is not worth a look at the limits.
const SMALL_BYTES: u64 = 8 << 20;

/// The lowest of the machine's memory, the limit of this process's control group, and its own `ulimit`.
pub(super) fn limit() -> u64 {
    let own_limits = [Resource::As, Resource::Data].into_iter().filter_map(|resource| getrlimit(resource).current);
    own_limits.chain(system_limit()).min().unwrap_or(u64::MAX)
}

fn system_limit() -> Option<u64> {
    let mut system = System::new().ok()?;
    let pid = sysinfo::get_current_pid().ok()?;
    system.refresh_memory();
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), false, ProcessRefreshKind::nothing());
    match system.process(pid).and_then(|process| process.cgroup_limits()) {
        Some(limits) => Some(limits.total_memory),
        None => Some(system.total_memory()),
    }
}

/// Checks that `present` bytes can grow to `needed`. Without this check, a failed allocation aborts the process.
pub(super) fn check_growth(present: u64, needed: u64) -> Result<()> {
    let growth = needed.saturating_sub(present);
    if growth < SMALL_BYTES {
        return Ok(());
    }
    // The allocator rounds sizes up, and the rest of the program needs room too.
    let wanted = usize::try_from(growth.saturating_add(growth / 8 + SMALL_BYTES)).unwrap_or(usize::MAX);
    let mut trial = Vec::<u8>::new();
    if needed > limit() || trial.try_reserve_exact(wanted).is_err() {
        return Err(Error::OutOfMemory { needed });
    }
    // Keeps the compiler from removing the trial allocation.
    std::hint::black_box(&trial);
    Ok(())
}
