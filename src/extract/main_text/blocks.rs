//! Markdown's blocks, and the quotes and list items that they lie in.

use super::inline::{longest_run_of_backticks, push_line_of_paragraph};

/// Each line repeats the marks of all its containers, so deeper ones are not marked.
const MAX_CONTAINERS: usize = 12;

struct Container {
    /// What its first line begins with, until that is written.
    first_mark: Option<String>,
    later_mark: String,
    /// A list item that follows another needs no blank line.
    follows_closely: bool,
}

#[derive(Default)]
pub(super) struct Blocks {
    pub markdown: String,
    containers: Vec<Container>,
    unmarked_containers: usize,
}

impl Blocks {
    pub fn begin_quote(&mut self) {
        self.begin(Container { first_mark: Some("> ".into()), later_mark: "> ".into(), follows_closely: false });
    }

    /// `number` is `None` in a list of bullets.
    pub fn begin_item(&mut self, number: Option<u32>, follows_item: bool) {
        let mark = number.map_or("- ".into(), |number| format!("{number}. "));
        // A list within an item follows that closely, but only one that begins with 1 can interrupt a paragraph.
        let is_in_item = self.containers.last().is_some_and(|outer| outer.later_mark.starts_with(' '));
        let follows_closely = follows_item || (is_in_item && number.is_none_or(|number| number == 1));
        self.begin(Container { later_mark: " ".repeat(mark.len()), first_mark: Some(mark), follows_closely });
    }

    fn begin(&mut self, container: Container) {
        if self.containers.len() < MAX_CONTAINERS {
            self.containers.push(container);
        } else {
            self.unmarked_containers += 1;
        }
    }

    /// Ends the last quote or item. One that has got no block leaves no trace.
    pub fn end_container(&mut self) {
        match self.unmarked_containers.checked_sub(1) {
            Some(fewer) => self.unmarked_containers = fewer,
            None => _ = self.containers.pop(),
        }
    }

    fn begin_block(&mut self) {
        let begun = self.containers.iter().take_while(|container| container.first_mark.is_none()).count();
        if self.markdown.is_empty() {
            return self.push_marks();
        }
        if !self.containers.get(begun).is_some_and(|container| container.follows_closely) {
            let marks: String = self.containers[..begun].iter().map(|container| &*container.later_mark).collect();
            self.markdown.extend(["\n", marks.trim_end()]);
        }
        self.begin_line();
    }

    fn begin_line(&mut self) {
        self.markdown.push('\n');
        self.push_marks();
    }

    fn push_marks(&mut self) {
        for container in &mut self.containers {
            let first_mark = container.first_mark.take();
            self.markdown.push_str(first_mark.as_ref().unwrap_or(&container.later_mark));
        }
    }

    pub fn add_paragraph(&mut self, inline: &str) {
        self.begin_block();
        for (place, line) in inline.split('\n').enumerate() {
            if place > 0 {
                self.markdown.push_str("  ");
                self.begin_line();
            }
            push_line_of_paragraph(&mut self.markdown, line);
        }
    }

    pub fn add_heading(&mut self, level: usize, inline: &str) {
        let mut words = inline.replace('\n', " ");
        // Those at its end would be taken for its closing marks.
        if words.ends_with('#') {
            words.insert(words.len() - 1, '\\');
        }
        self.add_lines([format!("{} {words}", "#".repeat(level)).as_str()]);
    }

    pub fn add_code(&mut self, language: &str, code: &str) {
        let fence = "`".repeat(3.max(longest_run_of_backticks(code) + 1));
        self.add_lines([&*format!("{fence}{language}")].into_iter().chain(code.split('\n')).chain([&*fence]));
    }

    /// One block, whose lines are Markdown already.
    pub fn add_lines<'a>(&mut self, lines: impl IntoIterator<Item = &'a str>) {
        for (place, line) in lines.into_iter().enumerate() {
            if place == 0 {
                self.begin_block()
            } else {
                self.begin_line()
            }
            self.markdown.push_str(line);
        }
    }
}
