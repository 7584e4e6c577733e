//! SIGINT, SIGTERM and SIGHUP: the first asks for a clean stop, and the second ends the process.

use std::io;
use std::path::Path;

use rustix::process::Signal;
use tokio::signal::unix::{SignalKind, signal};

use super::terminal::BARS;
use crate::error::{IoContext, Result};

const SIGHUP_EXIT: u8 = 129;
const SIGINT_EXIT: u8 = 130;
const SIGTERM_EXIT: u8 = 143;

/// Under `nohup` SIGHUP is ignored, and listening for it would undo that.
fn ignores_hang_up() -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status.lines().find_map(|line| line.strip_prefix("SigIgn:")).unwrap_or_default();
    let hang_up_bit = 1 << (Signal::HUP.as_raw() - 1);
    u64::from_str_radix(mask.trim(), 16).is_ok_and(|ignored| ignored & hang_up_bit != 0)
}

fn listen() -> io::Result<impl Future<Output = u8>> {
    // With a listener, a limit on file size is an error from the write and not the end of the process.
    drop(signal(SignalKind::from_raw(Signal::XFSZ.as_raw()))?);
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut hang_up = if ignores_hang_up() { None } else { Some(signal(SignalKind::hangup())?) };
    Ok(async move {
        let code = tokio::select! {
            _ = interrupt.recv() => SIGINT_EXIT,
            _ = terminate.recv() => SIGTERM_EXIT,
            Some(()) = async { hang_up.as_mut()?.recv().await } => SIGHUP_EXIT,
        };
        tokio::spawn(async move {
            // A terminal that closes sends SIGHUP twice, so that one never counts as a second signal.
            let code = tokio::select! {
                _ = interrupt.recv() => SIGINT_EXIT,
                _ = terminate.recv() => SIGTERM_EXIT,
            };
            let _ = BARS.clear();
            std::process::exit(code.into());
        });
        code
    })
}

/// Completes at the first signal, with its exit code. Call it inside a runtime.
pub(super) fn first() -> Result<impl Future<Output = u8>> {
    listen().or_cannot("listen for", Path::new("signals"))
}

/// Calls `stop` with the first signal's exit code, for a command that has no runtime.
pub(super) fn in_background(stop: impl FnOnce(u8) + Send + 'static) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_io()
        .build()
        .or_cannot("listen for", Path::new("signals"))?;
    let first = runtime.block_on(async { first() })?;
    std::thread::spawn(move || {
        runtime.block_on(async {
            let code = first.await;
            tokio::task::spawn_blocking(move || stop(code));
            // The runtime must go on, to hear a second signal.
            std::future::pending::<()>().await;
        })
    });
    Ok(())
}
