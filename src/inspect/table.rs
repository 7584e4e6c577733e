//! Rows as text, JSON Lines or CSV.

use std::io::{self, Write};

use serde_json::Value;

use super::figures::{inert, inert_json};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub(crate) enum Format {
    /// A line for each row, with the main fields between tabs
    Text,
    /// A JSON object on each line
    #[value(alias = "json")]
    Jsonl,
    /// With a heading, and safe to open in a spreadsheet
    Csv,
}

pub(crate) struct Table<W: Write> {
    format: Format,
    columns: Vec<String>,
    /// How many of the columns are in the text form.
    text_columns: usize,
    /// How many have been written.
    pub rows: u64,
    out: io::BufWriter<W>,
}

fn cell_text(cell: &Value) -> String {
    match cell {
        Value::Null => String::new(),
        Value::String(text) => inert(text),
        other => inert(&other.to_string()),
    }
}

/// A spreadsheet takes a cell that starts with one of these for a formula, unless an apostrophe comes first.
fn escape_formula(text: String) -> String {
    if text.trim_start().starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']) {
        format!("'{text}")
    } else {
        text
    }
}

impl<W: Write> Table<W> {
    pub fn new(out: W, format: Format) -> Self {
        Self { format, columns: Vec::new(), text_columns: 1, rows: 0, out: io::BufWriter::with_capacity(64 << 10, out) }
    }

    /// Sets the columns, of which the text format shows the first `text_columns`, and writes a CSV heading.
    pub fn begin(&mut self, columns: &[&str], text_columns: usize) -> io::Result<()> {
        self.columns = columns.iter().map(|&name| name.to_owned()).collect();
        self.text_columns = text_columns;
        if self.format == Format::Csv {
            self.write_csv_row(self.columns.clone())?;
        }
        Ok(())
    }

    /// Text is always quoted, so that a spreadsheet which splits at semicolons does not start a cell inside it.
    fn write_csv_row(&mut self, cells: Vec<String>) -> io::Result<()> {
        let mut writer = csv::WriterBuilder::new()
            .quote_style(csv::QuoteStyle::NonNumeric)
            .buffer_capacity(1024)
            .from_writer(Vec::new());
        writer.write_record(cells.into_iter().map(escape_formula))?;
        self.out.write_all(&writer.into_inner().map_err(|error| error.into_error())?)
    }

    /// Writes `row`, a JSON object. In JSON Lines it keeps fields that are not among the columns. In text
    /// it ends at the first column that it lacks.
    pub fn row(&mut self, row: &Value) -> io::Result<()> {
        self.rows += 1;
        let cells = self.columns.iter().map(|name| cell_text(&row[name]));
        match self.format {
            Format::Text => {
                let present = self.columns.iter().take(self.text_columns).take_while(|name| row.get(name).is_some());
                writeln!(self.out, "{}", cells.take(present.count()).collect::<Vec<_>>().join("\t"))
            }
            Format::Jsonl => writeln!(self.out, "{}", inert_json(row.to_string())),
            Format::Csv => self.write_csv_row(cells.collect()),
        }
    }

    /// Writes a row whose only text column is `url`. `row` is called only for the other formats.
    pub fn url_row(&mut self, url: &str, row: impl FnOnce() -> Value) -> io::Result<()> {
        if self.format != Format::Text {
            return self.row(&row());
        }
        self.rows += 1;
        writeln!(self.out, "{url}")
    }

    /// For the text format: lines that belong to the last row.
    pub fn add_lines(&mut self, text: &str) -> io::Result<()> {
        text.lines().try_for_each(|line| writeln!(self.out, "{}", inert(&line.replace('\t', "    "))))
    }

    pub fn format(&self) -> Format {
        self.format
    }

    pub fn finish(mut self) -> io::Result<()> {
        self.out.flush()
    }
}
