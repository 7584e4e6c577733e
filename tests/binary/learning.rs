//! Pages that repeat others: telling them, learning their URLs, and new key rules.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicUsize, Ordering};

use crawler::{KeyRules, Merge};
use serde_json::Value;

use crate::support::*;

const ITEMS: usize = 120;
/// The root, each item, and five links to each that have a `ref`.
const URLS: usize = 1 + 6 * ITEMS;

fn number_after(name: &str, path: &str) -> Option<usize> {
    path.split_once(name)?.1.split('&').next()?.parse().ok()
}

/// A shop whose root links to all items. `ref` changes an item only where `matters` says so, given both numbers.
fn shop(matters: fn(usize, usize) -> bool) -> Site {
    let visits = AtomicUsize::new(0);
    Site::new(move |request| {
        let Some(item) = number_after("id=", &request.path) else {
            let links: Vec<_> = (0..ITEMS).map(|item| format!("/item?id={item}")).collect();
            return if request.path == "/" { page(&links.join(" ")) } else { status(404) };
        };
        let offer = number_after("ref=", &request.path).filter(|&from| matters(item, from));
        let links: String = (1..6)
            .map(|step| format!("<a href='/item?id={}&ref={item}'>more</a>", (item + 7 * step) % ITEMS))
            .collect();
        let visit = visits.fetch_add(1, Ordering::Relaxed);
        let footer =
            format!("<footer>Made at 10:{:02}:{:02}</footer><script>n={visit}</script>", visit / 60 % 60, visit % 60);
        text("text/html", format!("<h1>Item {item}</h1><p>Offer {offer:?}</p>{links}{footer}")).after(1)
    })
}

fn distinct_hits(site: &Site) -> usize {
    BTreeSet::from_iter(site.hits()).len()
}

on_both_stores! {
    skipped_urls_are_explained_survive_kills_and_come_back
    a_budget_goes_to_new_pages_and_a_whole_crawl_gets_all
    a_rule_that_fails_is_withdrawn_and_its_urls_come_back
    urls_that_were_set_aside_come_back_when_a_later_sample_fails
    new_key_rules_merge_what_is_pending
    new_key_rules_lose_no_page_to_robots_or_a_failure
    a_redirect_does_not_hide_its_target_under_new_key_rules
    hints_that_are_followed_in_turn_keep_each_others_rules
    no_advice_is_given_while_a_path_is_untried
}

fn skipped_urls_are_explained_survive_kills_and_come_back(scratch: &Scratch) {
    let site = shop(|_, _| false);
    for goal in [60, ITEMS + 20] {
        let _killed = scratch.start_crawl(&site, "--learn skip");
        wait_until(|| site.requests() >= goal);
    }
    scratch.crawl(&site, "--learn skip").says("--learn order");
    let fetched = distinct_hits(&site);
    // A kill loses the evidence for a rule that has not been used yet.
    assert!(fetched < ITEMS + 140, "{fetched}");

    let stats = scratch.stats();
    let (rule, pages) = (&stats["rules"][0], &stats["pages"]);
    assert_eq!(
        [&rule["rule"], &rule["withdrawn"]],
        [&Value::from("on /item, ?ref= does not change the page"), &false.into()]
    );
    assert_eq!([&pages["set_aside"], &pages["skipped_as_duplicates"]], [URLS - fetched; 2]);
    assert_eq!([&pages["distinct"], &pages["duplicates"]], [ITEMS + 1, fetched - ITEMS - 1]);
    assert!(rule["requests_saved"].as_u64() > Some(300) && rule["pages_maybe_lost"].as_f64() > Some(0.0), "{rule}");
    for command in ["stats", "report -o -"] {
        assert!(scratch.run(command).exits(0).stdout.contains("on /item, ?ref= does not change the page"));
    }

    let hits = site.hits();
    let mut variants = (60..ITEMS).map(|from| ((from + 7) % ITEMS, from));
    let (item, from) = variants.find(|(item, from)| !hits.contains(&format!("/item?id={item}&ref={from}"))).unwrap();
    let it = explain(scratch, &site.url(&format!("/item?id={item}&ref={from}")));
    let original = site.url(&format!("/item?id={item}"));
    assert_eq!(
        [&it["refused_by"], &it["learned_rule"], &it["repeats"]],
        ["set_aside", "on /item, ?ref= does not change the page", &original]
    );

    scratch.crawl(&site, "--learn skip").says("Done: 0 pages");
    scratch.run("resume --learn order").exits(0);
    assert_eq!(
        [distinct_hits(&site), scratch.records().len(), site.hits().len() - hits.len()],
        [URLS, URLS, URLS - fetched]
    );
    assert_eq!(scratch.stats()["pages"]["set_aside"], 0);
}

fn a_budget_goes_to_new_pages_and_a_whole_crawl_gets_all(scratch: &Scratch) {
    // Each page links to the next only after 30 spellings of itself.
    let site = Site::new(|request| {
        let number = number_after("n=", &request.path).unwrap_or(0);
        let links: String =
            (0..30).map(|from| format!("<a href=/?n={number}&from={number}-{from}>again</a>")).collect();
        text("text/html", format!("Page {number} {links} <a href=/?n={}>next</a>", (number + 1).min(19)))
    });
    scratch.crawl(&site, "--max-pages 120");
    assert_eq!(scratch.stats()["pages"]["distinct"], 20);
    let waiting = scratch.run("export pending").exits(0).stdout;
    assert!(
        scratch
            .run(&format!("explain '{}'", waiting.lines().last().unwrap()))
            .stdout
            .contains("on /, ?from= does not change the page")
    );
    scratch.crawl(&site, "").says("Done");
    assert_eq!([site.hits().len(), distinct_hits(&site)], [20 * 31; 2]);
    assert_eq!(scratch.stats()["rules"][0]["requests_saved"], 0);
}

fn a_rule_that_fails_is_withdrawn_and_its_urls_come_back(scratch: &Scratch) {
    let site = shop(|_, from| from >= 40);
    scratch.crawl(&site, "--learn skip");
    assert_eq!(scratch.stats()["pages"]["distinct"], 1 + ITEMS + 5 * (ITEMS - 40));
    let stats = scratch.run("stats").stdout;
    assert!(
        stats.contains("on /item, ?ref= does not change the page (withdrawn") && !stats.contains("--drop-params"),
        "{stats}"
    );
}

fn urls_that_were_set_aside_come_back_when_a_later_sample_fails(scratch: &Scratch) {
    let site = shop(|_, from| from >= 1000);
    scratch.crawl(&site, "--learn skip");
    assert!(scratch.stats()["pages"]["set_aside"].as_u64() > Some(400));
    scratch.run(&format!("resume '{}'", site.url("/item?id=1&ref=1000"))).exits(0);
    // The rule holds again once a hundred further pairs have agreed.
    let rule = &scratch.stats()["rules"][0];
    assert!(rule["new_pages"] == 1 && rule["same"].as_u64() >= Some(112), "{rule}");
}

fn new_key_rules_merge_what_is_pending(scratch: &Scratch) {
    let site = shop(|_, _| false);
    scratch.crawl(&site, &format!("--learn off --max-pages {}", ITEMS + 31));
    let advice = scratch.run("stats").exits(0).stdout;
    assert!(advice.contains("--drop-params ref --rekey") && !advice.contains("--drop-params id"), "{advice}");
    scratch.start_crawl(&site, "--drop-params ref").wait().says("--rekey");

    let seed = site.url("/item?id=500&ref=1");
    scratch.crawl(&site, &format!("--drop-params ref --rekey --max-pages 1 '{seed}'"));
    assert_eq!([site.hits().len(), scratch.stats()["pages"]["pending"].as_u64().unwrap() as usize], [ITEMS + 32, 0]);
    // The rules are now the crawl's, and hold for a filter that is made anew from the journal.
    _ = std::fs::remove_dir_all(scratch.path("crawl/snapshots"));
    scratch.run(&format!("resume '{}'", site.url("/item?id=500"))).exits(0).says("Done: 0 pages");
    assert_eq!(explain(scratch, &site.url("/item?id=500&ref=2"))["duplicate_of"], seed);
    scratch.start_crawl(&site, "").wait().says("`drop-params ref` was removed");

    scratch.crawl(&site, &format!("--rekey --learn off '{}'", site.url("/item?id=3&ref=777")));
    assert_eq!(site.hits()[ITEMS + 32], "/item?id=3&ref=777");
}

fn new_key_rules_lose_no_page_to_robots_or_a_failure(scratch: &Scratch) {
    let site = Site::new(|request| match &*request.path {
        "/robots.txt" => text("text/plain", "User-agent: *\nDisallow: /secret?"),
        "/" => page("/got?s=1 /failed?s=1 /moved?s=1 /later /secret?s=1 /twice?s=1 /twice?s=2"),
        "/failed?s=1" if request.earlier == 0 => status(403),
        "/moved?s=1" => redirect("/moved?s=2"),
        "/later" => page("/secret /got?s=2"),
        _ => page(""),
    });
    scratch.crawl(&site, "--per-host 1 --max-pages 4");
    scratch.crawl(&site, "--drop-params s --rekey --retry-failed");
    site.expect("/ /got?s=1 /failed?s=1 /failed?s=1 /moved?s=1 /moved?s=2 /later /secret /twice?s=1");
}

fn a_redirect_does_not_hide_its_target_under_new_key_rules(scratch: &Scratch) {
    let site = Site::of([("/", page("/docs /docs/")), ("/docs", redirect("/docs/")), ("/docs/", page(""))]);
    scratch.crawl(&site, "--per-host 1 --max-pages 2");
    scratch.run("resume --merge trailing-slash --rekey").exits(0);
    site.expect("/ /docs /docs/");
}

/// Links to `path` with the numbers below `count` as its last value.
fn numbered(path: &str, count: usize) -> String {
    (0..count).map(|number| format!("{path}{number} ")).collect()
}

fn hints_that_are_followed_in_turn_keep_each_others_rules(scratch: &Scratch) {
    let site = Site::new(|request| match request.path.split('?').next().unwrap() {
        "/" => page(&(numbered("/a?ref=", 15) + &numbered("/b?from=", 15) + &numbered("/c?ref=1&id=", 5))),
        "/c" => text("text/html", format!("The item {:?}", number_after("id=", &request.path))),
        path => text("text/html", format!("The page at {path}")),
    });
    let follow_hint = || {
        let command = scratch.stats()["drop_params_command"].as_str().unwrap().to_owned();
        assert!(scratch.run("stats").stdout.contains(&command));
        scratch.run(command.strip_prefix("crawler ").unwrap()).exits(0);
        command
    };
    scratch.crawl(&site, "--drop-params sid --learn off --per-host 1");
    assert!(scratch.run("report -o -").stdout.contains(" --drop-params sid,from --rekey"));
    assert_eq!(follow_hint(), "crawler resume --state crawl --drop-params sid,from --rekey");
    // That shows `ref` idle on the last path that has it.
    scratch.run(&format!("resume '{}'", site.url("/c?ref=2&id=1"))).exits(0);
    assert_eq!(follow_hint(), "crawler resume --state crawl --drop-params sid,from,ref --rekey");
    scratch.run("resume --drop-params x").exits(1).says("`--drop-params sid,from,ref,x` keeps it");
}

fn no_advice_is_given_while_a_path_is_untried(scratch: &Scratch) {
    let site = Site::new(|request| match &*request.path {
        "/" => page(&(numbered("/wishlist?id=", 15) + &numbered("/product?id=", 15))),
        path => text("text/html", if path.starts_with("/wishlist") { "Log in first" } else { path }),
    });
    scratch.crawl(&site, "--per-host 1 --learn off --max-pages 14");
    let stats = scratch.stats();
    assert_eq!([&stats["parameters"][0]["same"], &stats["parameters"][0]["setting"]], [&Value::from(12), &"".into()]);
}

/// Each rule is one bit of `chosen`.
fn key_rules(chosen: u8) -> (KeyRules, String) {
    let mut rules = KeyRules::default();
    let mut flags = String::from("--rekey --per-host 2 --learn off");
    let merges = [(1, Merge::TrailingSlash, "trailing-slash"), (2, Merge::PathCase, "path-case")];
    for (_, rule, name) in merges.into_iter().filter(|(bit, ..)| chosen & bit != 0) {
        rules.merge.push(rule);
        flags += &format!(" --merge {name}");
    }
    for (_, name) in [(4, "s"), (8, "t")].into_iter().filter(|(bit, _)| chosen & bit != 0) {
        rules.drop_params.push(name.into());
        flags += &format!(" --drop-params {name}");
    }
    (rules, flags)
}

fn no_sequence_of_key_rules_loses_a_page(scratch: &Scratch, seed: u64) {
    let mut rng = fastrand::Rng::with_seed(seed);
    let mut paths = Vec::new();
    for number in 0..30 {
        let spellings = ["/p#", "/p#/", "/P#/", "/p#?s=1", "/p#/?s=2&t=1", "/p#?t=2"];
        let some = rng.clone().choose_multiple(spellings, rng.usize(1..4));
        paths.extend(some.iter().map(|spelling| spelling.replace('#', &number.to_string())));
        paths.extend([format!("/folder{number}"), format!("/folder{number}/")]);
    }
    rng.shuffle(&mut paths);
    let links = paths.join(" ");
    let is_redirect = |path: &str| path.contains("/folder") && !path.ends_with('/');
    let site = Site::new(move |request| match &*request.path {
        "/" => page(&links),
        path if is_redirect(path) => redirect(&format!("{path}/")),
        path => text("text/html", path.to_owned()).after(1),
    });
    let pages: Vec<_> = paths.iter().filter(|path| !is_redirect(path)).map(|path| site.url(path)).collect();
    let expect_each_key = |rules: &KeyRules| {
        let key = |url: &str| rules.key(&url.parse().unwrap());
        let records = scratch.records();
        let good = records.iter().filter(|record| record["status"] == 200);
        let got: BTreeSet<_> = good.map(|record| key(record["url"].as_str().unwrap())).collect();
        let lost: Vec<_> = pages.iter().filter(|url| !got.contains(&key(url))).collect();
        assert!(lost.is_empty(), "seed {seed} has lost {lost:?}");
    };

    let mut ever_chosen = 0;
    for step in 0..5 {
        let chosen = rng.u8(..16);
        ever_chosen |= chosen;
        let (_, flags) = key_rules(chosen);
        if step > 0 && rng.bool() {
            let goal = site.requests() + rng.usize(1..10);
            let mut killed = scratch.start_crawl(&site, &flags);
            wait_until(|| site.requests() >= goal || killed.has_ended());
        } else {
            scratch.crawl(&site, &format!("{flags} --max-pages {}", rng.usize(1..15)));
        }
    }
    let chosen = rng.u8(..16);
    let (last_rules, flags) = key_rules(chosen);
    scratch.crawl(&site, &flags);
    expect_each_key(&key_rules(ever_chosen | chosen).0);

    // What an earlier rule has merged away is new when it is found again.
    scratch.write(
        "all.txt",
        pages.join(
            "
",
        ),
    );
    scratch.crawl(&site, &format!("{flags} --seeds all.txt"));
    expect_each_key(&last_rules);
    let requests = site.hits().len();
    _ = std::fs::remove_dir_all(scratch.path("crawl/snapshots"));
    scratch.crawl(&site, &format!("{flags} --seeds all.txt"));
    assert_eq!(site.hits().len(), requests, "seed {seed}");
}

#[test]
fn no_sequence_of_key_rules_loses_a_page_of_a_folder() {
    for seed in 0..12 {
        no_sequence_of_key_rules_loses_a_page(&Scratch::new(), seed);
    }
}

#[test]
#[ignore = "needs redis-server"]
fn no_sequence_of_key_rules_loses_a_page_of_a_redis_job() {
    let redis = Redis::new("");
    for seed in 0..12 {
        let scratch = Scratch::new();
        scratch.write("config.toml", format!("redis = '{}'\njob = 'j{seed}'", redis.url()));
        no_sequence_of_key_rules_loses_a_page(&scratch, seed);
    }
}

#[test]
#[ignore = "needs redis-server"]
fn another_worker_goes_on_with_the_rules_and_the_key_rules_of_a_job() {
    let (redis, scratch, site) = (Redis::new(""), Scratch::new(), shop(|_, _| false));
    scratch.write("config.toml", format!("redis = '{}'\njob = 'j'", redis.url()));
    scratch.crawl(&site, &format!("--max-pages {} --state first", ITEMS + 25));
    let waiting = scratch.stats()["rules"][0]["requests_saved"].as_u64().unwrap();
    scratch.crawl(&site, "--learn skip --state second");
    // It knows the rule and not the first worker's pages, so it fetches one more URL of each item.
    let skipped = scratch.stats()["pages"]["set_aside"].as_u64().unwrap();
    assert!(
        waiting > 0 && skipped > 400 && scratch.stats()["rules"][0]["requests_saved"] == skipped,
        "{}",
        scratch.stats()
    );

    scratch.crawl(&site, &format!("'{}' --learn skip --state first", site.url("/item?id=500&ref=1")));
    scratch.crawl(&site, "--drop-params ref --rekey --state second");
    let fetched = site.hits().len();
    scratch.crawl(&site, &format!("'{}' --drop-params ref --state first", site.url("/item?id=500")));
    assert_eq!(site.hits().len(), fetched);
}

#[test]
fn preferred_urls_keep_their_turn_although_they_repeat_a_page() {
    let (scratch, site) = (Scratch::new(), shop(|_, _| false));
    scratch.crawl(&site, "--per-host 1 --prefer ref= --max-pages 500");
    // The first pages with such links are alike, and are held until a probe has found them true.
    assert!(site.hits()[4..].iter().all(|path| path.contains("ref=")));
}

#[test]
fn records_tell_which_page_they_repeat() {
    let article =
        |price: u32, rest: &str| text("text/html", format!("<main><h1>Hat</h1><p>It costs ${price}.</main>{rest}"));
    let site = Site::of([
        ("/", page("/a /b /dearer /sidebar /x.txt /y.txt")),
        ("/a", article(10, "<footer>Made in 12 ms</footer><script>n = 1</script>")),
        ("/b", article(10, "<footer class=b>Made in 7 ms</footer><script>n = 2</script>")),
        ("/dearer", article(12, "<footer>Made in 12 ms</footer>")),
        ("/sidebar", article(10, "<aside>Others have bought a scarf.</aside>")),
        ("/x.txt", text("text/plain", "same")),
        ("/y.txt", text("text/plain", "same")),
    ]);
    let groups = |scratch: &Scratch| scratch.run("export duplicates").exits(0).stdout.replace(&site.url(""), "");
    let scratch = Scratch::new();
    scratch.crawl(&site, "--per-host 1");
    let [a, b, dearer] = ["/a", "/b", "/dearer"].map(|path| scratch.record(&site.url(path)));
    assert!(a["text_hash"].is_string() && a["text_hash"] == b["text_hash"] && a["text_hash"] != dearer["text_hash"]);
    assert_eq!(
        [a.get("duplicate_of"), b.get("duplicate_of"), a.get("text")],
        [Some(&Value::Null), Some(&a["url"]), None]
    );
    assert_eq!(groups(&scratch), "/a\t/b\n/x.txt\t/y.txt\n");
    assert_eq!(explain(&scratch, &site.url("/b"))["repeats"], a["url"]);

    let scratch = Scratch::new();
    scratch.crawl(&site, "--per-host 1 --content main --text");
    assert_eq!(groups(&scratch), "/a\t/b\n/a\t/sidebar\n/x.txt\t/y.txt\n");
    assert_eq!(scratch.record(&site.url("/sidebar"))["text"], "# Hat\n\nIt costs $10.");
    scratch.start_crawl(&site, "--content >>").wait().exits(2).says("not a CSS selector");
}

#[test]
fn a_users_field_may_not_take_the_name_of_one_that_the_record_has() {
    let body = "<nav><a href=/b>Home</a></nav><h1>Hat</h1><p>Warm.";
    let (scratch, site) = (Scratch::new(), Site::new(|_| text("text/html", body.to_owned())));
    for (flags, name) in [("--text --extract text=h1", "`text`"), ("--extract duplicate_of=h1", "`duplicate_of`")] {
        scratch.start_crawl(&site, flags).wait().exits(2).says(name).says("choose another name");
    }
    scratch.crawl(&site, "--extract text[]=p");
    assert_eq!(scratch.record(&site.url("/b"))["text"][0], "Warm.");

    scratch.crawl(&site, "--text --state plain");
    assert_eq!(scratch.records_in("plain")[0]["text"], "# Hat\n\nWarm.");
}

#[test]
fn galleries_and_shells_are_all_fetched() {
    let site = Site::new(|request| {
        let Some(number) = number_after("n=", &request.path) else {
            let links: Vec<_> = ["photo", "links", "app"]
                .iter()
                .flat_map(|kind| (0..60).map(move |n| format!("/{kind}?n={n}")))
                .collect();
            return page(&links.join(" "));
        };
        let body = match &request.path[..4] {
            "/pho" => format!("{}<img src=/{number}.jpg>", "A long text about the gallery. ".repeat(20)),
            "/lin" => format!("Gallery <a href=mailto:{number}@a.test>write</a>"),
            _ => format!("<div id=app>Loading the view</div><script>show({number})</script>"),
        };
        text("text/html", body)
    });
    let scratch = Scratch::new();
    scratch.crawl(&site, "--learn skip");
    assert_eq!(site.hits().len(), 181);
    assert!(!scratch.run("stats").stdout.contains("--drop-params"));
}

#[test]
fn what_a_site_says_of_its_parameters_is_taken_as_evidence() {
    for (robots, header, is_true) in
        [("Clean-param: s /p", "", true), ("", "params=(\"s\")", true), ("Clean-param: s", "params", false)]
    {
        let site = Site::new(move |request| match &*request.path {
            "/robots.txt" => text("text/plain", robots),
            "/" => page(&(0..12).map(|session| format!("/p?s={session} ")).collect::<String>()),
            path => text("text/html", if is_true { "One page" } else { path }).with("No-Vary-Search", header),
        });
        Scratch::new().crawl(&site, "--learn skip --per-host 1");
        assert!(
            if is_true { site.hits().len() <= 5 } else { site.hits().len() == 13 },
            "{robots} {header}: {:?}",
            site.hits()
        );
    }
}

#[test]
fn a_large_static_file_is_known_by_its_bytes() {
    let file = text("text/html", "word ".repeat(2000))
        .with("ETag", "\"1\"")
        .with("Last-Modified", "Sat, 26 Dec 2026 10:00:00 GMT");
    let site = Site::new(move |request| if request.path == "/" { page("/a /b /a?x=1") } else { file.clone() });
    let scratch = Scratch::new();
    scratch.crawl(&site, "--per-host 1");
    let [copy, variant] = ["/b", "/a?x=1"].map(|path| scratch.record(&site.url(path)));
    assert!(copy["text_hash"].is_null() && variant["text_hash"].is_string());
    assert_eq!([&copy["duplicate_of"], &variant["duplicate_of"]], [&site.url("/a"); 2]);
}
