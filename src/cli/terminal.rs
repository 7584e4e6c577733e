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

/// Prints one line.
pub(super) fn say(message: impl Display) {
    let line = inert(&message.to_string()) + "\n";
    BARS.suspend(|| _ = io::stderr().write_all(line.as_bytes()));
}

/// Prints `value` on standard output.
pub(super) fn print_json(value: &impl serde::Serialize) -> io::Result<()> {
    writeln!(io::stdout(), "{}", inert_json(serde_json::to_string_pretty(value)?))
}

struct Warnings;

impl<S: tracing::Subscriber> Layer<S> for Warnings {
    fn enabled(&self, about: &tracing::Metadata, _: Context<S>) -> bool {
        *about.level() <= tracing::Level::WARN && about.target().starts_with("crawler")
    }

    fn on_event(&self, event: &tracing::Event, _: Context<S>) {
        let mut message = String::from("warning: ");
        event.record(&mut |_: &Field, value: &dyn fmt::Debug| _ = write!(message, "{value:?}"));
        say(message);
    }
}

pub(super) fn show_warnings() {
    _ = tracing::subscriber::set_global_default(tracing_subscriber::registry().with(Warnings));
}
