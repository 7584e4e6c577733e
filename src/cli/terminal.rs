//! Messages, warnings and live lines on standard error.

use std::fmt::{self, Display, Write as _};
use std::io::{self, Write as _};
use std::sync::LazyLock;

use indicatif::MultiProgress;
use tracing::field::Field;
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

use crate::inspect::figures::{inert, inert_json};

/// The live lines. Messages are printed above them.
pub(super) static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

/// Prints one line on standard error, with its control characters escaped.
pub(super) fn say(message: impl Display) {
    let line = inert(&message.to_string()) + "\n";
    let _ = BARS.suspend(|| io::stderr().write_all(line.as_bytes()));
}

/// Prints `value` on standard output.
pub(super) fn print_json(value: &impl serde::Serialize) -> io::Result<()> {
    writeln!(io::stdout(), "{}", inert_json(serde_json::to_string_pretty(value)?))
}

/// Prints this crate's `tracing` warnings.
struct WarningPrinter;

impl<S: tracing::Subscriber> Layer<S> for WarningPrinter {
    fn enabled(&self, metadata: &tracing::Metadata, _: Context<S>) -> bool {
        *metadata.level() <= tracing::Level::WARN && metadata.target().starts_with("crawler")
    }

    fn on_event(&self, event: &tracing::Event, _: Context<S>) {
        let mut message = String::from("warning: ");
        event.record(&mut |_: &Field, value: &dyn fmt::Debug| {
            let _ = write!(message, "{value:?}");
        });
        say(message);
    }
}

pub(super) fn show_warnings() {
    let _ = tracing::subscriber::set_global_default(tracing_subscriber::registry().with(WarningPrinter));
}
