//! A page's main content as Markdown, for `--text`.
//!
//! dom_smoothie, a port of Firefox's reader view, finds the content, and dom_query writes it. Both recurse, both take
//! time that grows faster than the page, and neither can be interrupted, so they only get trees within the limits.
//! Of a page that passes one, they get the start.

use std::cell::Cell;
use std::time::{Duration, Instant};

use dom_query::{Document, NodeData, NodeId, NodeRef, Selection};
use dom_smoothie::{Config, Readability};
use html5ever::tendril::TendrilSink;
use html5ever::tree_builder::{Tracer, TreeBuilderOpts};

use super::Source;

/// A longer text is cut. Nested quotes can make it a hundred times as long as its page.
const MAX_TEXT_BYTES: usize = 16 << 20;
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
/// The tree is checked whenever the part that is parsed has grown by one in this many.
const GROWTH_BETWEEN_CHECKS: usize = 4;
/// Where dom_smoothie leaves the content in the document.
const CONTENT_SELECTOR: &str = "#readability-page-1";

pub(crate) struct MainText {
    /// `None` if there is no text in the part that could be used.
    pub markdown: Option<String>,
    /// Whether the page or its text passed a limit, so that only the start was used.
    pub is_cut: bool,
}

/// A page has passed a limit.
struct PastLimit {
    /// The length of a start of the page that is within the limits.
    usable_bytes: usize,
}

/// The page's main heading and main content, without images and without the targets of links.
///
/// If the user has chosen a part of the page, its markup is taken whole.
pub(crate) fn main_text(source: &Source, chosen_part: Option<&str>) -> MainText {
    match chosen_part {
        Some(markup) => convert(markup, markdown_of_all),
        None => convert(&source.decode(&source.bytes), markdown_of_main),
    }
}

fn convert(html: &str, to_markdown: fn(Document) -> Option<String>) -> MainText {
    let (page, mut is_cut) = match parse(html) {
        Ok(page) => (Some(page), false),
        Err(PastLimit { usable_bytes }) => (parse(&html[..usable_bytes]).ok(), true),
    };
    let mut markdown = page.and_then(to_markdown);
    if let Some(text) = &mut markdown
        && text.len() > MAX_TEXT_BYTES
    {
        text.truncate(text.floor_char_boundary(MAX_TEXT_BYTES));
        is_cut = true;
    }
    MainText { markdown, is_cut }
}

fn markdown_of_main(page: Document) -> Option<String> {
    prepare_page(&page);
    let heading = take_main_heading(&page);
    match (heading, main_content(page)) {
        (Some(heading), Some(content)) => Some(format!("{heading}\n\n{content}")),
        (heading, content) => heading.or(content),
    }
}

fn markdown_of_all(page: Document) -> Option<String> {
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
fn parse(html: &str) -> Result<Document, PastLimit> {
    // No script runs here, so what stands in `noscript` is markup.
    let tree_builder = TreeBuilderOpts { scripting_enabled: false, ..Default::default() };
    let options = html5ever::ParseOpts { tree_builder, ..Default::default() };
    let mut parser = html5ever::parse_document(Document::default(), options);
    let started = Instant::now();
    let mut parsed_bytes = 0;
    let mut usable_bytes = 0;
    while parsed_bytes < html.len() {
        let end = html.floor_char_boundary(parsed_bytes + PIECE_BYTES);
        parser.process(html[parsed_bytes..end].into());
        parsed_bytes = end;
        let page = &parser.tokenizer.sink.sink;
        let open = OpenItemCounter { page, count: Cell::new(0) };
        parser.tokenizer.sink.trace_handles(&open);
        if open.count.get() > MAX_OPEN_ITEMS || page.tree.len() > MAX_NODES || started.elapsed() > MAX_PARSE_TIME {
            return Err(PastLimit { usable_bytes });
        }
        if parsed_bytes > usable_bytes + usable_bytes / GROWTH_BETWEEN_CHECKS {
            if !is_within_limits(page) {
                return Err(PastLimit { usable_bytes });
            }
            usable_bytes = parsed_bytes;
        }
    }
    Some(parser.finish()).filter(is_within_limits).ok_or(PastLimit { usable_bytes })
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

    fn markdown(html: &str) -> Option<String> {
        let text = convert(html, markdown_of_main);
        assert!(!text.is_cut);
        text.markdown
    }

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
    fn a_page_past_a_limit_gives_its_start_and_says_so() {
        assert!(markdown(&"<blockquote>x".repeat(MAX_DEPTH - 3)).is_some());
        let start = "<p>The first words.</p>".repeat(500);
        for rest in [
            "<blockquote>x".repeat(MAX_DEPTH),
            "<b>x".repeat(5000),
            "<!---->".repeat(MAX_NODES),
            format!("{}<pre>{}", "<blockquote>".repeat(100), "x\n".repeat(100_000)),
        ] {
            let text = convert(&format!("{start}{rest}"), markdown_of_main);
            assert!(text.is_cut && text.markdown.unwrap().starts_with("The first words."), "{}", &rest[..20]);
        }
    }
}
