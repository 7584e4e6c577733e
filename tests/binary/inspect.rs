//! The detailed stats, `explain` and `export`.

use std::io::{BufRead, BufReader};

use serde_json::{Value, json};

use crate::support::*;

/// A crawl with a URL of every fate. `/later` is left pending.
fn varied(flags: &str) -> (Scratch, Site) {
    let root = "/a /a#x /a?utm_source=n /%61 /s?z=1&amp;a=1 /s?a=2&amp;z=1 /s?a=3 /no /x.pdf /r/r/r/r /listed /gone http://elsewhere.test/";
    let site = Site::of([
        ("/robots.txt", text("text/plain", "User-agent: *\r\n\r\nDisallow: /no\r\n")),
        ("/", page(root)),
        (
            "/a",
            text(
                "text/html",
                "<title>=HYPERLINK(\"x\");\x1b[2J\u{9b}</title><a href=/deep></a><a href=/gone#1></a><a href=/gone#2></a><a href=/></a>",
            ),
        ),
        ("/deep", status(301).with("Location", "/deep/down")),
        ("/deep/down", status(503)),
        ("/gone", status(404)),
        ("/s?a=3", page("/later")),
    ]);
    let scratch = Scratch::new();
    scratch.pipe("dedup --filter list", site.url("/listed")).exits(0);
    scratch.crawl(&site, &format!(r"--per-host 1 --retries 0 --exclude \.pdf$ --blocklist list --max-pages 8 {flags}"));
    (scratch, site)
}

#[test]
fn stats_tell_where_duplicates_come_from() {
    let (scratch, site) = varied("");
    let stats = scratch.stats();
    let rules = ["fragment", "dropped_params", "escapes", "sorted_params", "syntax"];
    assert_eq!(json!(rules.map(|rule| &stats["rewrites"][rule])), json!([3, 1, 1, 1, 0]));
    let repeated: Vec<_> = stats["repeated"].as_array().unwrap().iter().map(|it| it["duplicates"].clone()).collect();
    assert_eq!((json!(repeated), &stats["repeated"][0]["url"]), (json!([3, 2, 1]), &json!(site.url("/a"))));
    assert_eq!(
        stats["parameters"],
        json!([{"host": site.address.to_string(), "name": "a", "urls": 3, "same": 0, "different": 0, "setting": ""}])
    );
    assert!(scratch.run("stats").stdout.contains(": not tried"));
}

#[test]
fn the_details_survive_resumes_and_a_rebuild() {
    let (scratch, site) =
        (Scratch::new(), Site::new(|request| page(&format!("/ / /?n={}", request.path.len() * 1_000_000 % 7))));
    let mesh = Mesh::new(300);
    (0..4).for_each(|_| _ = scratch.crawl(&site, &format!("{} --max-pages 100", mesh.site.url("/"))));
    let whole = Scratch::new();
    whole.crawl(&site, &mesh.site.url("/"));
    let [resumed, unbroken] = [&scratch, &whole].map(|scratch| scratch.run("stats --by-host --json").json());
    assert_eq!(resumed, unbroken);
    std::fs::remove_dir_all(scratch.path("crawl/queue")).unwrap();
    assert_eq!(scratch.run("stats --by-host --json").json(), unbroken);
}

#[test]
fn hosts_are_sorted_and_limited() {
    let (scratch, mesh, site) = (Scratch::new(), Mesh::new(30), Site::of([("/", page("/a /a")), ("/a", status(404))]));
    scratch.crawl(&site, &format!("{} --max-pages-per-host 10 --per-host 1", mesh.site.url("/")));
    let hosts = |flags| scratch.run(&format!("stats --by-host --json {flags}")).exits(0).json()["hosts"].clone();
    assert_eq!(
        hosts("--sort errors --limit 1"),
        json!([{"host": site.address.to_string(), "pages": 2, "pending": 0, "hit_rate": 0.5, "errors": 1}])
    );
    assert_eq!([&hosts("")[0]["pages"], &hosts("")[0]["pending"]], [&json!(10), &scratch.stats()["pages"]["pending"]]);
    assert!(scratch.run("stats --by-host --limit 1").stdout.contains("and 1 more"));
}

#[test]
fn watch_follows_a_crawl() {
    let (scratch, mesh) = (Scratch::new(), Mesh::new(20));
    scratch.crawl(&mesh.site, "--max-pages 5");
    let mut watching = scratch.start("stats --watch --json");
    let lines = BufReader::new(watching.0.as_mut().unwrap().stdout.take().unwrap()).lines();
    let mut fetched =
        lines.map(|line| serde_json::from_str::<Value>(&line.unwrap()).unwrap()["pages"]["fetched"].clone());
    assert_eq!(fetched.next().unwrap(), 5);
    scratch.crawl(&mesh.site, "");
    assert!(fetched.take(60).any(|count| count == 20));
}

#[test]
fn explain_tells_each_fate_with_and_without_its_index() {
    let (scratch, site) = varied("");
    for _ in 0..2 {
        for (path, fate, words) in [
            ("/deep/down", "fetched", "status 503"),
            ("/%61?utm_medium=1#b", "duplicate", "fragment, escapes, dropped params"),
            ("/later", "pending", "/s?a=3"),
            ("/no", "refused", "line 3: Disallow: /no"),
            ("/x.pdf", "refused", r"--exclude \.pdf$"),
            ("/r/r/r/r", "refused", "trap"),
            ("/listed", "refused", "--blocklist"),
            ("/unknown", "never_admitted", "never admitted"),
        ] {
            assert_eq!(
                scratch.run(&format!("explain {} --json", site.url(path))).exits(0).json()["fate"],
                fate,
                "{path}"
            );
            let text = scratch.run(&format!("explain {}", site.url(path))).stdout;
            assert!(text.contains(words), "{text}");
        }
        let explain = |url: &str| scratch.run(&format!("explain {url} --json")).json();
        assert_eq!(
            explain(&site.url("/deep/down"))["referrers"],
            json!(["/deep", "/a", "/"].map(|path| site.url(path)))
        );
        assert_eq!(explain(&site.url("/s?a=1&z=1"))["duplicate_of"], site.url("/s?z=1&a=1"));
        assert_eq!(explain("elsewhere.test")["reason"], "it is outside --scope host");
        assert_eq!(explain(&site.url(&"/x".repeat(3000)))["refused_by"], "too_long");
        scratch.write("crawl/journal/index", "lost");
    }
}

#[test]
fn explain_finds_every_false_positive() {
    let links: String = (0..300).map(|number| format!("/{number} ")).collect();
    let (scratch, site) = (Scratch::new(), Site::of([("/", page(&links))]));
    scratch.crawl(&site, "--per-host 8 --error-rate 0.9 --capacity 1");
    let hits = site.hits();
    let lost: Vec<_> = (0..300).map(|number| format!("/{number}")).filter(|path| !hits.contains(path)).collect();
    assert!(!lost.is_empty());
    for path in lost.iter().take(20) {
        assert!(scratch.run(&format!("explain {}", site.url(path))).stdout.contains("a false positive"), "{path}");
    }
}

#[test]
fn export_lists_urls_and_records_and_follows_a_requeue() {
    let (scratch, site) = varied("--extract heading=title");
    let list =
        |what| scratch.run(&format!("export {what}")).exits(0).stdout.replace(&site.url(""), "").replace('\n', " ");
    assert_eq!(list("seen"), "/ /a /s?z=1&a=1 /s?a=2&z=1 /s?a=3 /no /gone /deep /later /deep/down ");
    assert_eq!([list("pending"), list("failed")], ["/later ", "/deep/down "]);
    assert_eq!(list("pending --format jsonl"), r#"{"url":"/later","depth":2,"referrer":"/s?a=3"} "#);
    let records = scratch.run("export pages --format jsonl").stdout;
    assert!(
        !records.contains('\u{9b}')
            && records.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()).eq(scratch.records())
    );
    scratch.crawl(&site, "--retry-failed --max-pages 0");
    // The home page has links that the first run's flags left out.
    assert_eq!([list("pending"), list("failed")], ["/ /later /deep/down ", ""]);
    assert_eq!(scratch.run(&format!("explain {} --json", site.url("/deep/down"))).json()["fate"], "pending");
    scratch.run("export links").exits(1).says("--links");

    let csv = scratch.run("export pages --format csv").stdout;
    let rows: Vec<std::collections::HashMap<String, String>> =
        csv::Reader::from_reader(csv.as_bytes()).deserialize().map(Result::unwrap).collect();
    assert_eq!(
        (rows.len(), &rows[1]["heading"][..], &rows[1]["title"]),
        (7, r#"'=HYPERLINK("x");\u{1b}[2J\u{9b}"#, &rows[1]["heading"])
    );
}

#[test]
fn what_was_seen_makes_the_blocklist_of_an_incremental_crawl() {
    let site = Site::new(|request| page(if request.earlier == 0 { "/old" } else { "/old /new" }));
    let scratch = Scratch::new();
    scratch.crawl(&site, "");
    scratch.shell("$CRAWLER filter reserve known && $CRAWLER export seen | $CRAWLER filter add known").exits(0);
    scratch.crawl(&site, "--state next --blocklist known");
    assert_eq!(site.hits(), ["/", "/old", "/", "/new"]);
}

#[test]
fn broken_links_come_with_the_pages_that_have_them() {
    let (scratch, site) = varied("--links");
    let list = |what| scratch.run(&format!("export {what}")).exits(0).stdout.replace(&site.url(""), "");
    assert_eq!(list("broken"), "/gone\t404\t/\t\n/gone\t404\t/a\t\n/deep/down\t503\t/a\t\t/deep\n");
    assert_eq!(
        list("broken --format jsonl").lines().next(),
        Some(r#"{"url":"/gone","status":404,"linked_from":["/","/a"],"error":null}"#)
    );
    assert!(
        ["/\thttp://elsewhere.test/\n", "/a\t/\n", "/deep\t/deep/down\n"]
            .iter()
            .all(|link| list("links").matches(link).count() == 1)
    );
}

#[test]
fn the_link_graph_is_whole_after_kills() {
    let (mesh, killed, whole) = (Mesh::new(900), Scratch::new(), Scratch::new());
    for kill in 1..=3 {
        let _running = killed.start_crawl(&mesh.site, "--links --per-host 8");
        wait_until(|| mesh.site.requests() > kill * 200);
    }
    let [resumed, unbroken] = [killed, whole].map(|scratch| {
        scratch.crawl(&mesh.site, "--links --per-host 8");
        scratch.shell("$CRAWLER export links | sort").exits(0).stdout
    });
    assert!(resumed == unbroken && resumed.lines().count() > 6000);
}

#[test]
fn the_completions_work_in_bash() {
    let script = r#"source <($CRAWLER completions bash); COMP_WORDS=(crawler run --snap); COMP_CWORD=2; _crawler crawler --snap run; echo $COMPREPLY"#;
    assert_eq!(Scratch::new().shell(&format!("bash -c '{script}'")).exits(0).stdout, "--snapshot-every\n");
}

#[test]
fn a_redirect_loop_is_listed_once_for_each_page_that_leads_to_it() {
    let (scratch, site) = (Scratch::new(), Site::of([("/", page("loop")), ("/loop", redirect("/loop"))]));
    scratch.crawl(&site, "--links");
    let rows = scratch.run("export broken").exits(0).stdout;
    let sources: Vec<_> = rows.lines().map(|row| row.split('\t').nth(2).unwrap()).collect();
    assert_eq!(sources, [site.url("/")]);
}
