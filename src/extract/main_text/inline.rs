//! The words of one paragraph, heading or cell, as Markdown that a CommonMark parser reads back as it was.

use std::ops::Range;
use std::rc::Rc;

/// They nest in this order, the first outermost.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Style {
    Struck,
    Bold,
    Italic,
    Superscript,
    Subscript,
}

const USUAL_MARK_BYTES: usize = 32;
const STYLES: [Style; 5] = [Style::Struck, Style::Bold, Style::Italic, Style::Superscript, Style::Subscript];

/// What the elements around some words make of them.
#[derive(Clone, Default, PartialEq)]
pub(super) struct Look {
    pub styles: [bool; STYLES.len()],
    pub is_code: bool,
    /// A whole URL.
    pub link: Option<Rc<str>>,
}

enum Content {
    /// Their place in [`Inline::words`].
    Words(Range<usize>),
    Image {
        description: String,
        url: String,
    },
    LineBreak,
}

struct Run {
    content: Content,
    look: Look,
}

/// Neither of its ends is a space or a line break, and no two of those follow each other.
#[derive(Default)]
pub(super) struct Inline {
    runs: Vec<Run>,
    /// Those of all runs, with single spaces.
    words: String,
    /// What comes before the next words, if any do.
    gap: Option<Gap>,
}

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Gap {
    Space,
    LineBreak,
}

impl Look {
    pub fn with(&self, style: Style) -> Self {
        let mut look = self.clone();
        look.styles[style as usize] = true;
        look
    }

    /// Markdown's marks cannot begin or end with a space, so a space has only what both of its neighbours have.
    fn shared_with(&self, other: &Self) -> Self {
        let mut is_shared = self.link == other.link;
        let link = self.link.clone().filter(|_| is_shared);
        // Where an outer mark ends, all those within it end too.
        let styles = std::array::from_fn(|place| {
            is_shared &= self.styles[place] == other.styles[place];
            is_shared && self.styles[place]
        });
        Self { styles, is_code: is_shared && self.is_code && other.is_code, link }
    }
}

fn is_invisible(letter: char) -> bool {
    letter.is_control() || matches!(letter, '\u{ad}' | '\u{200b}' | '\u{feff}' | '\u{e000}'..='\u{f8ff}')
}

impl Inline {
    pub fn is_empty(&self) -> bool {
        self.runs.is_empty()
    }

    pub fn ends_in_line_break(&self) -> bool {
        self.gap == Some(Gap::LineBreak)
    }

    pub fn add_space(&mut self) {
        self.gap.get_or_insert(Gap::Space);
    }

    pub fn add_line_break(&mut self) {
        self.gap = Some(Gap::LineBreak);
    }

    pub fn add_text(&mut self, text: &str, look: &Look) {
        for (place, word) in text.split(char::is_whitespace).enumerate() {
            if place > 0 {
                self.add_space();
            }
            for part in word.split(is_invisible).filter(|part| !part.is_empty()) {
                self.close_gap(look);
                self.add_words(part, look);
            }
        }
    }

    pub fn add_image(&mut self, description: &str, url: String, look: &Look) {
        // An image that is loaded late often has a copy for browsers without scripts.
        if matches!(self.runs.last(), Some(Run { content: Content::Image { url: last, .. }, .. }) if *last == url) {
            return;
        }
        let look = Look { link: look.link.clone(), ..Look::default() };
        self.close_gap(&look);
        let description = description.split_whitespace().collect::<Vec<_>>().join(" ").replace(is_invisible, "");
        self.runs.push(Run { content: Content::Image { description, url }, look });
    }

    fn close_gap(&mut self, next: &Look) {
        let (Some(gap), Some(last)) = (self.gap.take(), self.runs.last()) else { return };
        match gap {
            Gap::Space if last.look == *next => self.add_words(" ", next),
            Gap::Space => self.add_words(" ", &last.look.shared_with(next)),
            Gap::LineBreak => {
                let look = Look { is_code: false, ..last.look.shared_with(next) };
                self.runs.push(Run { content: Content::LineBreak, look });
            }
        }
    }

    fn add_words(&mut self, words: &str, look: &Look) {
        let start = self.words.len();
        self.words.push_str(words);
        match self.runs.last_mut() {
            Some(Run { content: Content::Words(place), look: last }) if last == look => place.end = self.words.len(),
            _ => self.runs.push(Run { content: Content::Words(start..self.words.len()), look: look.clone() }),
        }
    }

    /// Empties it. Each line break is a line feed in the result, whose lines may still look like the start of a block.
    pub fn take_markdown(&mut self) -> String {
        let mut markdown = String::with_capacity(self.words.len() + self.runs.len() * USUAL_MARK_BYTES);
        for group in self.runs.chunk_by(|one, other| one.look.link == other.look.link) {
            let Some(url) = &group[0].look.link else {
                self.push_styled(&mut markdown, group, &STYLES, None);
                continue;
            };
            if markdown.ends_with('!') {
                markdown.insert(markdown.len() - 1, '\\');
            }
            markdown.push('[');
            self.push_styled(&mut markdown, group, &STYLES, None);
            markdown.push(']');
            push_destination(&mut markdown, url);
        }
        self.clear();
        markdown
    }

    pub fn clear(&mut self) {
        self.runs.clear();
        self.words.clear();
        self.gap = None;
    }

    /// The first letter that `runs` give, if that is not a mark. `styles` are those that are still to be marked.
    fn first_letter(&self, runs: &[Run], styles: &[Style]) -> Option<char> {
        let Run { content, look } = runs.first()?;
        match content {
            Content::Words(place) if !look.is_code && styles.iter().all(|&style| !look.styles[style as usize]) => {
                self.words[place.clone()].chars().next()
            }
            _ => Some('<'),
        }
    }

    /// Writes `runs` with the marks of `styles`. `next` is the letter that will follow them, unless that is a mark.
    fn push_styled(&self, markdown: &mut String, runs: &[Run], styles: &[Style], next: Option<char>) {
        let is_styled = runs.iter().any(|run| run.look.styles.contains(&true));
        let Some((&style, inner_styles)) = styles.split_first().filter(|_| is_styled) else {
            return runs.iter().for_each(|run| self.push_run(markdown, run));
        };
        let mut rest = runs;
        for group in runs.chunk_by(|one, other| one.look.styles[style as usize] == other.look.styles[style as usize]) {
            rest = &rest[group.len()..];
            let next = self.first_letter(rest, styles).or(next);
            if !group[0].look.styles[style as usize] {
                self.push_styled(markdown, group, inner_styles, next);
                continue;
            }
            let mut inner = String::new();
            self.push_styled(&mut inner, group, inner_styles, None);
            let (stars, tag) = match style {
                Style::Struck => ("", "del"),
                Style::Bold => ("**", "strong"),
                Style::Italic => ("*", "em"),
                Style::Superscript => ("", "sup"),
                Style::Subscript => ("", "sub"),
            };
            if !stars.is_empty() && takes_stars(markdown.chars().next_back(), &inner, next) {
                markdown.extend([stars, &inner, stars]);
            } else {
                markdown.extend(["<", tag, ">", &inner, "</", tag, ">"]);
            }
        }
    }

    fn push_run(&self, markdown: &mut String, Run { content, look }: &Run) {
        match content {
            Content::Words(place) if look.is_code => {
                let code = &self.words[place.clone()];
                let fence = "`".repeat(longest_run_of_backticks(code) + 1);
                let padding =
                    if code.contains('`') || (code.starts_with(' ') && code.ends_with(' ')) { " " } else { "" };
                markdown.extend([&fence, padding, code, padding, &fence]);
            }
            Content::Words(place) => push_escaped(markdown, &self.words[place.clone()]),
            Content::Image { description, url } => {
                markdown.push_str("![");
                push_escaped(markdown, description);
                markdown.push(']');
                push_destination(markdown, url);
            }
            Content::LineBreak => markdown.push('\n'),
        }
    }
}

/// Whether stars around `inner` would be read as emphasis (CommonMark, 6.2). They are not between a letter and a sign,
/// which is common in Chinese, since that has no spaces.
fn takes_stars(before: Option<char>, inner: &str, after: Option<char>) -> bool {
    let is_gap =
        |outside: Option<char>| outside.is_none_or(|letter| letter.is_whitespace() || letter.is_ascii_punctuation());
    let opens = is_gap(before) || inner.starts_with(char::is_alphanumeric);
    let closes = is_gap(after) || inner.ends_with(char::is_alphanumeric);
    // Stars that meet, or lie within others, can pair up in another way.
    opens && closes && before != Some('*') && !inner.contains('*')
}

pub(super) fn longest_run_of_backticks(code: &str) -> usize {
    code.split(|letter| letter != '`').map(str::len).max().unwrap_or(0)
}

/// Whether an `&` before `text` would begin a character reference.
fn is_reference(text: &str) -> bool {
    text.trim_start_matches(|letter: char| letter.is_ascii_alphanumeric() || letter == '#').starts_with(';')
}

/// It escapes only what could be taken for markup, so that the text stays easy to read.
fn push_escaped(markdown: &mut String, text: &str) {
    let mut start = 0;
    for (place, byte) in text.bytes().enumerate() {
        let after = || &text[place + 1..];
        let is_markup = match byte {
            b'\\' | b'*' | b'[' | b']' | b'`' => true,
            b'_' => !(text[..place].ends_with(char::is_alphanumeric) && after().starts_with(char::is_alphanumeric)),
            b'<' => !after().starts_with(' '),
            b'&' => is_reference(after()),
            // One after a space cannot end what is struck out.
            b'~' => !text[..place].ends_with(' '),
            _ => false,
        };
        if is_markup {
            markdown.extend([&text[start..place], "\\"]);
            start = place;
        }
    }
    markdown.push_str(&text[start..]);
}

fn push_destination(markdown: &mut String, url: &str) {
    let needs_care = |byte: u8| matches!(byte, b'(' | b')' | b' ' | b'\\' | b'|' | b'`' | b'<' | b'>' | b'*' | b'&');
    if !url.bytes().any(needs_care) {
        return markdown.extend(["(", url, ")"]);
    }
    let has_one_pair = url.matches(['(', ')']).eq(["(", ")"]);
    markdown.push('(');
    for (place, letter) in url.char_indices() {
        match letter {
            '(' | ')' if has_one_pair => markdown.push(letter),
            '(' | ')' | ' ' | '\\' | '|' | '`' | '<' | '>' | '*' => {
                markdown.push_str(&format!("%{:02X}", letter as u8))
            }
            '&' if is_reference(&url[place + 1..]) => markdown.push_str("\\&"),
            _ => markdown.push(letter),
        }
    }
    markdown.push(')');
}

/// `line` of a paragraph, so that it begins no other block.
pub(super) fn push_line_of_paragraph(markdown: &mut String, line: &str) {
    let is_alone = |rest: &str| rest.is_empty() || rest.starts_with(' ');
    let after_digits = line.trim_start_matches(|letter: char| letter.is_ascii_digit());
    let is_numbered = after_digits.len() < line.len() && after_digits.strip_prefix(['.', ')']).is_some_and(is_alone);
    let is_rule = line.chars().all(|letter| "-=|: ".contains(letter));
    let is_marked = line.starts_with('>')
        || line.strip_prefix(['-', '+']).is_some_and(is_alone)
        || (line.starts_with('#') && is_alone(line.trim_start_matches('#')));
    if is_numbered {
        markdown.extend([&line[..line.len() - after_digits.len()], "\\", after_digits]);
    } else {
        markdown.extend([if is_rule || is_marked { "\\" } else { "" }, line]);
    }
}
