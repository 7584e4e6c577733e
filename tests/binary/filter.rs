//! Filters on their own, and the other kinds of filter in a crawl.

use std::fs;
use std::io::{BufRead, BufReader, Write};

use rustix::process::Signal;
use serde_json::json;

use crate::support::*;

const KINDS: [&str; 2] = ["", "--fixed"];

fn urls(range: std::ops::Range<u32>) -> String {
    range.map(|number| format!("https://h{}.test/{number}\n", number % 97)).collect()
}

#[test]
fn the_plan_for_ten_billion_and_what_fits_in_that_memory() {
    let scratch = Scratch::new();
    let plan = scratch.run("filter plan --capacity 1e10 --error-rate 0.0001 --json").exits(0).json();
    assert_eq!([&plan["classic"]["bits"], &plan["classic"]["hashes"]], [191_701_167_548u64, 14]);
    assert!(plan["fixed"]["bytes"].as_u64() < Some(24 << 30));
    let table = scratch.run("filter plan --capacity 10_000M --error-rate 0.01%").stdout;
    assert!(["0.010079%", "22.32 GiB", "191,701,167,548"].iter().all(|figure| table.contains(figure)), "{table}");
    for kind in ["classic", "scalable", "fixed"] {
        let with = |given| {
            scratch.run(&format!("filter plan --json --memory {} {given}", plan[kind]["bytes"])).exits(0).json()[kind]
                .clone()
        };
        assert!((1e10..1.001e10).contains(&with("--error-rate 1e-4")["capacity"].as_f64().unwrap()), "{kind}");
        assert!((0.5e-4..1.001e-4).contains(&with("--capacity 1e10")["error_rate"].as_f64().unwrap()), "{kind}");
    }
    scratch.run("filter plan --capacity 5").exits(2).says("two of");
}

#[test]
fn keys_are_normalized_or_raw_and_printed_as_typed() {
    for kind in KINDS {
        let scratch = Scratch::new();
        scratch.run(&format!("filter reserve f --capacity 100 --error-rate 1e-9 --merge www {kind}")).exits(0);
        scratch.run("filter reserve f --capacity 100").exits(1).says("exists");
        scratch
            .pipe("filter add f", "\u{feff}http://a.test/x?b&a\r\nnot a url\r\n\r\nb.test")
            .exits(0)
            .says("line 2")
            .says("2 new");
        let asked = "HTTP://www.a.test/x?a&b#top\nhttp://a.test/y\n\"https://b.test/\"\n42\n";
        assert_eq!(
            scratch.pipe("filter exists f", asked).exits(0).stdout,
            "HTTP://www.a.test/x?a&b#top\n\"https://b.test/\"\n"
        );
        assert_eq!(scratch.pipe("filter exists f --invert", asked).exits(0).stdout, "http://a.test/y\n42\n");
        scratch.run("filter add f 42").exits(1).says("--keys raw");

        scratch.run(&format!("filter reserve ids --capacity 100 --error-rate 1e-9 --keys raw {kind}")).exits(0);
        assert_eq!(scratch.run("filter add ids --json 42 Ab 42").exits(0).json()["duplicate"], 1);
        assert_eq!(scratch.pipe("filter exists ids", "ab\n42\n 42\nAb").stdout, "42\nAb\n");
        let info = scratch.run("filter info ids --check --json").json();
        assert_eq!(json!([info["keys"], info["count"], info["capacity"]]), json!(["raw", 2, 100]));
    }
}

#[test]
fn files_that_are_missing_cut_foreign_or_newer_are_refused_untouched() {
    for kind in KINDS {
        let scratch = Scratch::new();
        scratch.run("filter add f a.test").exits(1).says("no filter f");
        scratch.pipe(&format!("dedup --filter f {kind}"), urls(0..10)).exits(0);
        let good = scratch.read("f");
        let newer = [b"crawler filter 2", &good[16..]].concat();
        for (bytes, problem) in [
            (&good[..good.len() - 1], "cut short"),
            (b"a.test\n", "not a filter"),
            (b"", "not a filter"),
            (&newer, "newer format"),
        ] {
            scratch.write("f", bytes);
            for command in ["filter add f a.test", "filter exists f a.test", "filter info f", "dedup --filter f"] {
                scratch.run(command).exits(1).says(problem);
            }
            assert!(scratch.read("f") == bytes);
        }
        scratch.run(&format!("filter reserve huge --capacity 1e15 {kind}")).exits(1).says("lower --capacity");
        assert_eq!(scratch.files("").len(), 1);
    }
}

#[test]
fn kills_and_rival_writers_lose_no_key() {
    for kind in KINDS {
        let (scratch, mut rng) = (Scratch::new(), fastrand::Rng::with_seed(3));
        scratch.run(&format!("filter reserve f --capacity 2M {kind}")).exits(0);
        (0..3).for_each(|part| scratch.write(&part.to_string(), urls(part * 3000..(part + 1) * 3000)));
        scratch.shell("for part in 0 1 2; do $CRAWLER filter add f < $part & done; wait").exits(0);
        for round in 0..15 {
            let stamp = || {
                fs::metadata(scratch.path("f.draft")).or(fs::metadata(scratch.path("f"))).unwrap().modified().unwrap()
            };
            let (before, mut running) = (stamp(), scratch.start("filter add f"));
            running
                .0
                .as_mut()
                .unwrap()
                .stdin
                .take()
                .unwrap()
                .write_all(urls(10_000 + round * 1500..11_500 + round * 1500).as_bytes())
                .unwrap();
            wait_until(|| stamp() != before || running.has_ended());
            std::thread::sleep(std::time::Duration::from_micros(rng.u64(..15_000)));
        }
        scratch.run("filter info f --check").exits(0);
        assert!(scratch.pipe("filter exists f", urls(0..9000)).exits(0).stdout == urls(0..9000));
    }
}

#[test]
fn a_few_keys_touch_a_few_pages_of_a_fixed_filter() {
    let scratch = Scratch::new();
    scratch.run("filter reserve f --capacity 5M --fixed").exits(0);
    // Nearly every page is spoiled, so a command that read them all would fail, and one that wrote them all would mend them.
    let empty = scratch.read("f");
    scratch.run("filter add f a.test/x").exits(0);
    let changed = scratch.read("f");
    let kept = |at: usize| at < 40_000 || changed[at..][..4096] != empty[at..][..4096];
    let spoiled: Vec<u8> = (0..empty.len())
        .step_by(4096)
        .flat_map(|at| if kept(at) { empty[at..][..4096].to_vec() } else { vec![1; 4096] })
        .collect();
    scratch.write("f", &spoiled);
    scratch.run("filter add f a.test/x").exits(0);
    assert_eq!(scratch.run("filter exists f a.test/x").exits(0).stdout, "a.test/x\n");
    assert_eq!(scratch.read("f").chunks(4096).zip(spoiled.chunks(4096)).filter(|(now, then)| now != then).count(), 3);
    scratch.run("filter info f --check").exits(1).says("checksum");
}

#[test]
fn dedup_prints_first_spellings_in_order_and_reports() {
    let scratch = Scratch::new();
    scratch.write("one", "http://a.test/b\nURL\nHTTP://a.test:80/b#c\n");
    let ran = scratch
        .pipe("dedup one - --filter f", "http://a.test/a\r\nhttp://a.test/b?utm_source=x")
        .exits(0)
        .says("hit rate 50.0%")
        .says("1 line ");
    assert_eq!(ran.stdout, "http://a.test/b\nhttp://a.test/a\n");
    let ran =
        scratch.pipe("dedup --filter f --json", "http://a.test/a\nhttp://a.test/c").exits(0).says(r#""duplicate":1"#);
    assert_eq!(ran.stdout, "http://a.test/c\n");
}

#[test]
fn dedup_holds_only_what_it_printed_when_the_pipe_closes_or_the_filter_fills() {
    let scratch = Scratch::new();
    scratch.write("urls", urls(0..50_000));
    let ran = scratch.shell("$CRAWLER dedup urls --filter f | head -n 1").exits(0);
    assert_eq!((ran.stdout, &ran.stderr[..]), (urls(0..1), ""));
    assert_eq!(scratch.pipe("filter exists f", urls(1..50_000)).stdout, "");
    assert!(
        scratch.run("dedup urls --filter small --fixed --capacity 5000").exits(1).says("is full").stdout
            == urls(0..5000)
    );
    assert!(scratch.pipe("filter exists small", urls(0..50_000)).stdout == urls(0..5000));
}

#[test]
fn dedup_answers_a_slow_stream_at_once_and_saves_when_it_is_stopped() {
    let scratch = Scratch::new();
    let mut running = scratch.start("dedup --filter f");
    let child = running.0.as_mut().unwrap();
    let (mut stdin, mut stdout) = (child.stdin.take().unwrap(), BufReader::new(child.stdout.take().unwrap()).lines());
    for url in ["http://a.test/1", "http://a.test/2"] {
        write!(stdin, "{url}\r\n").unwrap();
        assert_eq!(stdout.next().unwrap().unwrap(), url);
    }
    running.signal(Signal::TERM);
    running.wait().exits(143);
    assert_eq!(scratch.run("filter info f --json").json()["count"], 2);
}

#[test]
fn a_blocklist_skips_links_redirects_and_pending_urls_but_not_seeds() {
    let site =
        Site::of([("/", page("/a /queued")), ("/a", page("/bad#1 /bad/?utm_id=2 /r /ok")), ("/r", redirect("/bad"))]);
    let scratch = Scratch::new();
    scratch
        .pipe(
            "dedup --filter list --merge trailing-slash",
            ["/", "/bad", "/queued"].map(|path| site.url(path)).join("\n"),
        )
        .exits(0);
    scratch.crawl(&site, "--max-pages 1");
    scratch.crawl(&site, "--blocklist list");
    site.expect("/ /a /r /ok");
    let stats = scratch.stats();
    assert_eq!(
        [
            &stats["links"]["skipped"]["blocklist"],
            &stats["redirects"]["skipped"]["blocklist"],
            &stats["pages"]["set_aside"]
        ],
        [2, 1, 1]
    );
    scratch.crawl(&site, "--blocklist list --state fresh").says("Done: 4 pages");
}

#[test]
fn a_bare_domain_in_a_blocklist_blocks_all_of_its_urls() {
    let add = "$CRAWLER filter reserve list --fixed && echo localhost | $CRAWLER filter add list";
    for (make_list, listed_url) in [
        (format!("{add} && $CRAWLER filter add list URL"), "/listed"),
        (
            format!(
                "{add} --part 1/2 && $CRAWLER filter add list localhost --part 2/2 && $CRAWLER filter add list URL"
            ),
            "/listed",
        ),
        ("printf '\\357\\273\\277# mine\\r\\n*.LocalHost\\r\\n0.0.0.0 a.test\\r\\nURL' > list".into(), "/listed#top"),
    ] {
        let blocked = Site::new(|_| page(""));
        let [link, seed] = ["/link", "/seed"].map(|path| blocked.url(path).replace("127.0.0.1", "localhost"));
        let links = format!("{link} /listed /fine");
        let site = Site::new(move |_| page(&links));
        let scratch = Scratch::new();
        scratch.shell(&make_list.replace("URL", &site.url(listed_url))).exits(0);
        scratch.crawl(&site, &format!("{seed} --blocklist list"));
        site.expect("/ /fine");
        assert_eq!(blocked.requests(), 0, "{make_list}");
        assert_eq!(explain(&scratch, &link)["refused_by"], "blocklist");
        assert!(scratch.run(&format!("explain {seed}")).stdout.contains("--blocklist"));
    }
}

#[test]
fn a_blocklist_that_would_block_nothing_is_refused() {
    let (scratch, site) = (Scratch::new(), Site::new(|_| page("")));
    scratch.write("words", "no domain\n");
    scratch.write("list.csv", "https://a.test/x,5\n");
    for (name, fix) in [("words", "write a domain or a URL"), ("list.csv", "filter add --file")] {
        let ran = scratch.start_crawl(&site, &format!("--blocklist {name}")).wait().says(fix);
        assert_ne!(ran.code, Some(0));
    }
    assert_eq!(site.requests(), 0);
}

#[test]
fn a_crawl_with_a_full_fixed_filter_resumes_with_a_larger_one() {
    let (scratch, mesh) = (Scratch::new(), Mesh::new(800));
    scratch.start_crawl(&mesh.site, "--per-host 8 --fixed --capacity 400").wait().exits(1).says("larger --capacity");
    scratch.crawl(&mesh.site, "--per-host 8 --capacity 800 --max-pages 100");
    scratch.crawl(&mesh.site, "--per-host 8");
    scratch.expect_whole(&mesh, repeats_per_kill(8));
    assert_eq!(scratch.stats()["filter"]["kind"], "fixed");
}

#[test]
fn exact_mode_loses_nothing_to_a_bad_filter_to_kills_or_to_damage() {
    let (scratch, mesh) = (Scratch::new(), Mesh::new(3000));
    for kill in 1..=5 {
        let _running = scratch
            .start_crawl(&mesh.site, "--per-host 8 --dedup exact --error-rate 0.5 --capacity 10 --snapshot-every 20ms");
        wait_until(|| mesh.site.requests() > kill * 300);
    }
    scratch.crawl(&mesh.site, "--per-host 8 --max-pages 200");
    let runs: Vec<_> =
        scratch.files("crawl/snapshots").into_keys().filter(|path| path.to_string_lossy().contains("exact-")).collect();
    assert!((1..10).contains(&runs.len()));
    runs.iter().for_each(|path| fs::write(path, "crawler exact 1\n").unwrap());
    scratch.crawl(&mesh.site, "--per-host 8").says("rebuilding");
    scratch.expect_whole(&mesh, 5 * repeats_per_kill(8));
    let filter = &scratch.stats()["filter"];
    let [saved, caught] = ["lookups_saved", "false_positives_caught"].map(|name| filter[name].as_u64().unwrap());
    assert!(saved + caught == 3000 && caught > 100 && filter["expected_wrongly_skipped"] == 0.0, "{filter}");
}

#[test]
#[cfg(target_os = "linux")]
fn a_fixed_filter_may_have_huge_pages() {
    let scratch = Scratch::new();
    let running = scratch.start("dedup --fixed");
    let status = format!("/proc/{}/status", running.0.as_ref().unwrap().id());
    // By the time that it has threads, its allocator has had its say.
    wait_until(|| !std::fs::read_to_string(&status).unwrap().contains("Threads:\t1\n"));
    assert!(!std::fs::read_to_string(&status).unwrap().contains("THP_enabled:\t0"));
}
