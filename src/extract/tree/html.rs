//! An element as HTML again (HTML Standard, 13.3).
//!
//! The hash of a page's `--content` is made from this, and is stored. So the order of attributes must stay as it is.

use super::{Element, Step};

#[rustfmt::skip]
fn has_end_tag(element: Element) -> bool {
    !element.is_html() || !matches!(
        element.name(),
        "area" | "base" | "basefont" | "bgsound" | "br" | "col" | "embed" | "frame" | "hr" | "img" | "input" | "keygen"
            | "link" | "meta" | "param" | "source" | "track" | "wbr"
    )
}

fn holds_raw_text(element: Element) -> bool {
    element.is_html()
        && matches!(element.name(), "iframe" | "noembed" | "noframes" | "plaintext" | "script" | "style" | "xmp")
}

fn push_escaped(html: &mut String, text: &str, is_attribute: bool) {
    for letter in text.chars() {
        match letter {
            '&' => html.push_str("&amp;"),
            '<' => html.push_str("&lt;"),
            '>' => html.push_str("&gt;"),
            '\u{a0}' => html.push_str("&nbsp;"),
            '"' if is_attribute => html.push_str("&quot;"),
            _ => html.push(letter),
        }
    }
}

fn push_start_tag(html: &mut String, element: Element) {
    let mut attributes = Vec::from_iter(element.attributes());
    attributes.sort_by_key(|&(name, _)| name);
    attributes.dedup_by_key(|&mut (name, _)| name);
    html.extend(["<", element.name()]);
    for (name, value) in attributes {
        html.extend([" ", name, "=\""]);
        push_escaped(html, value, true);
        html.push('"');
    }
    html.push('>');
}

impl Element<'_> {
    /// Its comments are empty.
    pub fn html(self) -> String {
        let mut html = String::new();
        let mut is_raw = false;
        for step in [Step::Enter(self)].into_iter().chain(self.walk()).chain([Step::Leave(self)]) {
            match step {
                Step::Enter(element) => push_start_tag(&mut html, element),
                Step::Leave(element) if has_end_tag(element) => html.extend(["</", element.name(), ">"]),
                Step::Leave(_) => {}
                Step::Text(text) if is_raw => html.push_str(text),
                Step::Text(text) => push_escaped(&mut html, text, false),
                Step::Comment => html.push_str("<!---->"),
            }
            is_raw = matches!(step, Step::Enter(element) if holds_raw_text(element));
        }
        html
    }
}
