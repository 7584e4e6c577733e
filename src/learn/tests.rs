//! The learner on sites that are only functions from a URL to its content.

use super::split_key::hash;
use super::*;

#[derive(Default)]
struct Fetched {
    labels: HashMap<Label, PageId>,
    urls: Vec<String>,
}

impl Memory for Fetched {
    fn find(&self, label: Label) -> Option<PageId> {
        self.labels.get(&label).copied()
    }

    fn url(&mut self, page: PageId) -> Result<String> {
        Ok(self.urls[page as usize].clone())
    }
}

struct Rig {
    learner: Learner,
    fetched: Fetched,
    /// What the next pages have besides their text.
    may_be_shell: bool,
    canonical: Option<String>,
    declared: Option<Rule>,
    referrer: Option<String>,
}

fn url_of(target: &str) -> String {
    if target.starts_with('/') { format!("http://a.test{target}") } else { target.to_owned() }
}

impl Rig {
    fn new() -> Self {
        let learner = Learner::new(KeyRules::default());
        Self {
            learner,
            fetched: Fetched::default(),
            may_be_shell: false,
            canonical: None,
            declared: None,
            referrer: None,
        }
    }

    fn fetch(&mut self, target: &str, text: impl ToString) {
        let url = url_of(target);
        let visible = Some(hash(&text.to_string()));
        let page = Sighting {
            visit: Visit { url: &url, referrer: self.referrer.as_deref() },
            content: Content { body: hash(&format!("the bytes of {url}")), visible, may_be_shell: self.may_be_shell },
            canonical: self.canonical.as_deref(),
            declared: self.declared.as_ref(),
        };
        let findings = self.learner.observe(&page, &mut self.fetched).unwrap();
        let id = findings.original.unwrap_or(self.fetched.urls.len() as PageId);
        self.fetched.urls.push(url);
        for label in findings.labels {
            self.fetched.labels.entry(label).or_insert(id);
        }
    }

    /// Fetches the same page under each of the `patterns`, for `pages` different numbers in place of `#`.
    fn fetch_alike(&mut self, pages: u32, patterns: &[&str]) {
        for number in 0..pages {
            for pattern in patterns {
                self.fetch(&pattern.replace('#', &number.to_string()), format!("{} {number}", patterns[0]));
            }
        }
    }

    /// It asks twice, since the first time may be a sample.
    fn verdict(&mut self, target: &str) -> Option<Verdict> {
        let url = url_of(target);
        let visit = Visit { url: &url, referrer: self.referrer.as_deref() };
        (0..2).find_map(|_| self.learner.judge(visit, &mut self.fetched).unwrap())
    }

    #[track_caller]
    fn expect(&mut self, target: &str, original: &str, rule: &str) {
        let verdict = self.verdict(target).expect(target);
        assert_eq!((verdict.rules_in_words(), verdict.original), (rule.to_owned(), url_of(original)));
    }
}

#[test]
fn a_parameter_is_idle_only_where_it_was_tried_and_only_beside_a_twin() {
    let mut rig = Rig::new();
    rig.fetch_alike(11, &["/item?id=#", "/item?id=#&ref=#"]);
    assert_eq!(rig.verdict("/item?id=1&ref=x"), None);
    rig.fetch("/item?id=0&ref=y", "/item?id=# 0");
    rig.expect("/item?ref=x&id=1", "/item?id=1", "on /item, ?ref= does not change the page");
    rig.fetch("/other", "other");
    for target in ["/item?id=99&ref=x", "/item?id=99", "/other?ref=x", "http://b.test/item?id=1&ref=x"] {
        assert_eq!(rig.verdict(target), None, "{target}");
    }
}

#[test]
fn each_kind_of_difference_is_learned() {
    for (patterns, unseen, rule) in [
        (["/?p=#;a=x", "/?p=#;a=x;h=#"], "/?p=50;a=x;h=1", "on /, ?h= does not change the page"),
        (
            ["/blog/post-#", "/blog/post-#?from=#"],
            "/blog/post-50?from=1",
            "under /blog/, ?from= does not change the page",
        ),
        (["/post-#", "/post-#?from=#"], "/post-50?from=1", "under /, ?from= does not change the page"),
        (
            ["/p?id=#&s=a#&t=a#", "/p?id=#&s=b#&t=b#"],
            "/p?id=50&s=1&t=2",
            "under /p, ?s= and ?t= do not change the page",
        ),
        (["/docs/#", "/print/docs/#"], "/print/docs/50", "/print/* is an alias of /*"),
        (["/docs/#/", "/docs/#/index.html"], "/docs/50/index.html", "*/index.html is an alias of */"),
        (["/docs/#", "/docs/#/"], "/docs/50/", "*/ is an alias of *"),
        (["/wiki/#", "/index.php?title=#"], "/index.php?title=50", "/index.php?title=* is an alias of /wiki/*"),
        (["/r/main/f#", "/r/tip/f#"], "/r/tip/f50", "*/tip/* is an alias of */main/*"),
        (["/l?n=#&by=name", "/l?n=#&by=size"], "/l?n=50&by=size", "on /l, ?by= does not change the page"),
        (["/p/#/a-#", "/p/#/b-#"], "/p/50/any", "under /p/, part 3 of a path of 3 does not change the page"),
    ] {
        let mut rig = Rig::new();
        rig.fetch_alike(40, &patterns);
        let original = patterns[0].replace('#', "50");
        rig.fetch(&original, "a further page");
        rig.expect(unseen, &original, rule);
    }
}

#[test]
fn a_parameter_may_be_idle_for_one_value_or_beside_another() {
    let mut rig = Rig::new();
    for number in 0..20 {
        for (query, text) in
            [("", 0), ("&do=show", 0), ("&do=edit", 1), ("&do=edit&v=#", 1), ("&do=diff", 2), ("&do=diff&v=#", 3)]
        {
            rig.fetch(
                &format!("/w?id={number}{}", query.replace('#', &number.to_string())),
                format!("{number} {text}"),
            );
        }
    }
    for (target, text) in [("/w?id=50", "a"), ("/w?id=50&do=edit", "b"), ("/w?id=51&do=diff", "c"), ("/w?id=51", "d")] {
        rig.fetch(target, text);
    }
    rig.expect("/w?id=50&do=show", "/w?id=50", "on /w, ?do=show does not change the page");
    rig.expect("/w?id=50&do=edit&v=77", "/w?id=50&do=edit", "on /w with ?do=edit, ?v= does not change the page");
    assert_eq!([rig.verdict("/w?id=51&do=edit"), rig.verdict("/w?id=51&do=diff&v=77")], [None, None]);
}

#[test]
fn a_value_is_tried_once_where_there_are_few() {
    let mut rig = Rig::new();
    rig.fetch_alike(20, &["/log?f=#", "/log?f=#&n=100", "/log?f=#&n=200"]);
    rig.fetch("/log?f=50", "a further page");
    assert!(rig.verdict("/log?f=50&n=100").is_some() && rig.verdict("/log?f=50&n=3").is_none());
}

#[test]
fn a_parameter_that_was_idle_on_a_page_is_so_on_its_other_views() {
    let mut rig = Rig::new();
    for file in 0..20 {
        // Each file changes in another revision.
        for revision in [file, 100 + file, 200 + file] {
            let text = format!("{file} {}", revision == 200 + file);
            rig.referrer = None;
            rig.fetch(&format!("/r/tree/{file}?at={revision}"), &text);
            rig.referrer = Some(url_of(&format!("/r/tree/{file}?at={revision}")));
            if (file, revision) != (19, 119) {
                rig.fetch(&format!("/r/raw/{file}?at={revision}"), format!("raw {text}"));
            }
        }
    }
    rig.referrer = Some(url_of("/r/tree/19?at=119"));
    rig.expect(
        "/r/raw/19?at=119",
        "/r/raw/19?at=19",
        "on /r/raw, ?at= does not change the page, if that was so for the view of it that links there",
    );
}

#[test]
fn a_rule_is_tried_on_each_kind_of_link() {
    let mut rig = Rig::new();
    rig.referrer = Some(url_of("/files/1"));
    rig.fetch_alike(20, &["/info/#", "/view/#"]);
    for number in 50..53 {
        rig.fetch(&format!("/info/{number}"), number);
    }
    rig.referrer = Some(url_of("/files/2"));
    assert!(rig.verdict("/view/50").is_some());

    rig.referrer = Some(url_of("/info/51"));
    assert_eq!(rig.verdict("/view/50"), None);
    rig.fetch("/view/50", 50);
    assert!(rig.verdict("/view/52").is_some());
    // A page that links to what would be itself is a kind of its own.
    assert_eq!(rig.verdict("/view/51"), None);
}

#[test]
fn two_revisions_are_not_taken_for_one_after_a_few_equal_files() {
    let mut rig = Rig::new();
    rig.fetch_alike(20, &["/doc/trunk/f#", "/doc/old/f#"]);
    rig.fetch("/doc/trunk/f50", "a file that has changed");
    assert_eq!(rig.verdict("/doc/old/f50"), None);
}

#[test]
fn a_new_page_withdraws_a_rule_until_many_more_pairs_agree() {
    let mut rig = Rig::new();
    rig.fetch_alike(20, &["/item?id=#", "/item?id=#&ref=#"]);
    let url = url_of("/item?id=1&ref=x");
    let verdict = rig.verdict(&url).unwrap();
    rig.fetch("/item?id=2&ref=x", "edited");
    assert!(!rig.learner.upholds(&url, &verdict));
    assert_eq!(rig.learner.take_withdrawn(), [Box::from("a.test")]);
    for visit in 0..92 {
        rig.fetch(&format!("/item?id=3&ref=v{visit}"), "/item?id=# 3");
    }
    assert!(rig.learner.upholds(&url, &verdict));
}

#[test]
fn a_rule_goes_on_taking_samples() {
    let mut rig = Rig::new();
    rig.fetch_alike(100, &["/item?id=#", "/item?id=#&ref=#"]);
    let is_sample = |number: &u32| {
        let url = url_of(&format!("/item?id=1&ref=v{number}"));
        rig.learner.judge(Visit { url: &url, referrer: None }, &mut rig.fetched).unwrap().is_none()
    };
    let samples: Vec<_> = (0..3000).filter(is_sample).collect();
    assert!(
        (60..200).contains(&samples.len()) && samples.windows(2).all(|pair| pair[1] - pair[0] <= 48),
        "{samples:?}"
    );
}

#[test]
fn shells_with_one_text_teach_nothing() {
    let mut rig = Rig::new();
    rig.may_be_shell = true;
    for view in 0..200 {
        rig.fetch(&format!("/app?view={view}"), "Loading");
        rig.fetch(&format!("/app/{view}"), "Loading");
    }
    assert!(!rig.learner.may_judge(&url_of("/")));
}

#[test]
fn a_canonical_link_halves_the_pairs_needed_and_alone_is_none() {
    for (text_of_variant, is_learned) in [("page", true), ("variant", false)] {
        let mut rig = Rig::new();
        for number in 0..6 {
            rig.canonical = Some(url_of(&format!("/item?id={number}")));
            rig.fetch(&format!("/item?id={number}"), format!("page {number}"));
            rig.fetch(&format!("/item?id={number}&ref={number}"), format!("{text_of_variant} {number}"));
        }
        assert_eq!(rig.verdict("/item?id=1&ref=x").is_some(), is_learned);
    }
}

#[test]
fn what_a_site_declares_holds_after_one_pair_and_where_it_was_said() {
    let mut rig = Rig::new();
    rig.learner.declare(&url_of("/robots.txt"), Rule::from_clean_param("s&ref /shop/*.php").unwrap());
    rig.fetch_alike(1, &["/shop/a.php?s=1", "/shop/a.php?ref=2"]);
    rig.expect(
        "/shop/a.php?s=5&ref=6",
        "/shop/a.php?s=1",
        "under /shop/*.php, ?s= and ?ref= do not change the page, says Clean-param",
    );
    rig.fetch("/shop/a.html", "another");
    assert_eq!(rig.verdict("/shop/a.html?s=5"), None);

    let mut rig = Rig::new();
    rig.fetch("/plain?id=1", "without the header");
    rig.declared = Rule::from_no_vary_search(r#"except=("id")"#);
    rig.fetch_alike(1, &["/p?id=1&a=1", "/p?id=1&b=2"]);
    rig.expect("/p?id=1&c=3", "/p?id=1&a=1", "no parameter but ?id= changes the page, says No-Vary-Search");
    assert_eq!([rig.verdict("/p?id=2&c=3"), rig.verdict("/plain?id=1&c=3")], [None, None]);
}

#[test]
fn both_forms_of_no_vary_search_are_read() {
    let words =
        |header| Rule::from_no_vary_search(header).map(|rule| rule.to_string().replace(", says No-Vary-Search", ""));
    assert_eq!(words(r#"key-order, params=("a" "b")"#).unwrap(), "?a= and ?b= do not change the page");
    assert_eq!(words("params").unwrap(), "no parameter changes the page");
    assert_eq!(words(r#"params, except=("x")"#), words(r#"except=("x")"#));
    for header in ["", "key-order", "params=?0", "params=()", "params=(a)", r#"params=("a"), except=("b")"#, "params=("]
    {
        assert_eq!(words(header), None, "{header}");
    }
}

#[test]
fn rules_are_restored_from_what_was_stored() {
    let mut rig = Rig::new();
    rig.fetch_alike(40, &["/docs/#", "/print/docs/#"]);
    rig.fetch("/docs/50", "a further page");
    let verdict = rig.verdict("/print/docs/50").unwrap();
    assert_eq!(Verdict::from_metadata(&verdict.to_metadata()).as_ref(), Some(&verdict));
    let stored = rig.learner.take_changed();
    rig.learner = Learner::new(KeyRules::default());
    for RulesOfHost { host, rules } in stored {
        rig.learner.restore(RulesOfHost::from_json(&host, &serde_json::to_string(&rules).unwrap()));
    }
    assert_eq!(rig.verdict("/print/docs/50"), Some(verdict));
}

#[test]
fn any_urls_keep_within_the_bounds_and_leave_a_busy_host_its_rule() {
    let pieces = ["/", "a", "b", "?", "=", "&", ";", "$", "^", "*", "%C3%A9", ".", "x=", "1", "2"];
    let mut rng = fastrand::Rng::with_seed(13);
    let mut rig = Rig::new();
    rig.fetch_alike(20, &["/item?id=#", "/item?id=#&ref=#"]);
    for number in 0..12_000 {
        let target: String = (0..rng.usize(..9)).map(|_| crate::testing::pick(&mut rng, &pieces)).collect();
        let host = if rng.bool() { 0 } else { number / 40 };
        let url = format!("http://h{host}.test/{target}");
        if let Some(verdict) = rig.verdict(&url) {
            rig.learner.lift(&url, &verdict);
        }
        rig.fetch(&url, format!("{host} {}", rng.u8(..3)));
        assert!(number % 50 > 0 || rig.verdict("/item?id=1&ref=x").is_some());
        assert!(rig.learner.rules <= MAX_RULES && rig.learner.used_rules <= MAX_USED_RULES);
    }
    assert_eq!(rig.learner.rules, rig.learner.hosts.values().map(HostRules::rule_count).sum::<usize>());
    assert!(rig.learner.rules > MAX_RULES / 2, "{}", rig.learner.rules);
}

#[test]
fn guesses_rest_while_every_page_is_new_and_wake_at_a_repeat() {
    let mut rig = Rig::new();
    rig.fetch_alike(1, &["/docs/#/one", "/docs/#/two"]);
    let mut labels_of_page = |target: &str| {
        let before = rig.fetched.labels.len();
        rig.fetch(target, target);
        rig.fetched.labels.len() - before
    };
    let labels: Vec<_> = (1..200).map(|number| labels_of_page(&format!("/docs/{number}/one"))).collect();
    assert!(labels[0] > labels[198], "{labels:?}");

    rig.fetch_alike(20, &["/docs/#/", "/docs/#/index.html"]);
    rig.fetch("/docs/50/", "fifty");
    rig.expect("/docs/50/index.html", "/docs/50/", "*/index.html is an alias of */");
}
