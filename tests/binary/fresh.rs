//! `--fresh` starts again, and loses nothing of the old crawl.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use crate::support::*;

fn crawled() -> (Scratch, Site) {
    let (scratch, site) = (Scratch::new(), Site::of([("/", page("/a")), ("/a", page(""))]));
    scratch.crawl(&site, "");
    (scratch, site)
}

fn contents(scratch: &Scratch, folder: &str) -> Vec<Vec<u8>> {
    scratch.files(folder).into_values().collect()
}

#[test]
fn each_fresh_run_fetches_all_again_and_keeps_the_old_crawl_under_a_free_name() {
    let (scratch, site) = crawled();
    scratch.crawl(&site, "").says("already complete").says("--fresh");
    fs::set_permissions(scratch.path("crawl"), fs::Permissions::from_mode(0o700)).unwrap();
    fs::create_dir(scratch.path("crawl.old-2")).unwrap();
    for aside in ["crawl.old-1", "crawl.old-3"] {
        let old = contents(&scratch, "crawl");
        scratch.crawl(&site, "--fresh").says(aside);
        assert!(contents(&scratch, aside) == old);
        assert_eq!(scratch.records().len(), 2);
    }
    assert_eq!(site.hits().len(), 6);
    assert_eq!(fs::metadata(scratch.path("crawl")).unwrap().permissions().mode() & 0o777, 0o700);
    scratch.run("resume --state crawl.old-1").exits(0).says("already complete");
}

#[test]
fn it_holds_for_one_command_only() {
    let (scratch, site) = (Scratch::new(), Site::of([("/", page(""))]));
    scratch.crawl(&site, "--fresh");
    scratch.run("resume").exits(0).says("already complete");
    scratch.run("resume --fresh").exits(2).says("crawler run");
    scratch.write("config.toml", "fresh = true");
    scratch.start_crawl(&site, "").wait().exits(2).says("line 1").says("--fresh");
    assert!(site.hits().len() == 1 && !scratch.path("crawl.old-1").exists());
}

#[test]
fn a_run_that_cannot_start_leaves_the_old_crawl_in_its_place() {
    let (scratch, site) = crawled();
    scratch.write("crawl/blocked.txt", "a.test");
    let before = scratch.files("crawl");
    let expect_unmoved = |ran: Ran| {
        assert!(!ran.stderr.contains("was moved"), "{ran:#?}");
        assert!(scratch.files("crawl") == before && !scratch.path("crawl.old-1").exists(), "{ran:#?}");
    };
    expect_unmoved(scratch.run("run --fresh").exits(2).says("nothing to crawl"));
    for (flags, code, words) in [
        ("--per-host 0", 2, "--per-host"),
        ("--prefer (", 2, "--prefer"),
        ("--extract url=a", 2, "--extract"),
        ("--fixed --capacity 900000000000000", 1, "--capacity"),
        ("--blocklist missing.txt", 1, "missing.txt"),
        ("--blocklist crawl/blocked.txt", 2, "keep it outside"),
        ("--redis redis://127.0.0.1:0 --job j", 2, "choose a new --job"),
    ] {
        expect_unmoved(scratch.start_crawl(&site, &format!("--fresh {flags}")).wait().exits(code).says(words));
    }
    let from_inside = scratch.shell(&format!("cd crawl && $CRAWLER run {} --fresh --state .", site.url("/")));
    expect_unmoved(from_inside.exits(2).says("from outside"));
}

#[test]
fn a_running_crawl_a_catalog_and_a_foreign_folder_are_not_moved() {
    let (scratch, site) = (Scratch::new(), Site::new(|_| page("").after(600_000)));
    let _running = scratch.start_crawl(&site, "--state running");
    wait_until(|| site.requests() > 0);
    let mut settings = crawler::Settings::default();
    settings.state = scratch.path("served");
    crawler::catalog::Catalog::open(&settings).unwrap().close().unwrap();
    fs::create_dir(scratch.path("foreign")).unwrap();
    scratch.write("foreign/notes.txt", "mine");

    for (state, words) in [("running", "another crawler"), ("served", "a catalog"), ("foreign", "other than a crawl")] {
        scratch.start_crawl(&site, &format!("--fresh --state {state}")).wait().exits(1).says(words);
        assert!(!scratch.path(&format!("{state}.old-1")).exists());
    }
}

#[test]
fn a_symbolic_link_leads_to_the_new_crawl() {
    let (scratch, site) = crawled();
    scratch.shell("mkdir disk && mv crawl disk/real && ln -s disk/real crawl").exits(0);
    scratch.crawl(&site, "--fresh --max-pages 1").says("disk/real.old-1");
    assert!(scratch.path("crawl").is_symlink());
    assert_eq!([scratch.records().len(), scratch.records_in("disk/real.old-1").len()], [1, 2]);
}

#[test]
fn a_damaged_crawl_is_moved_too() {
    let (scratch, site) = crawled();
    let mut journal = scratch.read("crawl/journal/frames");
    journal[20] ^= 1;
    scratch.write("crawl/journal/frames", journal);
    scratch.start_crawl(&site, "").wait().exits(1).says("damaged");
    scratch.crawl(&site, "--fresh").says("crawl.old-1");
    assert_eq!(scratch.records().len(), 2);
}
