//! What a reader sees of a page, as hashes. It builds no tree, and takes linear time.

use super::Source;
use super::clocks::{self, Zone};
use super::scanner::{LowercaseName, is_void};
use super::tags::{Tag, Tags, Token};
use super::text::{declares_display, is_block, is_folded, is_never_shown};
use super::words::Words;
use crate::normalize::Fingerprint;
use crate::settings::Hashing;

/// With less text than this, a page is also told from others by its links, and with a script it may be a shell.
const LITTLE_TEXT_BYTES: usize = 120;
/// With less text than this and a script, the text says nothing of what the page is.
const NO_TEXT_BYTES: usize = 4;
/// A line that tells how the page was made counts as a footer within this many bytes of the text's end.
const TAIL_BYTES: usize = 300;
/// A longer text is no notice, and is like another only if it is the same.
const MAX_WORDS_BYTES: usize = 16 << 10;
/// A date and a time to the minute.
const MOMENT_BYTES: usize = "2026-03-01T10:00".len();
/// Elements that are nested deeper are taken to stay at this depth.
const MAX_DEPTH: usize = 128;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Visible {
    /// The hash of the title and the text.
    pub text: Fingerprint,
    /// The hash of the text, the media and, where there is little text, the links. `None` if there is none to go by.
    pub whole: Option<Fingerprint>,
    pub has_little_text: bool,
    pub may_be_shell: bool,
    /// It has neither text nor media.
    pub is_blank: bool,
    /// Those of the text, and the paths that it links to.
    pub words: Words,
}

impl Visible {
    pub fn of_html(html: &str, xml: bool, hashing: Hashing) -> Self {
        Reading::of(html, xml, hashing).finish()
    }

    /// How many words of the page `after` the page `before` does not have. Clocks count for nothing, as in the hashes.
    pub fn words_added(before: &str, after: &str) -> u64 {
        let [before, after] = [before, after].map(|html| Reading::of(html, false, Hashing::Version3).text);
        let known: foldhash::HashSet<_> = before.split_whitespace().collect();
        after.split_whitespace().filter(|word| !known.contains(word)).count() as u64
    }

    /// The page's title, its text and the addresses of its media.
    pub fn text_and_media(source: &Source) -> String {
        let html = source.decode(&source.bytes);
        let Reading { title, text, media, .. } = Reading::of(&html, source.xml, Hashing::Version3);
        let text = clocks::without_closing_clocks(text, TAIL_BYTES, Hashing::Version3);
        [String::from_utf8_lossy(title.unwrap_or_default()), text.into(), String::from_utf8_lossy(&media)].join("\n")
    }
}

#[derive(Clone, Copy)]
struct OpenElement<'a> {
    name: &'a [u8],
    is_hidden: bool,
    /// It is an article, a row or the like, or lies in one. A footer there is not the page's.
    is_in_item: bool,
    /// An attribute gives it a date, so its text may be that date's age.
    is_dated: bool,
    /// It is a `time`, or lies in one.
    is_time: bool,
    is_link_to_moment: bool,
    zone: Zone,
}

const ROOT: OpenElement = OpenElement {
    name: b"",
    is_hidden: false,
    is_in_item: false,
    is_dated: false,
    is_time: false,
    is_link_to_moment: false,
    zone: Zone::Body,
};

#[derive(Default)]
struct Reading<'a> {
    hashing: Hashing,
    open: Vec<OpenElement<'a>>,
    title: Option<&'a [u8]>,
    /// The text since the last block began or ended, as it is written.
    line: Vec<u8>,
    /// The finished lines, each with single spaces and a line feed.
    text: String,
    media: Vec<u8>,
    links: Vec<u8>,
    has_script: bool,
    words: Words,
}

impl<'a> Reading<'a> {
    fn of(html: &'a str, xml: bool, hashing: Hashing) -> Self {
        let mut page = Self { hashing, ..Self::default() };
        let mut tags = Tags::new(html.as_bytes());
        tags.cdata = xml;
        while let Some(token) = tags.token() {
            match token {
                Token::Text(text) => page.add_text(text),
                Token::Tag(tag) if tag.is_end => page.end(tag),
                Token::Tag(tag) if xml && tag.self_closing => {
                    page.start(tag);
                    page.end(tag);
                }
                Token::Tag(tag) => page.start_with_content(tag, &mut tags),
                Token::Comment => {}
            }
        }
        page.end_line();
        page
    }

    fn current(&self) -> OpenElement<'a> {
        self.open.last().copied().unwrap_or(ROOT)
    }

    fn add_text(&mut self, text: &[u8]) {
        let element = self.current();
        if element.is_hidden || (element.is_dated && clocks::is_bare_age(text)) {
            return;
        }
        if self.hashing == Hashing::Version3 && clocks::is_lone_age(text, element.is_time, &self.line) {
            return;
        }
        if element.is_link_to_moment && clocks::has_clock(text) {
            self.line.extend_from_slice(clocks::without_clock(text).as_bytes());
        } else {
            self.line.extend_from_slice(text);
        }
    }

    fn end_line(&mut self) {
        if !self.line.trim_ascii().is_empty() {
            let line = String::from_utf8_lossy(&self.line);
            clocks::push_line(&htmlize::unescape(line), self.current().zone, self.hashing, &mut self.text);
        }
        self.line.clear();
    }

    /// Also takes the content of an element that holds no markup.
    fn start_with_content(&mut self, tag: Tag<'a>, tags: &mut Tags<'a>) {
        match LowercaseName::of(tag.name).get() {
            b"script" => {
                self.has_script = true;
                tags.script();
            }
            b"title" => _ = self.title.get_or_insert(tags.raw_text(tag.name)),
            name @ (b"style" | b"textarea" | b"xmp" | b"iframe" | b"noembed" | b"noframes" | b"noscript") => {
                self.start(tag);
                let content = tags.raw_text(tag.name);
                if name != b"noscript" {
                    self.add_text(content);
                }
                self.end(tag);
            }
            _ => self.start(tag),
        }
    }

    fn start(&mut self, tag: Tag<'a>) {
        let name = LowercaseName::of(tag.name);
        let is_block = is_block(name.get());
        if is_block {
            self.end_line();
            self.close_if_ended_by(name.get());
        }
        let parent = self.current();
        let mut element = OpenElement { name: tag.name, ..parent };
        element.is_in_item |= matches!(name.get(), b"article" | b"section" | b"aside" | b"li" | b"blockquote");
        // The head has no text of its own, and its end tag is often left out.
        let is_player = matches!(name.get(), b"video" | b"audio" | b"iframe");
        element.is_hidden |= is_never_shown(name.get()) && name.get() != b"head";
        if name.get() == b"footer" {
            element.zone = parent.zone.max(if parent.is_in_item { Zone::ItemFooter } else { Zone::PageFooter });
        }
        let mut source = None;
        let mut is_pixel = false;
        let mut hides_itself = false;
        let mut moment = None;
        for (attribute, value) in tag.attributes() {
            match LowercaseName::of(attribute).get() {
                b"hidden" => hides_itself = true,
                b"datetime" if self.hashing == Hashing::Version3 && !matches!(name.get(), b"ins" | b"del") => {
                    moment = Some(value)
                }
                b"datetime" | b"title" => element.is_dated |= clocks::starts_with_date(value),
                b"style" => hides_itself |= declares_display(&String::from_utf8_lossy(value), &["none"]),
                b"id" | b"class" | b"role" if is_block => {
                    element.zone = element.zone.max(Zone::named(value, parent.is_in_item));
                }
                b"href" if matches!(name.get(), b"a" | b"area") => {
                    self.add_link(value);
                    element.is_link_to_moment = clocks::names_moment(value);
                }
                b"data-src" | b"data" => source = Some(value),
                b"src" | b"srcset" => source = source.or(Some(value)),
                b"width" | b"height" => is_pixel |= matches!(value, b"0" | b"1" | b"2"),
                _ => {}
            }
        }
        let is_folded =
            || tag.attributes().any(|(attribute, value)| is_folded(LowercaseName::of(attribute).get(), value));
        element.is_hidden |= hides_itself && !(self.hashing == Hashing::Version3 && is_folded());
        element.is_time |= name.get() == b"time";
        // Its text may be the moment's age, in any language, so the moment stands in for that.
        if let Some(moment) = moment.filter(|moment| !moment.is_empty() && !element.is_hidden) {
            self.line.extend(moment.iter().take(MOMENT_BYTES));
            element.is_hidden = true;
        }
        let is_shown = !element.is_hidden || is_player || name.get() == b"source";
        if let Some(source) = source.filter(|_| is_shown && !is_pixel && element.zone != Zone::PageFooter) {
            self.media.extend_from_slice(source);
            self.media.push(b'\n');
        }
        let is_empty = is_void(name.get()) || (tag.self_closing && !is_block);
        if !is_empty && self.open.len() < MAX_DEPTH {
            self.open.push(element);
        }
    }

    fn add_link(&mut self, href: &[u8]) {
        if self.text.len() <= MAX_WORDS_BYTES {
            let path_end = memchr::memchr3(b'?', b'#', b';', href).unwrap_or(href.len());
            self.words.add(&href[..path_end]);
        }
        if self.text.len() < LITTLE_TEXT_BYTES + TAIL_BYTES {
            self.links.extend_from_slice(href);
            self.links.push(b'\n');
        }
    }

    /// Closes an element whose end tag may be left out before the block `next`.
    fn close_if_ended_by(&mut self, next: &[u8]) {
        let is_ended = match LowercaseName::of(self.current().name).get() {
            b"p" => !matches!(next, b"br" | b"button" | b"select" | b"textarea"),
            b"td" | b"th" => matches!(next, b"td" | b"th" | b"tr"),
            b"dd" | b"dt" => matches!(next, b"dd" | b"dt"),
            open @ (b"li" | b"tr" | b"option") => open == next,
            _ => false,
        };
        if is_ended {
            self.open.pop();
            self.close_if_ended_by(next);
        }
    }

    fn end(&mut self, tag: Tag) {
        let place = self.open.iter().rposition(|open| open.name.eq_ignore_ascii_case(tag.name));
        let remaining = place.unwrap_or(self.open.len());
        let leaves_zone = self.open[..remaining].last().unwrap_or(&ROOT).zone != self.current().zone;
        if leaves_zone || is_block(LowercaseName::of(tag.name).get()) {
            self.end_line();
        }
        self.open.truncate(remaining);
    }

    fn finish(self) -> Visible {
        let mut text = clocks::without_closing_clocks(self.text, TAIL_BYTES, self.hashing);
        let length = text.len();
        let words = if length <= MAX_WORDS_BYTES { self.words.with_text(&text) } else { Words::exactly(&text) };
        let title = String::from_utf8_lossy(self.title.unwrap_or_default());
        clocks::push_line(&htmlize::unescape(title), Zone::Body, self.hashing, &mut text);
        // Where one block ends and the next begins is markup, and not text.
        let text: Vec<u8> = text.bytes().map(|byte| if byte == b'\n' { b' ' } else { byte }).collect();
        let text = Fingerprint::of(&text);

        let has_little_text = length < LITTLE_TEXT_BYTES;
        let links = if has_little_text { &self.links[..] } else { &[] };
        let whole = Fingerprint::of(&[&text.bits().to_le_bytes(), &self.media[..], b"\0", links].concat());
        let says_nothing = self.has_script && length < NO_TEXT_BYTES;
        // Blank pages are alike for want of content, which says as little of their URLs as a shell does.
        let may_be_shell = length < NO_TEXT_BYTES || (has_little_text && self.has_script);
        let is_blank = length == 0 && self.media.is_empty();
        Visible { text, whole: Some(whole).filter(|_| !says_nothing), has_little_text, may_be_shell, is_blank, words }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(html: &str) -> Visible {
        Visible::of_html(html, false, Hashing::Version3)
    }

    /// Whether putting `one` or `other` in place of the `@` in `page` gives the same text.
    fn same_text(page: &str, one: &str, other: &str) -> bool {
        of(&page.replace('@', one)).text == of(&page.replace('@', other)).text
    }

    #[test]
    fn what_is_not_shown_does_not_move_the_text() {
        for page in [
            "<p>Hello<script>n = '<p>@'</script>",
            "<style>.a@ {}</style><p class=a@ data-nonce='@'>Hello",
            "<p>Hel<!-- @ -->lo",
            "<div hidden><div>@</div>@</div>Hello",
            "<p style='color: red; DISPLAY : none'>@<div>Hello</div>",
            "<template><p>@</template><noscript>@</noscript>Hello<input value=@>",
        ] {
            assert_eq!(of(&page.replace('@', "1")).text, of("Hello").text, "{page}");
        }
        assert_eq!(of("<p>A &amp;\n <b>B</b></p><p>C").text, of("A & B<br>C").text);
    }

    #[test]
    fn a_clock_or_a_timing_in_the_footer_does_not_move_the_text() {
        for (page, one, other) in [
            ("<main>Text</main><footer>Made at @</footer>", "10:00:01", "10:00:02"),
            ("Text<div class='footer'>at <b>@</b></div>", "2026-12-26 08:45:24 +0000", "2027-01-02 18:00:00 +0000"),
            ("Text<div id=page-footer>@ GMT</div>", "Sat, 26 Dec 2026 9:05 PM", "Mon, 4 January 2027 1:15 AM"),
            ("Text<div role=contentinfo><p>Request @</p></div>", "a81f-77", "0c2e-19"),
            ("Text<footer>Besucher: @</footer>", "0012345", "1.234.567"),
            ("Text<footer>Stand @ 08:45 +0100</footer>", "01.02.2026", "02-02-2026"),
            ("<article>Text<footer>@</footer></article>", "3 queries in 12ms", "4 queries in 9ms"),
            ("<p>Text<hr><small>Page generated in @ seconds.</small>", "0.0231", "1.2"),
            ("<p>Text<address>Served at @</address>", "10:00", "10:01"),
        ] {
            assert!(same_text(page, one, other), "{page}");
        }
    }

    #[test]
    fn an_age_does_not_move_the_text() {
        for (page, one, other) in [
            ("<p>Posted @ by Ann", "5 minutes ago", "about an hour ago"),
            ("<td><i>@</i><td>Fix it", "1 day, 2 hours ago", "3 weeks ago"),
            ("<td><span title='2026-03-01 10:00:00 +0000'>@</span><td>Fix it", "1 min.", "3 hours"),
            ("<time datetime=2026-03-01T10:00Z>@</time> Fix it", "just now", "yesterday"),
            ("<time datetime=2026-03-01T10:00Z><b>@</b></time> Fix it", "vor 1 Stunde", "2日前"),
            ("<time>@</time> Fix it", "il y a 3 heures", "hier"),
            (
                "<p>Ann <i>@</i> I would buy this kettle again, since it boils so very quickly.",
                "2 days ago",
                "3 days ago",
            ),
            (
                "<a href='/log?from=20260301112700&amp;all'>Changes since @</a>",
                "11:27, 1 March 2026",
                "08:00, 2 April 2026",
            ),
        ] {
            assert!(same_text(page, one, other), "{page}");
        }
        assert!(!same_text("<a href='/train?id=20'>It leaves at @</a>", "10:15", "10:45"));
        assert!(!same_text("<p>Bake it for @", "5 min.", "50 min."));
        assert!(!same_text("<time datetime=2026-03-0@>then</time>", "1", "2"));
        assert!(!same_text("<time>@ March 2026</time>", "1", "2"));
    }

    #[test]
    fn prices_and_other_numbers_move_the_text() {
        for (page, one, other) in [
            ("<p>It costs @.</p><footer>Made at 10:00:00</footer>", "10.99", "12.99"),
            ("Text<footer>Total @, at 10:00:00</footer>", "$10", "$12"),
            ("Text<footer>Total @ EUR</footer>", "10,50", "12,50"),
            ("Text<footer>Price: @</footer>", "10", "12"),
            ("Text<footer>Call us on @, at 10:00:00</footer>", "020 7946 0001", "020 7946 0002"),
            ("Text<footer>Tel. @</footer>", "+49 30 123456", "+49 30 123457"),
            ("Text<footer>@</footer>", "(555) 010-2030", "555-010-2031"),
            ("Text<footer>Open 9:00 – @</footer>", "17:00", "18:00"),
            ("<p>Bought up to <b>@ days ago</b>", "30", "14"),
            ("<p>We will gladly take back any kettle that you bought @ days ago or later.", "30", "14"),
            ("<div hidden role=region>It costs @</div>", "1", "2"),
            ("<div hidden id=S:0>It costs @</div>", "1", "2"),
            ("<li>Hat<footer>@ in stock</footer></li>", "3", "4"),
            ("Hat<div class=card-footer>@ in stock</div>", "3", "4"),
            ("<body class='has-footer sticky-footer'><p>The train leaves at @", "10:15", "10:45"),
            ("<footer>1</footer><p>@", "1", "2"),
            ("<ul><li hidden>a<li>@</ul>", "1", "2"),
            ("<head><title>@</title><body>Text", "One", "Two"),
            ("<textarea><p>@</textarea>", "1", "2"),
        ] {
            assert!(!same_text(page, one, other), "{page}");
        }
    }

    #[test]
    fn the_hash_of_version_2_is_as_it_was_stored() {
        let page = "<p>Up to 30 days ago <time datetime=2026-03-01>vor 1 Tag</time><p hidden role=region>a<footer>Call 020 7946 0001";
        let text = Visible::of_html(page, false, Hashing::Version2).text;
        assert_eq!(text, Fingerprint::of(b"Up to vor 1 Tag Call "));
    }

    #[test]
    fn images_tell_pages_apart_and_so_do_links_where_there_is_little_text() {
        let long = "word ".repeat(LITTLE_TEXT_BYTES);
        let differs = |page: &str| of(&page.replace('@', "1")).whole != of(&page.replace('@', "2")).whole;
        assert!(differs("Gallery <a href=/photo?id=@>next</a>"));
        assert!(differs(&format!("{long}<img src=blank.gif data-src=@.jpg>")));
        assert!(differs(&format!("{long}<video><source src=@.mp4></video>")));
        assert!(!differs(&format!("{long}<a href=/next?session=@>next</a><img src=count?t=@ width=1>")));
        assert!(of("<p>Loading…<script src=app.js></script>").may_be_shell);
        assert!(of("<html><body></body></html>").may_be_shell && !of("<p>Sold out").may_be_shell);
        assert_eq!(of("<div id=app></div><script>data = 1</script>").whole, None);
    }

    #[test]
    fn no_markup_makes_it_panic() {
        let pieces =
            ["<", ">", "</", "p", "footer", "<!--", "-->", "<![CDATA[", "é", "1:00", " ", "=", "\"", "title", "&"];
        let mut rng = fastrand::Rng::with_seed(13);
        for _ in 0..20_000 {
            let html: String = (0..rng.usize(..30)).map(|_| crate::testing::pick(&mut rng, &pieces)).collect();
            let xml = rng.bool();
            assert_eq!(
                Visible::of_html(&html, xml, Hashing::Version3),
                Visible::of_html(&html, xml, Hashing::Version3)
            );
        }
    }
}
