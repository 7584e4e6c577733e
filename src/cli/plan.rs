//! `crawler filter plan`.

use std::io::{self, Write};

use clap::Args;
use indicatif::{HumanBytes, HumanCount};

use super::Failure;
use super::terminal::print_json;
use super::values::{count, rate, size};
use crate::filter::plan::{FilterSize, PlanInput};

/// Work out a filter's size, capacity or error rate from the other two
#[derive(Args)]
#[command(
    after_help = "Examples:\n  crawler filter plan --capacity 1e10 --error-rate 0.0001\n  crawler filter plan --memory 8GiB --error-rate 1e-7"
)]
pub(super) struct PlanArgs {
    /// The number of keys, such as 1e10, 10_000_000 or 10M
    #[arg(long, value_name = "N", value_parser = count::<u64>)]
    capacity: Option<u64>,
    /// The false-positive rate, such as 1e-7 or 0.01%
    #[arg(long, value_name = "RATE", value_parser = rate)]
    error_rate: Option<f64>,
    /// The size, such as 512MiB or 8GB
    #[arg(long, value_name = "SIZE", value_parser = size)]
    memory: Option<u64>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

fn row(name: &str, size: Option<&FilterSize>) -> String {
    let Some(&FilterSize { capacity, bytes, bits_per_key, true_error_rate: rate, .. }) = size else {
        return format!("{name:<9} none fits");
    };
    let rate = if rate >= 1e-5 { format!("{:.6}%", rate * 100.0) } else { format!("{rate:.2e}") };
    format!(
        "{name:<9} {:>18} {:>11} {bits_per_key:>10.2} {rate:>15}",
        HumanCount(capacity).to_string(),
        HumanBytes(bytes).to_string()
    )
}

pub(super) fn run(args: &PlanArgs) -> Result<(), Failure> {
    let given = match (args.capacity, args.error_rate, args.memory) {
        (Some(capacity), Some(error_rate), None) => PlanInput::CapacityAndRate { capacity, error_rate },
        (Some(capacity), None, Some(memory)) => PlanInput::CapacityAndMemory { capacity, memory },
        (None, Some(error_rate), Some(memory)) => PlanInput::RateAndMemory { error_rate, memory },
        _ => return Err(Failure::Usage("give two of --capacity, --error-rate and --memory".into())),
    };
    let plan = given.plan()?;
    if args.json {
        return Ok(print_json(&plan)?);
    }
    let mut out = io::stdout();
    writeln!(out, "{:<9} {:>18} {:>11} {:>10} {:>15}", "Kind", "Keys", "Size", "Bits a key", "Rate when full")?;
    writeln!(out, "{}", row("classic", Some(&plan.classic.size)))?;
    writeln!(out, "{}", row("scalable", plan.scalable.as_ref()))?;
    writeln!(out, "{}", row("fixed", plan.fixed.as_ref()))?;
    let bits = HumanCount(plan.classic.bits);
    let hashes = plan.classic.hashes;
    writeln!(
        out,
        "\nThe classic filter is the textbook's, with {bits} bits and {hashes} hashes. `reserve` makes the other two."
    )?;
    Ok(())
}
