//! Flags, the settings file and seeds, as a user gives them.

use crate::support::*;

#[test]
fn flags_win_over_the_file_which_stats_reads_too() {
    let scratch = Scratch::new();
    let mesh = Mesh::new(20);
    scratch.write("config.toml", "\u{feff}state = 'elsewhere'\r\nmax_pages = 3\r\ndelay = '1h'\r\n");
    scratch.crawl(&mesh.site, "");
    assert_eq!(scratch.stats()["pages"]["fetched"], 3);
    scratch.write("other.toml", "max-pages = 5");
    scratch.crawl(&mesh.site, "--config other.toml");
    assert_eq!(scratch.records().len(), 5);
}

#[test]
fn a_bad_setting_names_its_place_and_makes_no_folder() {
    let scratch = Scratch::new();
    let site = Site::of([]);
    for (setting, fix) in [
        ("per_host = 0", "at least 1"),
        ("exclude = ['(']", "not a regular expression"),
        ("dealy = '1s'", "`delay`"),
        ("header = ['hunter2']", "Name: value"),
        ("address_delay = '999y'", "at most 100 years"),
        ("[hosts.example.com]", r#"write [hosts."example.com"]"#),
        ("[hosts.'https://ann:hunter2@example.com/']", "not by a URL"),
        ("hosts.'example.com'.per_host = 0", "at least 1"),
        ("hosts.'example.com'.header = ['hunter2']", "Name: value"),
    ] {
        scratch.write("bad.toml", format!("# mine\n{setting}"));
        let ran = scratch.start_crawl(&site, "--config bad.toml").wait().exits(2).says("bad.toml, line 2").says(fix);
        assert!(!ran.stderr.contains("hunter2"));
    }
    for flag in [
        "--concurrency 0",
        "--timeout 5",
        "--error-rate 1",
        "--capacity 0",
        "--max-body 0",
        "--extract url=a",
        "--link-selector >>",
        "--proxy ftp://x",
        "--timeout 999999y",
        "--address-delay 5",
        "--address-delay 999999y",
    ] {
        scratch.start_crawl(&site, flag).wait().exits(2).says(flag.split(' ').next().unwrap());
    }
    scratch.start_crawl(&site, "--config missing.toml").wait().exits(1).says("missing.toml");
    scratch.run("run").exits(2).says("nothing to crawl");
    assert!(!scratch.path("crawl").exists() && site.requests() == 0);
}

#[test]
fn a_bad_seed_line_is_reported_as_text_and_skipped() {
    let scratch = Scratch::new();
    let site = Site::of([]);
    let seeds = format!("\u{feff}{}\r\n# note\r\nbad\x1b[2J\r\n {}/b\r\n", site.url("/a"), site.address);
    scratch.pipe("run --seeds - --delay 0", seeds).exits(0).says(r"standard input, line 3: skipped `bad\u{1b}[2J`");
    site.expect("/a /b");
    scratch.pipe("run --seeds -", "# nothing\n").exits(1).says("no URL to start from");
}

#[test]
fn the_shipped_seeds_have_no_bad_line() {
    let lines =
        include_str!("../../seeds/practice.txt").lines().filter(|line| !line.is_empty() && !line.starts_with('#'));
    let seeds: Vec<crawler::Seed> = lines.map(|line| line.parse().unwrap()).collect();
    assert!(seeds.len() >= 3);
}

#[test]
fn the_config_file_of_another_program_is_not_read_and_a_faulty_one_of_ours_is() {
    let scratch = Scratch::new();
    let others = [
        "baseURL = 'https://example.org/'\ntitle = 'Blog'\ntimeout = '60s'\n[params]\nauthor = 'A'",
        "base_url = 'https://example.org'\n[link_checker]\nskip_prefixes = []",
        "[build]\njobs = 2\n[http]\ntimeout = 30\nmultiplexing = false",
        "{{ a template }}",
    ];
    for file in others {
        scratch.write("config.toml", file);
        assert_eq!(scratch.pipe("dedup", "http://a.test/\n").exits(0).stdout, "http://a.test/\n");
        scratch.run("dedup --config config.toml").exits(2);
    }
    for file in ["dealy = '2s'", "title = 'x'\ndelay = '2s'", "[crawler]\ndelay = '2s'", "delay = 2s", "delay: 2s"] {
        scratch.write("config.toml", file);
        scratch.run("dedup").exits(2).says("config.toml, line 1");
    }
}
