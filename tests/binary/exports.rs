//! What users take away: files, tables and differences.

use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use crate::support::*;

/// A site of one page, and the HTML of that.
fn editable(html: &str) -> (Site, Arc<Mutex<String>>) {
    let html = Arc::new(Mutex::new(html.to_owned()));
    let served = html.clone();
    let site = Site::new(move |request| match request.path.as_str() {
        "/" => text("text/html", served.lock().unwrap().clone()),
        _ => status(404),
    });
    (site, html)
}

fn rows(scratch: &Scratch, line: &str) -> Vec<Value> {
    let lines = scratch.run(&format!("export {line} --format jsonl")).exits(0).stdout;
    lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// The files below `folder`, by their names below the host's folder.
fn exported(scratch: &Scratch, folder: &str) -> Vec<(String, String)> {
    let files = scratch.files(folder).into_iter().map(|(path, content)| {
        let (_, name) = path.to_str().unwrap().split_once("127.0.0.1").unwrap();
        (name.split_once('/').unwrap().1.to_owned(), String::from_utf8(content).unwrap())
    });
    files.collect()
}

fn exported_texts(scratch: &Scratch) -> Vec<(String, String)> {
    scratch.run("export files --to texts --markdown").exits(0);
    exported(scratch, "texts")
}

#[test]
fn a_change_in_the_text_or_in_a_field_is_shown_as_a_difference() {
    let html = |price, stock| format!("<h1 data-stock={stock}>Hat</h1><p>It costs {price}.");
    let (scratch, (site, served)) = (Scratch::new(), editable(&html(5, "yes")));
    let flags = "--text --extract stock=h1@data-stock --refresh 0s";
    let refresh_with = |html| {
        *served.lock().unwrap() = html;
        scratch.crawl(&site, flags);
        rows(&scratch, "changes --diff")
    };
    assert_eq!(refresh_with(html(5, "yes"))[0]["change"], "new");
    assert_eq!(refresh_with(html(5, "yes") + "<!-- made anew -->"), Vec::<Value>::new());

    let change = &refresh_with(html(5, "no"))[0];
    assert_eq!([&change["fields"], &change["added"]], [&json!({"stock": {"old": "yes", "new": "no"}}), &json!([])]);
    let change = &refresh_with(html(6, "no"))[0];
    assert_eq!([&change["removed"], &change["added"]], [&json!(["It costs 5."]), &json!(["It costs 6."])]);
    assert!(scratch.run("export changes --diff").exits(0).stdout.contains("\n-It costs 5.\n+It costs 6.\n"));
    assert!(exported_texts(&scratch)[0].1.ends_with("It costs 6.\n"));
}

#[test]
fn a_field_that_cannot_be_compared_is_brought_up_to_date() {
    let (scratch, (site, served)) = (Scratch::new(), editable("<h1 id=old>Hat</h1>"));
    scratch.crawl(&site, "--extract id=h1@id --extract heading=h1 --refresh 0s");
    *served.lock().unwrap() = "<h1 id=new>Hat</h1>".into();
    scratch.crawl(&site, "--extract id=h1@id --refresh 0s");
    assert_eq!(rows(&scratch, "pages --fields id"), [json!({"id": "new"})]);
}

#[test]
fn the_form_of_text_that_was_asked_for_last_holds() {
    let (scratch, (site, _)) = (Scratch::new(), editable("<p>See <a href=/>this</a>."));
    scratch.crawl(&site, "--plain-text");
    let linked = format!("See [this]({}).", site.url("/"));
    for (flag, expected) in [("", "See this."), ("--text", &linked), ("", &linked), ("--plain-text", "See this.")] {
        scratch.run(&format!("resume {flag}")).exits(0);
        assert_eq!(rows(&scratch, "pages --fields text"), [json!({"text": expected})], "{flag}");
    }
}

#[test]
fn what_was_not_kept_is_answered_with_the_flag_that_keeps_it() {
    let (scratch, (site, _)) = (Scratch::new(), editable("<p>Words"));
    scratch.crawl(&site, "");
    scratch.run("export changes --diff").exits(2).says("crawler resume --text");
    scratch.run("export files --to out").exits(1).says("crawler resume --warc");
    scratch.run("export files --to out --markdown").exits(1).says("crawler resume --text");
    scratch.run("export pages --diff").exits(2).says("--diff is only for `crawler export changes`");
    scratch.run("resume --text").exits(0);
    scratch.run("export files --to out --markdown").exits(0).says("Wrote 1 file");
    scratch.run("resume --warc").exits(0);
    scratch.run("resume --refresh 0s").exits(0);
    scratch.run("export files --to bodies").exits(0);
    assert_eq!(exported(&scratch, "bodies"), [("index.html".into(), "<p>Words".into())]);
}

#[test]
#[ignore = "needs redis-server"]
fn the_command_that_fills_in_a_job_names_its_workers_folder() {
    let (scratch, redis, (site, _)) = (Scratch::new(), Redis::new(""), editable("<p>Words"));
    let job = format!("--redis {} --job shop --state worker", redis.url());
    scratch.crawl(&site, &job);
    let export = format!("export files {job} --to out");
    scratch.run(&export).exits(1).says("`crawler resume --state worker --warc`");
    scratch.run("resume --state worker --warc").exits(0);
    scratch.run(&export).exits(0).says("Wrote 1 file");
}

#[test]
fn files_follow_their_urls_and_are_written_once() {
    let site = Site::of([
        ("/", page("/a.pdf /A.pdf /docs /docs/start")),
        ("/a.pdf", text("application/pdf", "%PDF small")),
        ("/A.pdf", text("application/pdf", "%PDF capital")),
        ("/docs", text("text/html", "<title>Docs: all</title><h1>Docs</h1>")),
        ("/docs/start", text("text/html", "<p>See <a href=/a.pdf>this</a>.")),
    ]);
    let scratch = Scratch::new();
    scratch.crawl(&site, "--warc --text --per-host 1");

    scratch.run("export files --to pdfs --include pdf$").exits(0).says("Wrote 2 files");
    let [(one, _), (other, _)] = &exported(&scratch, "pdfs")[..] else { panic!("not two files") };
    assert_ne!(one.to_lowercase(), other.to_lowercase());
    assert!(exported(&scratch, "pdfs").contains(&("a.pdf".into(), "%PDF small".into())));
    scratch.run("export files --to pdfs --include pdf$").exits(0).says("Wrote 0 files to pdfs, and left 2 unchanged");

    let texts = exported_texts(&scratch);
    let docs = format!("---\nurl: \"{}\"\ntitle: \"Docs: all\"\n---\n\n# Docs\n", site.url("/docs"));
    assert!(texts.contains(&("docs.md".into(), docs)), "{texts:?}");
    let link = format!("See [this]({}).\n", site.url("/a.pdf"));
    assert!(texts.iter().any(|(name, text)| name == "docs/start.md" && text.ends_with(&link)), "{texts:?}");
}

#[test]
fn a_listing_has_a_row_for_each_item_and_a_gap_for_what_one_lacks() {
    let html = "<title>Shop</title><ul><li><a href=hat>Hat</a><li><a href=cap>Cap</a> <b>7</b></ul>";
    let (scratch, (site, _)) = (Scratch::new(), editable(html));
    let fields = "--extract item[]=li --extract item.name=a --extract item.link=a@href --extract item.price=b";
    scratch.crawl(&site, &format!("{fields} --max-depth 0"));
    let table = scratch.run("export items --format csv --fields name,price,link").exits(0).stdout;
    let expected =
        ["name,price,link".into(), format!("Hat,,{}", site.url("/hat")), format!("Cap,7,{}", site.url("/cap"))];
    assert_eq!(Vec::from_iter(table.replace('"', "").lines()), expected);
    assert_eq!(rows(&scratch, "pages --fields title,status"), [json!({"title": "Shop", "status": 200})]);
    scratch.run("export pages --fields tilte").exits(2).says("title");
}

#[test]
fn settings_that_have_found_nothing_are_pointed_out() {
    let site = Mesh::new(30).site;
    let ran = Scratch::new().crawl(&site, "--extract price=.price --extract first=a");
    let ran = ran.says("nothing on the first 20 pages").says("price=.price' has matched nothing on any page");
    assert!(!ran.stderr.contains("first=a' has"), "{}", ran.stderr);
    Scratch::new().crawl(&site, "--include pdf$").says("not got beyond its seeds");
    assert!(!Scratch::new().crawl(&site, "--include /1").stderr.contains("not got beyond its seeds"));
}

#[test]
fn a_page_behind_the_compression_of_apache_gets_its_304() {
    // It marks the tag of what it has compressed, and knows only the tag without that mark.
    let site = Site::new(|request| match request.header("if-none-match") {
        Some(tags) if tags.contains("\"7\"") => status(304),
        _ => text("text/html", "<p>Words").with("ETag", "\"7-gzip\""),
    });
    let scratch = Scratch::new();
    scratch.crawl(&site, "");
    scratch.crawl(&site, "--refresh 0s");
    assert_eq!(scratch.stats()["refresh"]["not_modified"], 1);
}
