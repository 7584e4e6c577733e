//! Tables of data, as GitHub's Markdown writes them. That has no merged cells, so each cell goes to its first column.

use crate::extract::tree::Element;

const MAX_COLUMNS: usize = 100;
/// A cell that spans rows is repeated in each, unless it is longer than this.
const MAX_REPEATED_BYTES: usize = 300;
/// In a table without headings, a longer cell is a part of the page's layout.
const MAX_DATA_BYTES: usize = 1000;

fn children_named<'a>(parent: Element<'a>, names: &[&str]) -> impl Iterator<Item = Element<'a>> {
    parent.child_elements().filter(|child| names.contains(&child.name()))
}

pub(super) fn rows_of(table: Element<'_>) -> impl Iterator<Item = Element<'_>> {
    children_named(table, &["thead", "tbody", "tfoot"]).flat_map(|part| children_named(part, &["tr"]))
}

pub(super) fn cells_of(row: Element<'_>) -> impl Iterator<Item = Element<'_>> {
    children_named(row, &["td", "th"])
}

fn is_heading(cell: Element) -> bool {
    let part = cell.parent().and_then(|row| row.parent());
    cell.name() == "th" || part.is_some_and(|part| part.name() == "thead")
}

/// Otherwise it lays out the page, or has what no cell of Markdown can hold.
pub(super) fn holds_data(table: Element) -> bool {
    let mut inner = table.elements().skip(1);
    if table.attribute("role") == Some("presentation") || inner.any(|it| matches!(it.name(), "table" | "pre" | "h1")) {
        return false;
    }
    let cells = || rows_of(table).flat_map(cells_of);
    let is_short = |cell: Element| cell.texts().map(|text| text.trim().len()).sum::<usize>() <= MAX_DATA_BYTES;
    let has_columns = rows_of(table).any(|row| cells_of(row).nth(1).is_some());
    has_columns && (cells().any(is_heading) || (rows_of(table).nth(1).is_some() && cells().all(is_short)))
}

#[derive(Default)]
pub(super) struct Grid {
    lines: Vec<String>,
    has_heading: bool,
    columns: usize,
    /// By column, the text of a cell above that reaches further down, and through how many more rows.
    from_above: Vec<(String, usize)>,
}

impl Grid {
    /// Each cell comes with its Markdown. Tells how many bytes that has added.
    pub fn add_row(&mut self, cells: Vec<(Element, String)>) -> usize {
        if self.lines.is_empty() {
            self.has_heading = cells.iter().all(|(cell, text)| is_heading(*cell) || text.is_empty());
        }
        let mut row = Vec::new();
        for (cell, text) in cells {
            while self.from_above.get(row.len()).is_some_and(|&(_, rows)| rows > 0) {
                row.push(self.take_from_above(row.len()));
            }
            let span = |name| cell.attribute(name).and_then(|span| span.trim().parse::<usize>().ok()).unwrap_or(1);
            // A span of 0 rows reaches to the end.
            let more_rows = span("rowspan").wrapping_sub(1);
            let mut text = text.replace('|', "\\|").replace('\n', "<br>");
            for _ in 0..span("colspan").min(MAX_COLUMNS.saturating_sub(row.len())).max(1) {
                if more_rows > 0 && row.len() < MAX_COLUMNS {
                    self.from_above.resize(self.from_above.len().max(row.len() + 1), Default::default());
                    let repeated = if text.len() <= MAX_REPEATED_BYTES { text.clone() } else { String::new() };
                    self.from_above[row.len()] = (repeated, more_rows);
                }
                row.push(std::mem::take(&mut text));
            }
        }
        while self.from_above.iter().skip(row.len()).any(|&(_, rows)| rows > 0) {
            row.push(self.take_from_above(row.len()));
        }
        if row.iter().all(String::is_empty) {
            return 0;
        }
        self.columns = self.columns.max(row.len());
        self.lines.push_mut(format!("| {} |", row.join(" | "))).len() + row.len()
    }

    fn take_from_above(&mut self, column: usize) -> String {
        let (text, rows) = &mut self.from_above[column];
        if *rows == 0 {
            return String::new();
        }
        *rows -= 1;
        text.clone()
    }

    pub fn into_lines(mut self) -> Vec<String> {
        if self.lines.is_empty() {
            return Vec::new();
        } else if !self.has_heading {
            self.lines.insert(0, "|".into());
        }
        // The heading must have as many cells as the line under it. Other rows may have fewer.
        let cells = self.lines[0].matches('|').count() - self.lines[0].matches("\\|").count() - 1;
        self.lines[0] += &" |".repeat(self.columns - cells);
        self.lines.insert(1, format!("|{}", " - |".repeat(self.columns)));
        self.lines
    }
}
