//! Messages, warnings and live lines on standard error.

use std::fmt::{self, Display, Write as _};
use std::io::{self, Write as _};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{LazyLock, PoisonError, RwLock};

use indicatif::{MultiProgress, ProgressDrawTarget};
use tracing::Level;
use tracing::field::Field;
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

use crate::inspect::figures::{inert, inert_json};

/// The live lines. Messages are printed above them.
pub(super) static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

static IS_QUIET: AtomicBool = AtomicBool::new(false);
static LEVEL: RwLock<Level> = RwLock::new(Level::WARN);

/// Prints one line on standard error, with its control characters escaped.
pub(super) fn say(message: impl Display) {
    let line = inert(&message.to_string()) + "\n";
    let _ = BARS.suspend(|| io::stderr().write_all(line.as_bytes()));
}

/// Prints `value` on standard output.
pub(super) fn print_json(value: &impl serde::Serialize) -> io::Result<()> {
    writeln!(io::stdout(), "{}", inert_json(serde_json::to_string_pretty(value)?))
}

/// As [`say`], for progress and summaries, which `--quiet` leaves out.
pub(super) fn inform(message: impl Display) {
    if !IS_QUIET.load(Ordering::Relaxed) {
        say(message);
    }
}

/// Prints this crate's `tracing` events down to [`LEVEL`]. Each request is one of the level `INFO`.
struct EventPrinter;

impl<S: tracing::Subscriber> Layer<S> for EventPrinter {
    fn enabled(&self, metadata: &tracing::Metadata, _: Context<S>) -> bool {
        *metadata.level() <= *LEVEL.read().unwrap_or_else(PoisonError::into_inner)
            && metadata.target().starts_with("crawler")
    }

    fn on_event(&self, event: &tracing::Event, _: Context<S>) {
        let mut message = String::from(if *event.metadata().level() <= Level::WARN { "warning: " } else { "" });
        event.record(&mut |_: &Field, value: &dyn fmt::Debug| {
            let _ = write!(message, "{value:?}");
        });
        say(message);
    }
}

/// Call it once, before anything is printed.
pub(super) fn set_up(is_quiet: bool, is_verbose: bool) {
    if is_quiet {
        IS_QUIET.store(true, Ordering::Relaxed);
        BARS.set_draw_target(ProgressDrawTarget::hidden());
    }
    let _ = tracing::subscriber::set_global_default(tracing_subscriber::registry().with(EventPrinter));
    if is_verbose {
        set_level(Level::INFO);
    }
}

pub(super) fn set_level(level: Level) {
    *LEVEL.write().unwrap_or_else(PoisonError::into_inner) = level;
    tracing::callsite::rebuild_interest_cache();
}
