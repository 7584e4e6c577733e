//! robots.txt, by RFC 9309, with the common `Crawl-delay`, `Sitemap` and `Clean-param` lines.

use std::time::Duration;

use memchr::memmem;
use serde::{Deserialize, Serialize};

use crate::normalize::push_uniform;

/// How much of a robots.txt is read: the least that the RFC allows.
pub(crate) const MAX_ROBOTS_BYTES: usize = 500 * 1024;
const MAX_CLEAN_PARAMS: usize = 64;

/// The rules of one robots.txt that apply to one crawler.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Robots {
    /// The most specific first, and `Allow` before an equal `Disallow`.
    rules: Box<[Rule]>,
    /// The number of `*` in all rules.
    wildcards: usize,
    pub crawl_delay: Option<Duration>,
    /// The values of the first `Clean-param` lines. They are for every crawler, wherever they stand.
    pub clean_params: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Rule {
    /// With uniform escapes. `*` is a wildcard and a final `$` the end; literal ones are escaped.
    pattern: Box<str>,
    allow: bool,
    /// The pattern's length before any `$` inside it was escaped.
    length: u32,
    /// The rule's line number in the file.
    line: u32,
}

/// The lines of all groups that name one user agent, merged.
#[derive(Default)]
struct Group {
    /// Whether any `User-agent` line has named the agent.
    is_named: bool,
    /// Whether the lines being read apply to the agent.
    is_open: bool,
    rules: Vec<Rule>,
    crawl_delay: Option<Duration>,
}

impl Group {
    /// A `User-agent` line that follows a rule starts a new group. Any other adds an agent to the present group.
    fn read_user_agent(&mut self, names_agent: bool, follows_rule: bool) {
        if names_agent {
            self.is_named = true;
            self.is_open = true;
        } else if follows_rule {
            self.is_open = false;
        }
    }

    fn read_rule(&mut self, value: &str, allow: bool, line: u32) {
        if self.is_open
            && let Some(rule) = Rule::new(value, allow, line)
        {
            self.rules.push(rule);
        }
    }

    /// The first valid `Crawl-delay` counts.
    fn read_crawl_delay(&mut self, value: &str) {
        if self.is_open
            && self.crawl_delay.is_none()
            && let Ok(seconds) = value.parse::<f64>()
            && seconds >= 0.0
        {
            self.crawl_delay = Some(Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX));
        }
    }
}

/// The name in a `User-Agent` value that robots.txt groups are matched by: `FooBot` in
/// `FooBot/1.0`, and also in `Mozilla/5.0 (compatible; FooBot/1.0)`.
pub(crate) fn product_token(user_agent: &str) -> &str {
    let product = user_agent.split_once("compatible;").map_or(user_agent, |(_, product)| product);
    leading_token(product.trim_start())
}

fn leading_token(text: &str) -> &str {
    text.split(|letter: char| !(letter.is_ascii_alphanumeric() || matches!(letter, '-' | '_')))
        .next()
        .unwrap_or_default()
}

/// A line's field name, in lower case, and its value. The colon is often forgotten.
fn field(line: &str) -> Option<(String, &str)> {
    let line = line.split('#').next()?.trim();
    let (name, value) = line.split_once(':').or_else(|| line.split_once([' ', '\t']))?;
    Some((name.trim().to_ascii_lowercase(), value.trim()))
}

impl Robots {
    /// The rules for the crawler named `token`, and the sitemaps as written.
    pub fn parse(text: &[u8], token: &str) -> (Self, Vec<String>) {
        let (text, ..) = encoding_rs::UTF_8.decode(text);
        let mut ours = Group::default();
        let mut everyones = Group::default();
        let mut sitemaps = Vec::new();
        let mut clean_params = Vec::new();
        let mut follows_rule = false;
        let lines = text.lines().flat_map(|line| line.split('\r'));
        for (number, line) in (1..).zip(lines) {
            let Some((name, value)) = field(line) else { continue };
            match name.as_str() {
                "user-agent" | "useragent" | "user agent" => {
                    let is_us = !token.is_empty() && leading_token(value).eq_ignore_ascii_case(token);
                    let is_everyone = value.split_whitespace().next() == Some("*");
                    ours.read_user_agent(is_us, follows_rule);
                    everyones.read_user_agent(is_everyone, follows_rule);
                    follows_rule = false;
                }
                "allow" | "disallow" | "dissallow" | "disalow" => {
                    let allow = name == "allow";
                    ours.read_rule(value, allow, number);
                    everyones.read_rule(value, allow, number);
                    follows_rule = true;
                }
                "crawl-delay" => {
                    ours.read_crawl_delay(value);
                    everyones.read_crawl_delay(value);
                }
                "sitemap" if !value.is_empty() => sitemaps.push(value.to_owned()),
                "clean-param" if clean_params.len() < MAX_CLEAN_PARAMS => clean_params.push(value.to_owned()),
                _ => {}
            }
        }
        let Group { mut rules, crawl_delay, .. } = if ours.is_named { ours } else { everyones };
        rules.sort_by_key(|rule| std::cmp::Reverse((rule.length, rule.allow)));
        let wildcards = rules.iter().map(|rule| rule.pattern.matches('*').count()).sum();
        (Self { rules: rules.into(), wildcards, crawl_delay, clean_params }, sitemaps)
    }

    #[cfg(test)]
    fn allows(&self, target: &str) -> bool {
        self.forbids(target).is_none()
    }

    /// The rule that forbids `target`, a path with its query, and its line.
    pub fn forbids(&self, target: &str) -> Option<String> {
        if self.rules.is_empty() || target == "/robots.txt" {
            return None;
        }
        let mut uniform = String::with_capacity(target.len());
        push_uniform(&mut uniform, target.as_bytes());
        if uniform.contains(['*', '$']) {
            uniform = uniform.replace('*', "%2A").replace('$', "%24");
        }
        let rule = self.rules.iter().find(|rule| rule.matches(&uniform))?;
        if rule.allow {
            return None;
        }
        Some(format!("line {}: Disallow: {}", rule.line, &rule.pattern[..rule.pattern.len().min(200)]))
    }

    /// Roughly the longest that [`Self::forbids`] can take for `target`.
    pub fn cost(&self, target: &str) -> Duration {
        Duration::from_nanos((20 * self.rules.len() + self.wildcards * (30 + target.len())) as u64)
    }

    pub fn is_empty(&self) -> bool {
        self.rules.is_empty() && self.crawl_delay.is_none()
    }

    /// Roughly the memory that these rules take.
    pub fn bytes(&self) -> usize {
        self.rules.iter().map(|rule| size_of::<Rule>() + rule.pattern.len().next_multiple_of(16)).sum()
    }
}

impl Rule {
    /// `None` for an empty value, which matches nothing.
    fn new(value: &str, allow: bool, line: u32) -> Option<Self> {
        let mut uniform = String::new();
        push_uniform(&mut uniform, value.as_bytes());
        let (inner, last) = uniform.split_at(uniform.len().checked_sub(1)?);
        Some(Self { pattern: (inner.replace('$', "%24") + last).into(), allow, length: uniform.len() as u32, line })
    }

    /// Whether the pattern matches the start of `target`, or all of it if the pattern ends in `$`.
    ///
    /// Taking each piece between wildcards at its first occurrence is enough, so there is no backtracking.
    fn matches(&self, target: &str) -> bool {
        let anchored = self.pattern.strip_suffix('$');
        let mut pieces = anchored.unwrap_or(&self.pattern).split('*');
        let Some(mut rest) = pieces.next().and_then(|start| target.strip_prefix(start)) else { return false };
        if anchored.is_some() {
            let Some(end) = pieces.next_back() else { return rest.is_empty() };
            let Some(middle) = rest.strip_suffix(end) else { return false };
            rest = middle;
        }
        for piece in pieces {
            let Some(at) = memmem::find(rest.as_bytes(), piece.as_bytes()) else { return false };
            rest = &rest[at + piece.len()..];
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::normalize::{Parts, Seed};
    use crate::testing::{shared, shared_archive};

    fn allows(text: &str, target: &str) -> bool {
        Robots::parse(text.as_bytes(), "FooBot").0.allows(target)
    }

    #[test]
    fn the_longest_match_wins_and_allow_wins_a_tie() {
        let text =
            "\u{feff}User-agent: *\nDisallow:\nDisallow: /a\nAllow: /a/b$\nDisallow: /*.gif$\nAllow: /c\nDisallow: /c";
        for (target, expected) in [
            ("/", true),
            ("/a/x", false),
            ("/a/b", true),
            ("/a/b?", false),
            ("/x.gif", false),
            ("/x.gif2", true),
            ("/c", true),
        ] {
            assert_eq!(allows(text, target), expected, "{target}");
        }
    }

    #[test]
    fn our_own_groups_are_merged_and_replace_everyones() {
        let text = "User-agent: *\nDisallow: /\nUser-agent: foobot/2.0\nUser-agent: b\nDisallow: /a\n\
            User-agent: FooBotter\nDisallow: /b\nUser-agent: FOOBOT\nCrawl-delay: 1.5\nDisallow: /c\nSitemap: /s.xml";
        assert_eq!(["/a", "/b", "/c", "/d"].map(|target| allows(text, target)), [false, true, false, true]);
        let (robots, sitemaps) = Robots::parse(text.as_bytes(), "FooBot");
        assert_eq!((robots.crawl_delay, sitemaps), (Some(Duration::from_millis(1500)), vec!["/s.xml".to_owned()]));
    }

    #[test]
    fn escapes_are_compared_in_one_spelling() {
        for (pattern, target) in [
            ("/%7ea", "/~a"),
            ("/ツ", "/%e3%83%84"),
            ("/a^b", "/a%5Eb"),
            ("/a%2A", "/a*"),
            ("/a$b", "/a$b"),
            ("/a-%24", "/a-$"),
        ] {
            assert!(!allows(&format!("User-agent: *\nDisallow: {pattern}"), target), "{pattern}");
        }
        assert!(allows("User-agent: *\nDisallow: /a%2Fb", "/a/b"));
    }

    #[test]
    fn wildcards_do_not_backtrack() {
        assert!(allows(
            &format!("User-agent: *\nDisallow: /{}b$", "*a".repeat(1000)),
            &format!("/{}", "a".repeat(4000))
        ));
    }

    #[test]
    fn the_token_of_a_user_agent() {
        assert_eq!(product_token("Foo-Bot/1.0 (+https://a.test)"), "Foo-Bot");
        assert_eq!(product_token("Mozilla/5.0 (compatible; FooBot/1.0)"), "FooBot");
    }

    #[test]
    #[ignore = "needs ../shared"]
    fn shared_specification_cases() {
        const DIFFERENT: &[(&str, &str)] = &[
            ("BOM-characters/1/0", "part of a BOM is not a BOM"),
            ("BOM-characters/2/0", "part of a BOM is not a BOM"),
            ("index-page/0/0", "only Google takes /index.html for /"),
            ("non-ascii-paths/1/1", "the RFC escapes the URL before comparing"),
            ("non-ascii-paths/2/1", "the RFC escapes the URL before comparing"),
            ("non-ascii-paths/3/0", "the RFC unescapes unreserved characters before comparing"),
        ];
        let cases: Vec<serde_json::Value> =
            serde_json::from_slice(&std::fs::read(shared("robots-spec/cases.json")).unwrap()).unwrap();
        assert_eq!(cases.len(), 146);
        for case in cases {
            let text = |name: &str| case[name].as_str().unwrap_or_default();
            let file =
                [text("robots").as_bytes(), &data_encoding::HEXLOWER.decode(text("robots_hex").as_bytes()).unwrap()]
                    .concat();
            let url = text("url").parse::<Seed>().ok();
            let target = url.as_ref().map_or("/", |url| Parts::of(url.as_str()).target);
            let agrees = Robots::parse(&file, text("user_agent")).0.allows(target) == case["allowed"];
            assert_eq!(agrees, !DIFFERENT.iter().any(|(id, _)| text("id").ends_with(id)), "{case}");
        }
    }

    #[test]
    #[ignore = "needs ../shared"]
    fn shared_real_files_parse() {
        let files = shared_archive("robots-real/protego-test_data.tar.gz");
        assert_eq!(files.len(), 4231);
        let mut with_rules = 0;
        for (name, text) in files {
            let robots = Robots::parse(&text, "crawler").0;
            with_rules += usize::from(!robots.rules.is_empty());
            for rule in robots.rules.iter().filter(|rule| !rule.pattern.contains("%24")) {
                assert!(rule.matches(&rule.pattern.trim_end_matches('$').replace('*', "x")), "{name}: {rule:?}");
            }
        }
        assert!(with_rules > 3000, "{with_rules}");
    }
}
