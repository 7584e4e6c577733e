//! SIGINT and SIGTERM: the first asks for a clean stop, and the second ends the process.

use std::io;
use std::path::Path;

use rustix::process::Signal;
use tokio::signal::unix::{SignalKind, signal};

use super::terminal::BARS;

use crate::error::{IoContext, Result};

const SIGINT_EXIT: u8 = 130;
const SIGTERM_EXIT: u8 = 143;

fn listen() -> io::Result<impl Future<Output = u8>> {
    // With a listener, a limit on file size is an error from the write and not the end of the process.
    drop(signal(SignalKind::from_raw(Signal::XFSZ.as_raw()))?);
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let mut next =
        async move || tokio::select! { _ = interrupt.recv() => SIGINT_EXIT, _ = terminate.recv() => SIGTERM_EXIT };
    Ok(async move {
        let code = next().await;
        tokio::spawn(async move {
            let code = next().await;
            _ = BARS.clear();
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
            std::future::pending::<()>().await;
        })
    });
    Ok(())
}
