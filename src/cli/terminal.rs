//! Messages, warnings and live lines on standard error, and how figures are written.

use std::fmt::{self, Display, Write as _};
use std::io::{self, Write as _};
use std::sync::LazyLock;

use indicatif::{HumanCount, MultiProgress};
use tracing::field::Field;
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

/// The live lines. Messages are printed above them.
pub(super) static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

/// `text` with everything that a terminal would act on written as an escape.
pub(super) fn inert(text: &str) -> String {
    let mut inert = String::with_capacity(text.len());
    for letter in text.chars() {
        match letter.is_control() || matches!(letter, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}') {
            true => inert.extend(letter.escape_default()),
            false => inert.push(letter),
        }
    }
    inert
}

/// Prints one line.
pub(super) fn say(message: impl Display) {
    let line = inert(&message.to_string()) + "\n";
    BARS.suspend(|| _ = io::stderr().write_all(line.as_bytes()));
}

/// Prints `value` on standard output.
pub(super) fn print_json(value: &impl serde::Serialize) -> io::Result<()> {
    writeln!(io::stdout(), "{}", serde_json::to_string_pretty(value)?)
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

/// `1 page`, `2,000 pages`.
pub(super) fn counted(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", HumanCount(count), if count == 1 { "" } else { "s" })
}

pub(super) fn percent(ratio: f64) -> String {
    format!("{:.1}%", ratio * 100.0)
}

/// A rate or an expectation, which may be very small.
pub(super) fn small(number: f64) -> String {
    match number {
        0.0 => "0".into(),
        ..0.01 => format!("{number:.1e}").replace(".0e", "e"),
        _ => format!("{number:.2}"),
    }
}
