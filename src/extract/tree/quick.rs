//! Tree construction (HTML Standard, 13.2.6) for the pages whose nodes stay where they are written.
//!
//! It follows the standard where that implies or ignores a tag. Where the standard would move a node, or open a
//! formatting element again, it gives up. So it needs no list of formatting elements, and no insertion mode.

use std::borrow::Cow;

use super::groups::Group;
use super::{Kind, Limits, MAX_ATTRIBUTES, TOO_MANY_NODES, Tree};
use crate::extract::scanner::leaves_foreign_content;
use crate::extract::tags::{Tag, Tags, Token};
use crate::normalize::find_either;

/// Many tags are looked for among all open elements.
const MAX_DEPTH: usize = 256;
/// Each `html` or `body` tag adds its attributes to the one element of that name, which takes a copy of those it has.
const MAX_ROOT_TAGS: usize = 8;

/// The page needs more of the standard than this module has.
#[derive(Debug)]
pub(super) struct Irregular;

type Built = Result<(), Irregular>;

struct Open<'a> {
    name: Cow<'a, str>,
    group: Group,
    node: u32,
}

struct Builder<'a> {
    tree: Tree<'a>,
    tags: Tags<'a>,
    /// The outermost comes first.
    open: Vec<Open<'a>>,
    /// Without it the page may be in quirks mode.
    has_standard_doctype: bool,
    has_head: bool,
    has_body: bool,
    /// Nothing but white space and comments has followed `</body>`.
    is_after_body: bool,
    /// The node of the `form` whose end tag has not come.
    form: Option<u32>,
    root_tags: usize,
}

pub(super) fn build(page: &str, limits: Limits) -> Result<Tree<'_>, Irregular> {
    give_up_if(memchr::memchr(0, page.as_bytes()).is_some())?;
    let mut builder = Builder {
        tree: Tree::new(page, limits),
        tags: Tags::new(page.as_bytes()),
        open: Vec::with_capacity(32),
        has_standard_doctype: starts_with_ignoring_case(page.trim_ascii_start(), "<!doctype html>"),
        has_head: false,
        has_body: false,
        is_after_body: false,
        form: None,
        root_tags: 0,
    };
    while builder.read_token()? {
        if builder.tree.nodes.len() > limits.nodes {
            builder.tree.limit_passed = Some(TOO_MANY_NODES);
            break;
        }
    }
    if !builder.has_body {
        builder.imply_body();
    }
    Ok(builder.tree.finish())
}

fn give_up_if(is_irregular: bool) -> Built {
    if is_irregular { Err(Irregular) } else { Ok(()) }
}

fn starts_with_ignoring_case(text: &str, start: &str) -> bool {
    text.get(..start.len()).is_some_and(|found| found.eq_ignore_ascii_case(start))
}

/// `part` of `page`, which ends between characters.
#[inline]
fn as_text<'a>(page: &'a str, part: &[u8]) -> &'a str {
    let start = part.first().and_then(|first| page.as_bytes().element_offset(first));
    start.map_or("", |start| &page[start..start + part.len()])
}

#[inline]
fn lowercase(name: &str) -> Cow<'_, str> {
    if name.bytes().any(|byte| byte.is_ascii_uppercase()) { name.to_ascii_lowercase().into() } else { name.into() }
}

fn with_line_feeds(text: &str) -> Cow<'_, str> {
    if memchr::memchr(b'\r', text.as_bytes()).is_some() {
        text.replace("\r\n", "\n").replace('\r', "\n").into()
    } else {
        text.into()
    }
}

#[inline]
fn decoded<'a>(text: &'a str, unescape: impl Fn(Cow<'a, str>) -> Cow<'a, str>) -> Cow<'a, str> {
    if find_either(text.as_bytes(), b'&', b'\r').is_some() { unescape(with_line_feeds(text)) } else { text.into() }
}

/// The stack of open elements.
impl<'a> Builder<'a> {
    #[inline]
    fn current(&self) -> Option<Group> {
        self.open.last().map(|open| open.group)
    }

    /// The place of the innermost element that `is_wanted`, unless one within it `is_limit`.
    #[inline]
    fn find(&self, is_wanted: impl Fn(&Open) -> bool, is_limit: impl Fn(Group) -> bool) -> Option<usize> {
        let place = self.open.iter().rposition(|open| is_wanted(open) || is_limit(open.group))?;
        is_wanted(&self.open[place]).then_some(place)
    }

    fn in_scope(&self, group: Group) -> Option<usize> {
        self.find(|open| open.group == group, Group::limits_scope)
    }

    fn innermost(&self, group: Group) -> Option<usize> {
        self.open.iter().rposition(|open| open.group == group)
    }

    fn open_paragraph(&self) -> Option<usize> {
        self.find(|open| open.group == Group::Paragraph, |group| group.limits_scope() || group == Group::Button)
    }

    #[inline]
    fn push(&mut self, name: Cow<'a, str>, group: Group, tag: Option<Tag<'a>>) {
        self.tree.begin_element(if group.is_foreign() { Kind::Foreign } else { Kind::Html }, &name);
        let node = self.tree.current;
        self.open.push(Open { name, group, node });
        if let Some(tag) = tag {
            self.add_attributes(node, tag);
        }
    }

    fn imply(&mut self, name: &'static str) {
        self.push(name.into(), Group::of(name), None);
    }

    #[inline]
    fn add_attributes(&mut self, node: u32, tag: Tag<'a>) {
        let page = self.tree.page;
        for (name, value) in tag.attributes().take(MAX_ATTRIBUTES) {
            let value = decoded(as_text(page, value), htmlize::unescape_attribute);
            self.tree.add_attribute(node, &lowercase(as_text(page, name)), &value);
        }
    }

    #[inline]
    fn pop(&mut self) {
        self.open.pop();
        self.tree.end_element();
    }

    fn close_all_from(&mut self, place: usize) {
        while self.open.len() > place {
            self.pop();
        }
    }

    /// Closes the element at `place`, if there is one, and those within it.
    #[inline]
    fn close(&mut self, place: Option<usize>) -> Built {
        let Some(place) = place else { return Ok(()) };
        let leaves_traces =
            |group: Group| group.is_formatting() || matches!(group, Group::Object | Group::Cell | Group::Caption);
        give_up_if(self.open[place + 1..].iter().any(|open| leaves_traces(open.group)))?;
        self.close_all_from(place);
        Ok(())
    }

    fn close_unended(&mut self, except: Option<Group>) {
        while self.current().is_some_and(Group::may_lack_end_tag) && self.current() != except {
            self.pop();
        }
    }
}

/// Tokens, and the start of a page.
impl<'a> Builder<'a> {
    /// It is false once the page has ended.
    #[inline]
    fn read_token(&mut self) -> Result<bool, Irregular> {
        let page = self.tree.page;
        self.tags.cdata = self.current().is_some_and(Group::is_foreign);
        let start = self.tags.position();
        let Some(token) = self.tags.token() else { return Ok(false) };
        let length = self.tags.position() - start;
        match token {
            Token::Tag(tag) if tag.is_end => self.end_tag(&lowercase(as_text(page, tag.name)))?,
            Token::Tag(tag) => self.start_tag(lowercase(as_text(page, tag.name)), tag)?,
            Token::Text(text) if text.len() == length => self.text(&decoded(as_text(page, text), htmlize::unescape))?,
            Token::Text(cdata) => self.text(&with_line_feeds(as_text(page, cdata)))?,
            Token::Comment => self.comment(&page[start..start + length])?,
        }
        Ok(true)
    }

    #[inline]
    fn is_before_body(&self) -> bool {
        !self.has_body && self.innermost(Group::Template).is_none()
    }

    fn comment(&mut self, written: &str) -> Built {
        give_up_if(matches!(written, "</" | "</>"))?;
        if self.open.len() > 1 && !self.is_after_body && !starts_with_ignoring_case(written, "<!doctype") {
            self.tree.add_comment();
        }
        Ok(())
    }

    #[inline]
    fn text(&mut self, mut text: &str) -> Built {
        if self.is_before_body() {
            let words = text.trim_ascii_start();
            if self.has_head {
                self.tree.add_text(&text[..text.len() - words.len()]);
            }
            if !words.is_empty() {
                self.imply_body();
            }
            text = words;
        } else if self.is_after_body {
            self.is_after_body = text.trim_ascii().is_empty();
        }
        give_up_if(self.current().is_some_and(Group::holds_only_table_parts) && !text.trim_ascii().is_empty())?;
        self.tree.add_text(text);
        Ok(())
    }

    fn imply_html(&mut self) {
        if self.open.is_empty() {
            self.imply("html");
        }
    }

    fn imply_head(&mut self) {
        self.imply_html();
        if !std::mem::replace(&mut self.has_head, true) {
            self.imply("head");
        }
    }

    fn imply_body(&mut self) {
        self.imply_head();
        self.close_all_from(1);
        self.imply("body");
        self.has_body = true;
    }

    /// Opens what the standard implies before a start tag. It is false if the tag is ignored.
    fn lead_up_to(&mut self, name: &str, group: Group) -> Result<bool, Irregular> {
        if matches!(group, Group::Html | Group::Head) {
            self.imply_html();
        } else if group.belongs_in_head() {
            self.imply_head();
            match self.current() {
                Some(Group::Noscript) if group == Group::Noscript => return Ok(false),
                Some(Group::Noscript) if group != Group::Style && !matches!(name, "link" | "meta") => self.pop(),
                Some(Group::Html) if group == Group::Noscript => self.imply_body(),
                // It would go back into the head.
                Some(Group::Html) => return Err(Irregular),
                _ => {}
            }
        } else {
            self.imply_body();
        }
        Ok(true)
    }

    /// Opens what the standard implies before an end tag. It is true if that has begun the body.
    fn end_tag_before_body(&mut self, name: &str) -> bool {
        match name {
            "br" => self.imply_body(),
            _ if self.current() == Some(Group::Noscript) => {}
            "body" | "html" => self.imply_body(),
            "head" => {
                self.imply_head();
                self.close_all_from(1);
            }
            _ => {}
        }
        self.has_body
    }
}

/// Start tags.
impl<'a> Builder<'a> {
    #[inline]
    fn start_tag(&mut self, name: Cow<'a, str>, tag: Tag<'a>) -> Built {
        give_up_if(self.open.len() > MAX_DEPTH)?;
        if let Some(outer @ (Group::Svg | Group::Math)) = self.current() {
            if !leaves_foreign_content(&tag, name.as_bytes()) {
                return self.start_foreign(name, outer, tag);
            }
            self.leave_foreign_content();
        }
        let group = Group::of(&name);
        if self.is_before_body() && !self.lead_up_to(&name, group)? {
            return Ok(());
        }
        self.is_after_body &= group == Group::Html;
        if group.is_table_part() {
            return self.start_table_part(name, group, tag);
        }
        if let Some(outer) = self.current().filter(|outer| outer.holds_only_table_parts()) {
            let is_hidden = || tag.get("type").is_some_and(|kind| kind.eq_ignore_ascii_case(b"hidden"));
            let may_stay = group == Group::Script || name == "style" || (group == Group::Input && is_hidden());
            give_up_if(!may_stay || outer == Group::Columns)?;
        }
        match group {
            Group::Html => self.add_to_root(0, tag),
            Group::Body => self.add_to_root(1, tag),
            Group::Head if self.has_head => Ok(()),
            Group::Form if self.form.is_some() && self.innermost(Group::Template).is_none() => Ok(()),
            Group::Svg | Group::Math => self.start_foreign(name, group, tag),
            _ => {
                self.close_before(&name, group)?;
                self.push(name, group, Some(tag));
                self.read_content(group, tag)
            }
        }
    }

    fn add_to_root(&mut self, place: usize, tag: Tag<'a>) -> Built {
        self.root_tags += 1;
        give_up_if(self.root_tags > MAX_ROOT_TAGS)?;
        if self.innermost(Group::Template).is_none() {
            self.add_attributes(self.open[place].node, tag);
        }
        Ok(())
    }

    /// Closes the elements that a start tag ends.
    #[inline]
    fn close_before(&mut self, name: &str, group: Group) -> Built {
        use Group::*;
        match group {
            Block | Div | Dialog | Paragraph | Pre | Form | List => self.close(self.open_paragraph())?,
            Heading => {
                self.close(self.open_paragraph())?;
                if self.current() == Some(Heading) {
                    self.pop();
                }
            }
            Item | Definition => {
                let is_limit = |outer: Group| outer.is_special() && !matches!(outer, Div | Paragraph);
                self.close(self.find(|open| open.group == group, is_limit))?;
                self.close(self.open_paragraph())?;
            }
            Button => self.close(self.in_scope(Button))?,
            Link => give_up_if(self.innermost(Link).is_some())?,
            // Of more than three that are alike, a browser forgets the first.
            Formatting => give_up_if(self.open.iter().filter(|it| it.group == group && it.name == name).count() >= 3)?,
            Table if self.open_paragraph().is_some() => {
                // In quirks mode, a table stays in its paragraph.
                give_up_if(!self.has_standard_doctype)?;
                self.close(self.open_paragraph())?;
            }
            Rule | Input | Select if self.in_scope(Select).is_some() => return Err(Irregular),
            Rule => self.close(self.open_paragraph())?,
            Option if self.in_scope(Select).is_some() => self.close_unended(Some(Options)),
            Options if self.in_scope(Select).is_some() => self.close_unended(None),
            Option | Options if self.current() == Some(Option) => self.pop(),
            RubyText if self.find(|open| open.name == "ruby", Group::limits_scope).is_some() => {
                self.close_unended(None)
            }
            Rare => return Err(Irregular),
            _ => {}
        }
        Ok(())
    }

    /// Goes on from the element that `tag` has just opened, which may be empty or hold only text.
    #[inline]
    fn read_content(&mut self, group: Group, tag: Tag<'a>) -> Built {
        use Group::*;
        let page = self.tree.page;
        if matches!(group, Pre | Textarea) {
            // A line break is dropped here, even one that is written as an entity.
            let rest = &page[self.tags.position()..];
            give_up_if(["&#10", "&#0", "&#x", "&newline"].iter().any(|start| starts_with_ignoring_case(rest, start)))?;
            self.tags
                .skip_bytes(["\r\n", "\r", "\n"].into_iter().find(|start| rest.starts_with(start)).map_or(0, str::len));
        }
        let content = match group {
            Metadata | Void | Rule | Input => Cow::Borrowed(""),
            Title | Textarea => decoded(as_text(page, self.tags.raw_text(tag.name)), htmlize::unescape),
            Style | Iframe => with_line_feeds(as_text(page, self.tags.raw_text(tag.name))),
            Script => with_line_feeds(as_text(page, self.tags.script())),
            Template => {
                // React streams a part of the page to such a place.
                return give_up_if(tag.get("id").is_some_and(|id| id.contains(&b':')));
            }
            Form if self.innermost(Template).is_none() => {
                self.form = Some(self.tree.current);
                return Ok(());
            }
            _ => {
                self.has_head |= group == Head;
                return Ok(());
            }
        };
        self.tree.add_text(&content);
        self.pop();
        Ok(())
    }

    /// `language` is [`Group::Svg`] or [`Group::Math`].
    fn start_foreign(&mut self, name: Cow<'a, str>, language: Group, tag: Tag<'a>) -> Built {
        let group = match (language, &*name) {
            (Group::Svg, "foreignobject" | "desc" | "title") => Group::Island,
            (Group::Math, "mi" | "mo" | "mn" | "ms" | "mtext") => Group::Island,
            (Group::Math, "annotation-xml") => return Err(Irregular),
            _ => language,
        };
        self.push(name, group, Some(tag));
        if tag.self_closing {
            self.pop();
        }
        Ok(())
    }

    fn leave_foreign_content(&mut self) {
        while matches!(self.current(), Some(Group::Svg | Group::Math)) {
            self.pop();
        }
    }
}

/// Tables.
impl<'a> Builder<'a> {
    fn open_table(&self) -> Result<Option<usize>, Irregular> {
        let place = self.find(|open| matches!(open.group, Group::Table | Group::Template), |_| false);
        give_up_if(place.is_some_and(|place| self.open[place].group == Group::Template))?;
        Ok(place)
    }

    /// A cell's end also ends the formatting in it for good.
    fn close_table_parts_from(&mut self, place: usize) -> Built {
        give_up_if(self.open.iter().skip(place).any(|open| open.group == Group::Object))?;
        self.close_all_from(place);
        Ok(())
    }

    fn start_table_part(&mut self, name: Cow<'a, str>, group: Group, tag: Tag<'a>) -> Built {
        let Some(table) = self.open_table()? else { return Ok(()) };
        let outer_parts: &[&str] = match group {
            Group::Column => &["colgroup"],
            Group::Row => &["tbody"],
            Group::Cell => &["tbody", "tr"],
            _ => &[],
        };
        let pairs = outer_parts.iter().zip(&self.open[table + 1..]);
        let already_open = pairs.take_while(|(name, open)| Group::of(name) == open.group).count();
        self.close_table_parts_from(table + 1 + already_open)?;
        for name in &outer_parts[already_open..] {
            self.imply(name);
        }
        self.push(name, group, Some(tag));
        if group == Group::Column {
            self.pop();
        }
        Ok(())
    }
}

/// End tags.
impl Builder<'_> {
    #[inline]
    fn end_tag(&mut self, name: &str) -> Built {
        use Group::*;
        if self.open.last().is_some_and(|open| open.name == name && !matches!(open.group, Html | Body | Form)) {
            self.is_after_body = false;
            self.pop();
            return Ok(());
        }
        self.unexpected_end_tag(name)
    }

    /// For all but the end tag of the innermost element.
    fn unexpected_end_tag(&mut self, name: &str) -> Built {
        use Group::*;
        if matches!(name, "br" | "p") {
            self.leave_foreign_content();
        } else if let Some(place) =
            self.find(|open| open.name == name && open.group.is_foreign(), |group| !group.is_foreign())
        {
            return self.close(Some(place));
        }
        if self.is_before_body() && !self.end_tag_before_body(name) {
            return Ok(());
        }
        let group = Group::of(name);
        give_up_if(self.current() == Some(Columns) && group != Table)?;
        self.is_after_body = false;
        let is_named = |open: &Open| open.name == name && !open.group.is_foreign();
        match group {
            Html | Body => {
                give_up_if(self.current().is_some_and(Group::is_foreign))?;
                self.is_after_body = self.in_scope(Body).is_some();
                Ok(())
            }
            _ if group == Table || group.is_table_part() => {
                let place = self.open_table()?.and_then(|_| self.find(is_named, |outer| outer == Table));
                place.map_or(Ok(()), |place| self.close_table_parts_from(place))
            }
            Paragraph if self.open_paragraph().is_some() => self.close(self.open_paragraph()),
            Paragraph => self.add_empty("p"),
            Void if name == "br" => self.add_empty("br"),
            Template => self.close(self.innermost(Template)),
            Form if self.innermost(Template).is_none() => self.end_form(),
            Heading => self.close(self.in_scope(Heading)),
            Item => self.close(self.find(is_named, |outer| outer.limits_scope() || outer == List)),
            Block | Div | Dialog | Pre | Form | List | Definition | Button | Object | Select => {
                self.close(self.find(is_named, Group::limits_scope))
            }
            Link | Formatting => {
                let place = self.find(is_named, |outer| outer.is_special() || outer == Island);
                give_up_if(place.is_none() && self.open.iter().any(is_named))?;
                self.close(place)
            }
            _ => self.close(self.find(is_named, Group::is_special)),
        }
    }

    /// For an end tag that stands for a whole element.
    fn add_empty(&mut self, name: &'static str) -> Built {
        give_up_if(self.current().is_some_and(|outer| outer.holds_only_table_parts() || outer == Group::Template))?;
        self.imply(name);
        self.pop();
        Ok(())
    }

    fn end_form(&mut self) -> Built {
        let form = self.form.take();
        let Some(place) = self.find(|open| Some(open.node) == form, Group::limits_scope) else { return Ok(()) };
        self.close_unended(None);
        // The elements within it would stay open.
        give_up_if(self.open.len() > place + 1)?;
        self.pop();
        Ok(())
    }
}
