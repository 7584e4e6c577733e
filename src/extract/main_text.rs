//! A page's main content as Markdown, for `--text`.
//!
//! dom_smoothie, a port of Firefox's reader view, finds the content, and dom_query writes it. Both recurse, both take
//! time that grows faster than the page, and neither can be interrupted, so they only get trees within the limits.

use std::cell::Cell;
use std::time::{Duration, Instant};

use dom_query::{Document, NodeData, NodeId, NodeRef, Selection};
use dom_smoothie::{Config, Readability};
use html5ever::tendril::TendrilSink;
use html5ever::tree_builder::{Tracer, TreeBuilderOpts};

use super::Source;

/// A longer text is cut. Nested quotes can make it a hundred times as long as its page.
const MAX_TEXT_BYTES: usize = 4 << 20;
const PIECE_BYTES: usize = 2048;
const MAX_PARSE_TIME: Duration = Duration::from_secs(2);
const MAX_NODES: usize = 200_000;
const MAX_DEPTH: usize = 128;
/// The most attributes on one element.
const MAX_ATTRIBUTES: usize = 256;
/// The most elements and attributes that the parser may hold open. It copies them when it mends misnested tags.
const MAX_OPEN_ITEMS: usize = 2048;
/// The most that the nodes may cost together. A node costs its size times its depth, as each ancestor reads it again.
const MAX_COST: usize = 200_000_000;
/// What each node, attribute and line adds to a size, beside its bytes.
const ITEM_BYTES: usize = 32;
const NODES_BETWEEN_CHECKS: usize = 4096;
/// Where dom_smoothie leaves the content in the document.
const CONTENT_SELECTOR: &str = "#readability-page-1";

/// The page's main heading and main content, without images and without the targets of links.
///
/// If the user has chosen a part of the page, its markup is taken whole. `None` if there is no text, or past a limit.
pub(crate) fn main_text(source: &Source, chosen_part: Option<&str>) -> Option<String> {
    let mut text = match chosen_part {
        Some(markup) => markdown_of_all(markup)?,
        None => markdown(&source.decode(&source.bytes))?,
    };
    text.truncate(text.floor_char_boundary(MAX_TEXT_BYTES));
    Some(text)
}

fn markdown(html: &str) -> Option<String> {
    let page = parse(html)?;
    prepare_page(&page);
    let heading = take_main_heading(&page);
    match (heading, main_content(page)) {
        (Some(heading), Some(content)) => Some(format!("{heading}\n\n{content}")),
        (heading, content) => heading.or(content),
    }
}

fn markdown_of_all(html: &str) -> Option<String> {
    let page = parse(html)?;
    page.select("script, style, svg, template").remove();
    write(&page.select_single("body"))
}

fn main_content(page: Document) -> Option<String> {
    // Without a title, dom_smoothie does not compare each heading with it, which takes quadratic time.
    page.select("title, meta").remove();
    page.select("h1").rename("h2");
    page.select(CONTENT_SELECTOR).remove_attr("id");

    // A class names the language of a code block. JSON-LD only gives metadata, which is not used.
    let config = Config { keep_classes: true, disable_json_ld: true, ..Config::default() };
    let mut reader = Readability::with_document(page, None, Some(config)).ok()?;
    reader.parse().ok()?;
    write(&reader.doc.select_single(CONTENT_SELECTOR))
}

fn write(content: &Selection) -> Option<String> {
    if content.text().trim().is_empty() {
        return None;
    }
    prepare_content(content);
    Some(content.nodes().first()?.md(None).to_string())
}

/// Feeds the page to the parser in pieces, and gives up as soon as it passes a limit.
fn parse(mut html: &str) -> Option<Document> {
    // No script runs here, so what stands in `noscript` is markup.
    let tree_builder = TreeBuilderOpts { scripting_enabled: false, ..Default::default() };
    let options = html5ever::ParseOpts { tree_builder, ..Default::default() };
    let mut parser = html5ever::parse_document(Document::default(), options);
    let started = Instant::now();
    let mut checked_nodes = 0;
    while !html.is_empty() {
        let (piece, rest) = html.split_at(html.floor_char_boundary(PIECE_BYTES));
        html = rest;
        parser.process(piece.into());
        let page = &parser.tokenizer.sink.sink;
        let open = OpenItemCounter { page, count: Cell::new(0) };
        parser.tokenizer.sink.trace_handles(&open);
        if open.count.get() > MAX_OPEN_ITEMS || page.tree.len() > MAX_NODES || started.elapsed() > MAX_PARSE_TIME {
            return None;
        }
        if page.tree.len() > checked_nodes + NODES_BETWEEN_CHECKS {
            checked_nodes = page.tree.len();
            if !is_within_limits(page) {
                return None;
            }
        }
    }
    Some(parser.finish()).filter(is_within_limits)
}

struct OpenItemCounter<'a> {
    page: &'a Document,
    count: Cell<usize>,
}

impl Tracer for OpenItemCounter<'_> {
    type Handle = NodeId;

    fn trace_handle(&self, id: &NodeId) {
        let attributes = self.page.tree.get_unchecked(id).element_ref().map_or(0, |element| element.attrs.len());
        self.count.set(self.count.get() + 1 + attributes);
    }
}

fn is_within_limits(page: &Document) -> bool {
    let mut cost = 0;
    let mut pending = vec![(page.root(), 0)];
    while let Some((node, depth)) = pending.pop() {
        let attributes = node.element_ref().map_or(0, |element| element.attrs.len());
        cost += depth * (ITEM_BYTES + node.query_or(0, |node| size(&node.data)));
        if depth > MAX_DEPTH || attributes > MAX_ATTRIBUTES || cost > MAX_COST {
            return false;
        }
        pending.extend(node.children_it(false).map(|child| (child, depth + 1)));
    }
    true
}

fn size(node: &NodeData) -> usize {
    match node {
        NodeData::Text { contents } => contents.len() + ITEM_BYTES * contents.matches('\n').count(),
        NodeData::Element(element) => element.attrs.iter().map(|attribute| ITEM_BYTES + attribute.value.len()).sum(),
        _ => 0,
    }
}

/// Corrects what dom_smoothie would wrongly keep or drop.
fn prepare_page(page: &Document) {
    // On a short page, dom_smoothie keeps everything.
    page.select("nav, [role=navigation], svg, template").remove();
    // It would copy the base URL, however long, into each link.
    page.select("base").remove();
    // It takes a heading of the class `section-header`, or a `comment` in highlighted code, for clutter.
    page.select("h1, h2, h3, h4, h5, h6, pre span").remove_attrs(&["class", "id"]);
    // It takes a heading that is a link for navigation.
    page.select(":is(h1, h2, h3, h4, h5, h6) a").rename("span");
}

/// Removes the main heading and returns it as Markdown. dom_smoothie would drop it as a repetition of the title.
fn take_main_heading(page: &Document) -> Option<String> {
    let title = words(page.select_single("title").nodes().first());
    let starts_title = |heading: &&NodeRef| {
        let text = words(Some(heading));
        !text.is_empty() && title.starts_with(&text)
    };
    let headings = page.select("h1, h2");
    let in_content = page.select_single("main h1, article h1");
    let anywhere = page.select_single("h1");
    let like_title = headings.nodes().iter().find(starts_title);
    let heading = in_content.nodes().first().or(like_title).or(anywhere.nodes().first())?;
    Selection::from(*heading).select("button, script, style").remove();
    let text = words(Some(heading));
    if text.is_empty() {
        return None;
    }
    heading.remove_from_parent();
    // `md` writes only a node's children, and escapes their text.
    heading.set_text(text);
    Some(format!("# {}", heading.md(None)))
}

fn words(node: Option<&NodeRef>) -> String {
    let Some(node) = node else { return String::new() };
    node.formatted_text().split_whitespace().collect::<Vec<_>>().join(" ")
}

/// Drops images and the targets of links, and separates the words that dom_query 0.29 would run together.
fn prepare_content(content: &Selection) {
    content.select("img").remove();
    content.select("a").rename("span");
    for caption in content.select("table > caption").nodes() {
        if let Some(table) = caption.parent() {
            table.insert_before(caption);
        }
    }
    content.select("address, caption, dd, details, dt, figcaption, figure, header, main, summary").rename("div");
    for line_break in content.select("pre br").nodes() {
        line_break.replace_with(&line_break.tree.new_text("\n"));
    }
    // A table whose rows differ in length is written as lines of text.
    for cell in content.select("td, th").nodes() {
        cell.append_child(&cell.tree.new_text(" "));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_short_page_keeps_its_heading_and_loses_its_navigation() {
        let html = "<title>Blue Widget</title><nav><a href=/>Home</a></nav>\
            <h1>Blue Widget</h1><p>It costs $5. Order now!</p><footer>Copyright</footer>";
        assert_eq!(markdown(html).unwrap(), "# Blue Widget\n\nIt costs $5. Order now!");
        assert_eq!(markdown("<h1>Sold out</h1>").unwrap(), "# Sold out");
    }

    #[test]
    fn headings_lists_code_and_tables_are_kept() {
        let html = "<h2 class=section-header><a href=#use>Use</a></h2><ul><li>one<li>two</ul>\
            <pre><code class=language-rust>a();<br>b();</code></pre><table><tr><th>K<th>V<tr><td>x<td>1</table>";
        let text = markdown(html).unwrap();
        for part in ["## Use\n", "- one\n- two\n", "```rust\na();\nb();\n```", "| K | V |\n| - | - |\n| x | 1 |"] {
            assert!(text.contains(part), "{part:?} is not in {text:?}");
        }
    }

    #[test]
    fn links_keep_their_words_and_images_are_dropped() {
        assert_eq!(markdown("<p>See <a href=../a>this</a>.<img src=a.png alt=picture>").unwrap(), "See this.");
    }

    #[test]
    fn terms_and_definitions_stay_apart() {
        assert_eq!(markdown("<dl><dt>Size<dd>Large</dl>").unwrap(), "Size\n\nLarge");
    }

    #[test]
    fn a_page_without_words_has_no_text() {
        for html in ["", " ", "<title>App</title><div id=app></div><script>run()</script>", "<img src=a.png>"] {
            assert_eq!(markdown(html), None, "{html}");
        }
    }

    #[test]
    fn a_page_past_a_limit_has_no_text() {
        assert!(markdown(&"<blockquote>x".repeat(MAX_DEPTH - 3)).is_some());
        assert_eq!(markdown(&"<blockquote>x".repeat(MAX_DEPTH)), None);
        assert_eq!(markdown(&"<b>x".repeat(5000)), None);
        assert_eq!(markdown(&"<p>x".repeat(MAX_NODES)), None);
        assert_eq!(markdown(&format!("{}<pre>{}", "<blockquote>".repeat(100), "x\n".repeat(100_000))), None);
    }
}
