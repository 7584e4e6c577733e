//! Reading a page of HTML: its links, the user's fields, and its text.

use super::{Reader, Received, Rendition, SMALL_FILE_BYTES, clipped, note_text};
use crate::crawl::acting_links::acting_links;
use crate::crawl::content::Content;
use crate::crawl::lanes::{Lane, QUICK_BODY_BYTES, Unread};
use crate::crawl::links::Links;
use crate::crawl::outcome::{Candidate, Outcome};
use crate::crawl::{checking, paging};
use crate::extract::{Element, Kind, LinkKind, Markup, Source, Tree, Visible, Wanted, may_name_assets};
use crate::fetch::{ErrorKind, Failure};
use crate::normalize::{Parts, Resolver, Routes};
use crate::output::CheckNotes;
use crate::policy::{Role, Skip, catch_all};
use crate::refresh::{Memo, Scripts, TextHash};
use crate::settings::Hashing;
use crate::stats::{Counter, Via};
use crate::{Page, Render};

/// With a query it may come from a program after all, so the limit is higher.
const SMALL_FILE_WITH_QUERY_BYTES: usize = 256 << 10;
/// A static file with a script and fewer links than this may be an empty shell, so its text is read whatever its size.
const FEW_LINKS: usize = 10;

/// A page, as it was sent or as a browser has made it.
struct Html<'a> {
    received: &'a Received,
    rendition: Option<&'a Rendition>,
    source: &'a Source<'a>,
    markup: Markup<'a>,
    resolver: Resolver,
    /// Otherwise it was asked for as an asset or a sitemap.
    is_in_scope: bool,
}

impl Html<'_> {
    /// Where its header or its markup sends the reader.
    fn refresh_targets(&self) -> impl Iterator<Item = &String> {
        self.received.refresh.iter().chain(&self.markup.refresh)
    }

    fn may_be_shell(&self) -> bool {
        self.markup.has_script && self.refresh_targets().next().is_none()
    }

    /// For a check of links, it also leaves out those that are not to be followed.
    fn notes_for_check(&mut self, page: &Page) -> Option<CheckNotes> {
        let check = self.received.policy.check.as_ref()?;
        if !self.is_in_scope || check.is_made_up(&page.url) {
            self.markup.links.clear();
        }
        let refresh = self.refresh_targets().next().map(String::as_str);
        let notes = checking::notes_of_page(page, &self.markup, refresh, &self.resolver);
        if self.received.ticket.class.role == Role::Seed {
            let made_up = checking::made_up_url_beside(Parts::of(self.received.response.url().as_str()), check);
            self.markup.links.push((made_up.into(), LinkKind::Page));
        }
        Some(notes)
    }
}

/// Servers send both validators with a file from their disk. It has no clock or token in it, so its bytes find its
/// copies, and hashing its text would not pay.
fn is_large_static_file(outcome: &Outcome, Received { response, .. }: &Received) -> bool {
    let limit = if response.url().query().is_some() { SMALL_FILE_WITH_QUERY_BYTES } else { SMALL_FILE_BYTES };
    outcome.body.len() > limit && outcome.validators.has_both()
}

/// For a page that has not been rendered, and whose host has this `mode`.
fn note_scripts(outcome: &mut Outcome, source: &Source, mode: Render, has_script: bool, is_shell: bool) {
    let url = Parts::of(&outcome.page.url);
    let kind = (has_script && mode == Render::Auto).then(|| Kind::of(source, url.host));
    if mode == Render::Always || kind.is_some() {
        outcome.candidate = Some(Candidate { kind, is_shell });
    }
    if has_script {
        outcome.left_out.scripts = Scripts::NotRun(kind);
    }
    outcome.links.counts.add(Counter::EmptyShells, is_shell.into());
}

impl Reader {
    pub(super) fn html(
        &self,
        outcome: &mut Outcome,
        received: &Received,
        rendition: Option<&Rendition>,
        lane: &mut Lane,
    ) -> Result<(), Unread> {
        let body = outcome.body.clone();
        let content_type = outcome.page.content_type.as_deref().unwrap_or_default();
        let source = match rendition {
            Some(_) => Source::new(&body, Rendition::CONTENT_TYPE, false),
            None => Source::new(&body, content_type, received.content == Content::Xhtml),
        };
        let mut html = self.scan(outcome, received, rendition, &source);
        let text = self.builds_trees.then(|| source.text());
        let tree = text.as_ref().map(|text| Tree::parse(text, lane.is_quick()));
        let chosen = match &tree {
            Some(tree) => self.select(outcome, &mut html, tree, lane)?,
            None => Vec::new(),
        };
        let has_page_links = html.markup.has_page_links();
        let must_read_text = html.may_be_shell() && html.markup.links.len() < FEW_LINKS;
        self.add_links_beyond_markup(&mut html);
        let notes = html.notes_for_check(&outcome.page);
        self.take_links(outcome, &html, lane)?;
        if self.hashes_every_text || must_read_text || !is_large_static_file(outcome, received) {
            self.hash_text(outcome, received, &source, &chosen);
        }
        if let Some(notes) = notes {
            checking::keep(notes, outcome);
        }
        // With `--content`, that is only a part of the page.
        let has_little_text = outcome.visible.is_some_and(|visible| visible.has_little_text)
            && (chosen.is_empty() || Visible::of_html(&source.text(), source.xml, Hashing::Version3).has_little_text);
        self.note_effect_of_scripts(outcome, &html, has_little_text, has_page_links);
        #[cfg(feature = "text")]
        if let Some(tree) = tree.as_ref().filter(|_| self.intake.text) {
            let links = Some(&html.resolver).filter(|_| !self.intake.plain_text);
            let text = crate::extract::main_text(tree.root(), &chosen, links);
            outcome.page.fields.insert(Page::TEXT.into(), text.markdown.into());
            outcome.page.truncated |= text.is_cut || tree.limit_passed.is_some();
        }
        if outcome.visible.is_some() {
            outcome.list_page = paging::hash_of_list_page(outcome, &source);
        }
        // A text can be far longer than its page, and only the slow lane makes room for that.
        if lane.is_quick() && outcome.page.text().is_some_and(|text| text.len() > QUICK_BODY_BYTES) {
            return Err(Unread::TooLarge);
        }
        Ok(())
    }

    /// Finds the links, and gives the record what the page says of itself.
    fn scan<'a>(
        &self,
        outcome: &mut Outcome,
        received: &'a Received,
        rendition: Option<&'a Rendition>,
        source: &'a Source,
    ) -> Html<'a> {
        let url = received.response.url();
        let is_in_scope = received.policy.seeds.in_scope(Parts::of(url.as_str()), Role::Page);
        let wanted = Wanted {
            token: &self.token,
            // The assets of other pages could lead all over the web.
            assets: self.assets && is_in_scope,
            nofollow: self.obeys_link_nofollow,
            anchors: received.policy.check.is_some(),
        };
        let mut markup = Markup::scan(source, wanted);
        let may_be_rendered = self.render_mode(received) != Render::Off;
        let routes = rendition.map(|it| it.routes.clone()).or(may_be_rendered.then(Routes::default));
        let mut resolver = Resolver::new(url.clone(), source.encoding).with_routes(routes);
        if let Some(base) = rendition.map(|it| it.base.as_str()).or(markup.base.as_deref()) {
            resolver = resolver.rebased(base);
        }
        outcome.page.title = markup.title.take();
        outcome.page.canonical = markup.canonical.as_ref().and_then(|href| resolver.resolve(href).ok()).map(clipped);
        outcome.page.noindex |= markup.robots.noindex;
        outcome.left_out.is_html = true;
        outcome.left_out.may_have_assets = !self.assets && (markup.has_script || may_name_assets(source));
        Html { received, rendition, source, markup, resolver, is_in_scope }
    }

    /// Applies the user's selectors, and gives the elements that `--content` has matched.
    fn select<'a>(
        &self,
        outcome: &mut Outcome,
        Html { markup, resolver, .. }: &mut Html,
        tree: &'a Tree,
        lane: &Lane,
    ) -> Result<Vec<Element<'a>>, Unread> {
        if lane.is_quick() && tree.limit_passed.is_some() {
            return Err(Unread::TooLarge);
        }
        let Some(selectors) = &self.selectors else { return Ok(Vec::new()) };
        let all_links = markup.links.len();
        markup.links.retain(|(_, kind)| *kind == LinkKind::Asset || !selectors.selects_links());
        let selected = match selectors.apply(tree, outcome.body.len(), resolver, lane.is_quick()) {
            Ok(selected) => selected,
            Err(_) if lane.is_quick() => return Err(Unread::TooLarge),
            Err(error) => {
                outcome.page.fail(Failure::new(ErrorKind::TooComplex, error));
                return Ok(Vec::new());
            }
        };
        outcome.page.fields.extend(selected.fields);
        outcome.page.truncated |= selected.is_cut;
        outcome.fields = TextHash::of_fields(&outcome.page, &self.intake);
        markup.links.extend(selected.links.into_iter().flatten().map(|(href, kind)| (href.into(), kind)));
        outcome.left_out.has_unselected_links = markup.links.len() < all_links;
        Ok(selected.content)
    }

    /// Those of a refresh, and those that the browser has seen.
    fn add_links_beyond_markup(&self, html: &mut Html) {
        let mut links = Vec::from_iter(html.refresh_targets().cloned());
        if let Some(rendition) = html.rendition {
            let takes_all_links = self.intake.link_selector.is_none();
            links.extend(rendition.more_links.iter().filter(|_| takes_all_links).chain(&rendition.went_to).cloned());
        }
        html.markup.links.extend(links.into_iter().map(|href| (href.into(), LinkKind::Page)));
    }

    fn take_links(&self, outcome: &mut Outcome, html: &Html, lane: &mut Lane) -> Result<(), Unread> {
        let Html { received, markup, resolver, .. } = html;
        outcome.page.links = markup.links.len() as u64 + markup.excess_links;
        let path = received.response.url().path();
        let nofollow = self.obeys_page_nofollow && (markup.robots.nofollow || received.directives.nofollow);
        let hrefs = markup.links.iter().map(|(href, _)| href.as_ref());
        let has_fixed_base = markup.base.as_ref().is_some_and(|base| base.starts_with('/') || base.contains("://"));
        let root = if has_fixed_base { None } else { catch_all::suspected_root(path, hrefs) };
        let is_catch_all = root.is_some() && received.is_in_trap;
        outcome.suspected_trap = root.filter(|_| !is_catch_all).map(String::from);
        let depth = received.ticket.depth.saturating_add(1);
        let mut links = Links::new(&received.policy, resolver, Via::Link, depth, self.keeps_links, markup.links.len());
        links.skip(Skip::TooManyLinks, markup.excess_links);
        let actions = if received.response.had_login() { acting_links(html.source) } else { Default::default() };
        for (href, kind) in &markup.links {
            match kind {
                LinkKind::Page | LinkKind::Nofollow if nofollow => links.skip(Skip::Nofollow, 1),
                LinkKind::Nofollow if self.obeys_link_nofollow => links.skip(Skip::Nofollow, 1),
                _ if is_catch_all && catch_all::leads_deeper(href, path) => links.skip(Skip::CatchAll, 1),
                LinkKind::Page | LinkKind::Nofollow => match actions.get(href.as_ref()) {
                    Some(&action) => links.push_acting(href, action, lane)?,
                    None => _ = links.push(href, Role::Page, lane)?,
                },
                LinkKind::Asset => _ = links.push(href, Role::Asset, lane)?,
            }
        }
        links.finish(outcome);
        Ok(())
    }

    /// Notes that the page may need a browser, or where its scripts have sent it.
    fn note_effect_of_scripts(&self, outcome: &mut Outcome, html: &Html, has_little_text: bool, has_page_links: bool) {
        let Html { received, rendition, source, markup, .. } = html;
        match rendition.map(|rendition| &rendition.went_to) {
            None if received.ticket.class.role == Role::Asset || outcome.page.error.is_some() => {}
            None => {
                let is_shell = html.may_be_shell() && has_little_text;
                note_scripts(outcome, source, self.render_mode(received), markup.has_script, is_shell);
            }
            Some(Some(target)) if has_little_text && !has_page_links => {
                outcome.page.links = 0;
                self.redirect(outcome, received, target);
            }
            // What it shows may be nowhere else, so it is kept, and its target is one more link.
            Some(target) => outcome.page.redirect_to = target.clone().map(clipped),
        }
        // What is not the page's own whole content makes it neither a copy nor an original.
        let is_blank_shell =
            rendition.is_none() && html.may_be_shell() && outcome.visible.is_some_and(|it| it.is_blank);
        if is_blank_shell || rendition.is_some_and(|it| !it.is_whole || it.went_to.is_some()) {
            outcome.content = None;
        }
    }

    /// `chosen` are the elements that `--content` has matched.
    fn hash_text(&self, outcome: &mut Outcome, received: &Received, source: &Source, chosen: &[Element]) {
        let (html, is_xml) = match chosen {
            [] => (source.text(), source.xml),
            _ => (chosen.iter().map(|element| element.html() + "\n").collect(), false),
        };
        let visible = Visible::of_html(&html, is_xml, Hashing::Version3);
        outcome.visible = Some(visible);
        // Generated pages can differ by a single word, and would keep calling for probes. A static wall has the same bytes.
        outcome.words = Some(visible.words).filter(|_| !is_large_static_file(outcome, received));
        note_text(outcome, Some(visible.text));
        let selector = self.intake.content.as_deref();
        if Memo::in_ticket(&received.ticket).is_some_and(|memo| memo.has_text_by_version_2(selector)) {
            let text = Visible::of_html(&html, is_xml, Hashing::Version2).text;
            outcome.text_by_version_2 = Some(TextHash::new(text, selector, Hashing::Version2));
        }
    }
}
