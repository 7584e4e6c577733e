//! Pages that scripts make: which are rendered, what is taken from them, and how that is told.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use crawler::{Crawl, Render, Settings};
use serde_json::{Value, json};

use crate::support::*;

pub const RENDER: &str = "--render auto --text";

/// A page with nothing in it until its `script` has run, which can call `show(HTML)`.
pub fn shell(script: &str) -> Reply {
    let show = "const show = html => root.insertAdjacentHTML('beforeend', html);";
    text("text/html", format!("<!doctype html><title>App</title><main id=root></main><script>{show}{script}</script>"))
}

/// A page that has text enough without its `script`.
fn article(title: &str, script: &str) -> Reply {
    let prose = "Warm the pot, and let the water come off the boil before you pour it over the leaves. ".repeat(3);
    text("text/html", format!("<title>{title}</title><main id=root><h1>{title}</h1><p>{prose}</main>{script}"))
}

/// The last record of `path`.
#[track_caller]
pub fn last_record(scratch: &Scratch, site: &Site, path: &str) -> Value {
    scratch.records().into_iter().rfind(|record| record["url"] == site.url(path)).expect(path)
}

#[track_caller]
pub fn expect_text(scratch: &Scratch, site: &Site, path: &str, words: &str) {
    let record = last_record(scratch, site, path);
    assert!(record["text"].as_str().is_some_and(|text| text.contains(words)), "no `{words}` in {record}");
}

fn links_to(prefix: &str, count: usize) -> String {
    Vec::from_iter((0..count).map(|number| format!("{prefix}{number}"))).join(" ")
}

#[test]
fn shells_are_counted_without_a_browser_and_a_missing_one_is_said_before_any_request() {
    let large_shell = format!("<div id=app></div><script>{}</script>", "go();".repeat(1000));
    let site = Site::of([
        ("/", page("/app /large /moved /data /article")),
        ("/app", shell("")),
        ("/large", text("text/html", large_shell).with("ETag", "\"1\"").with("Last-Modified", "then")),
        ("/moved", text("text/html", "<meta http-equiv=refresh content='0;url=/'><script>location = '/'</script>")),
        ("/data", text("text/html", "<script type=application/ld+json>{}</script>")),
        ("/article", article("Tea", "<script>count()</script>")),
    ]);
    let scratch = Scratch::new();
    let run = format!("run {} --render always --browser no-such-browser", site.url("/"));
    scratch.run(&run).exits(2).says("no-such-browser").says("apt install");
    scratch.shell(&format!("PATH=/nowhere $CRAWLER run {} --render auto", site.url("/"))).exits(2).says("none on PATH");
    assert_eq!(site.requests(), 0);

    scratch.crawl(&site, "").says("2 pages came as an empty shell").says("`crawler resume --render auto`");
    assert_eq!(scratch.stats()["rendering"]["empty_shells"], 2);
    assert!(scratch.run("report -o -").stdout.contains("Empty shells"));
}

#[test]
fn a_browser_whose_sandbox_cannot_start_is_refused_and_no_page_is_lost() {
    let (scratch, site) = (Scratch::new(), Site::of([("/", shell(""))]));
    scratch.write("browser", "#!/bin/sh\necho '[1:1:FATAL:zygote.cc(1)] No usable sandbox!' >&2\n");
    scratch.shell("chmod 755 . browser").exits(0);
    let ran = scratch.start_crawl(&site, "--render auto --browser ./browser").wait();
    ran.exits(2).says("(No usable sandbox!)").says("--no-browser-sandbox");
    assert_eq!(scratch.stats()["pages"]["pending"], 1);
}

on_both_stores_with_browser! {
    a_crawl_without_a_browser_is_filled_in_later
    auto_renders_samples_and_goes_back_to_a_kind_that_it_was_wrong_about
    what_was_learned_of_a_kind_outlives_the_run
    a_refresh_looks_at_what_the_scripts_load
    a_page_that_lacks_an_answer_says_so_and_displaces_no_whole_one
    routes_are_pages_and_anchors_are_not
}

fn a_crawl_without_a_browser_is_filled_in_later(scratch: &Scratch) {
    let site =
        Site::of([("/", shell("show('<h1>Teas</h1><a href=/green>Green</a>')")), ("/green", article("Green", ""))]);
    scratch.crawl(&site, "--text --extract heading=h1");
    scratch.run("resume --render auto").exits(0).says("1 for --render").says("Rendered: 1 page");
    let record = last_record(scratch, &site, "/");
    let about = json!({"reason": "empty_shell", "words_added": 2, "links_added": 1, "problem": null});
    assert_eq!([&record["heading"], &record["rendered"], &record["rendering"]], [&"Teas".into(), &true.into(), &about]);
    assert_eq!(scratch.record(&site.url("/green"))["rendered"], false);

    let stats = scratch.stats();
    assert_eq!(
        [&stats["rendering"]["empty_shells"], &stats["rendering"]["rendered"], &stats["pages"]["fetched"]],
        [0, 1, 2]
    );
    let explained = scratch.run(&format!("explain {}", site.url("/"))).stdout;
    assert!(explained.contains("for coming as an empty shell; that added 2 words and 1 link"), "{explained}");
    for command in ["stats", "report -o -"] {
        assert!(scratch.run(command).stdout.contains("for coming as an empty shell"), "{command}");
    }
    scratch.run("resume").exits(0).says("Done: 0 pages");
}

fn auto_renders_samples_and_goes_back_to_a_kind_that_it_was_wrong_about(scratch: &Scratch) {
    let site = Site::new(|request| match request.path.as_str() {
        "/" => page(&[links_to("/diary/", 70), links_to("/shop/", 40)].join(" ")),
        "/count.js" => text("text/javascript", "new Image().src = '/collect'"),
        "/price.js" => text("text/javascript", "if (/[1-9]\\d$/.test(location)) root.append('In stock')"),
        path if path.starts_with("/diary") => article(path, "<script src=/count.js></script>"),
        path => article(path, "<script src=/price.js></script>"),
    });
    scratch.crawl(&site, RENDER).says("turned out to need the browser");
    (10..40).for_each(|number| expect_text(scratch, &site, &format!("/shop/{number}"), "In stock"));
    let hits = site.hits();
    let count = |prefix| hits.iter().filter(|path| path.starts_with(prefix)).count();
    assert_eq!([count("/diary"), count("/count.js"), count("/price.js"), count("/collect")], [70, 1, 1, 0]);
    let is_rendered = |number| last_record(scratch, &site, &format!("/diary/{number}"))["rendered"] == true;
    assert_eq!((0..70).filter(|&number| is_rendered(number)).count(), 5);
    assert_eq!(scratch.stats()["pages"]["fetched"], 111);
    scratch.run("resume").exits(0).says("Done: 0 pages");
}

fn what_was_learned_of_a_kind_outlives_the_run(scratch: &Scratch) {
    let site = Site::new(|request| match request.path.as_str() {
        "/" => page("/plain0 /plain1 /plain2 /needy0 /plain3 /needy1"),
        path if path.starts_with("/plain") => article(path, "<script>count = 1</script>"),
        path => article(path, "<script>root.append('In stock')</script>"),
    });
    scratch.crawl(&site, &format!("{RENDER} --max-pages 5"));
    scratch.run("resume").exits(0);
    assert_eq!(scratch.record(&site.url("/plain3"))["rendered"], false);
    assert_eq!(scratch.record(&site.url("/needy1"))["rendering"]["reason"], "kind");
}

/// One shell with an `ETag`, whose text is its data. That answers as `edition` says, and with 503 for 0.
fn site_with_data(edition: &Arc<AtomicUsize>) -> Site {
    let edition = edition.clone();
    Site::new(move |request| match (request.path.as_str(), edition.load(Ordering::Relaxed)) {
        ("/", _) if request.header("if-none-match").is_some() => status(304),
        ("/", _) => {
            shell("show('<h1>Prices</h1>'); fetch('/data').then(it => it.text()).then(show)").with("ETag", "\"1\"")
        }
        ("/data", 0) => status(503),
        ("/data", edition) => text("text/plain", format!("<p>Edition {edition}")),
        _ => status(404),
    })
}

fn a_refresh_looks_at_what_the_scripts_load(scratch: &Scratch) {
    let edition = Arc::new(AtomicUsize::new(1));
    let site = site_with_data(&edition);
    scratch.crawl(&site, RENDER);
    scratch.run("resume --refresh 0s").exits(0).says("0 changed, 0 gone, 1 unchanged");
    edition.store(2, Ordering::Relaxed);
    scratch.run("resume --render off").exits(0).says("Done: 0 pages");
    scratch.run("resume --render auto").exits(0).says("1 changed");
    expect_text(scratch, &site, "/", "Edition 2");
    assert_eq!((scratch.records().len(), &scratch.stats()["rendering"]["rendered"]), (2, &1.into()));
}

fn a_page_that_lacks_an_answer_says_so_and_displaces_no_whole_one(scratch: &Scratch) {
    let edition = Arc::new(AtomicUsize::new(0));
    let site = site_with_data(&edition);
    scratch.crawl(&site, &format!("{RENDER} --retries 1")).says("1 page could be rendered only in part");
    let record = scratch.record(&site.url("/"));
    let problem = format!("it lacks {}: the server answered 503", site.url("/data"));
    assert_eq!([&record["rendering"]["problem"], &record["truncated"]], [&Value::from(problem), &true.into()]);
    site.expect("/ /data /data");

    edition.store(1, Ordering::Relaxed);
    scratch.run("resume --retry-failed --retries 0").exits(0);
    expect_text(scratch, &site, "/", "Edition 1");
    assert_eq!(scratch.stats()["rendering"]["in_part"], 0);

    edition.store(0, Ordering::Relaxed);
    scratch.run("resume --refresh 0s").exits(3).says("could be rendered only in part");
    expect_text(scratch, &site, "/", "Edition 1");
}

fn routes_are_pages_and_anchors_are_not(scratch: &Scratch) {
    let router = "const draw = () => { root.innerHTML = ''; show(`<h2 id=top>At ${location.hash || 'home'}.</h2>`);
        for (const href of ['#/', '#/guide', '#/guide?id=top', '#/guide#top', '#!/old', '#top', '/plain']) show(`<a href=${href}>x</a>`) };
        addEventListener('hashchange', draw); draw()";
    let site = Site::of([("/", shell(router)), ("/plain", shell("show('<a href=#/tab>No router</a>')"))]);
    scratch.crawl(&site, RENDER);
    let urls = BTreeSet::from_iter(scratch.records().iter().map(|record| record["url"].as_str().unwrap().to_owned()));
    assert_eq!(urls, BTreeSet::from(["/", "/#/guide", "/#!/old", "/plain"].map(|path| site.url(path))));
    expect_text(scratch, &site, "/#/guide", "/guide.");
    assert_eq!(explain(scratch, &site.url("/#/guide"))["record"]["rendering"]["reason"], "route");
    assert_eq!(explain(scratch, &site.url("/plain#/tab"))["url"], site.url("/plain"));
}

#[test]
#[ignore = "needs chromium"]
fn routes_need_no_slash_and_wait_for_a_run_with_a_browser() {
    let router = "onhashchange = () => 0; show(`<h2 id=end>At ${location.hash}.</h2>`);
        for (const href of ['#teas/1', '#teas/2', '#teas/3', '#about', '#end', '#top', '#']) show(`<a href=${href}>x</a>`)";
    let (scratch, site) = (Scratch::new(), Site::of([("/", shell(router))]));
    scratch.crawl(&site, &format!("{RENDER} --max-pages 1"));
    scratch.run("resume --render off --patience 0s").exits(0).says("4 set aside");
    scratch.run("resume --render auto").exits(0).says("Done: 4 pages");
    expect_text(&scratch, &site, "/#about", "about.");
}

#[test]
#[ignore = "needs chromium"]
fn pages_that_look_otherwise_with_or_without_a_browser_are_no_wall() {
    let filled = "<script>root.append('It comes from the hills. '.repeat(40) + location.pathname)</script>";
    let site = Site::new(move |request| match request.path.as_str() {
        "/" => page(&links_to("/", 8)),
        _ => article("Tea", filled),
    });
    let scratch = Scratch::new();
    scratch.crawl(&site, "--text");
    scratch.run("resume --render always --patience 0s").exits(0).says("Rendered: 8 pages");

    let app =
        Site::new(|_| shell("for (let n = 0; n < 9; n++) show(`<a href=/${n}>${location.pathname.repeat(30)}</a>`)"));
    scratch.crawl(&app, "--state app --render auto --max-pages 2");
    scratch.run("resume --state app --render off --patience 0s").exits(0).says("8 pages came as an empty shell");
    scratch.run("resume --state app --render auto").exits(0);
    assert_eq!(scratch.run("stats --state app --json").json()["pages"]["distinct"], 10);
}

#[test]
#[ignore = "needs chromium"]
fn late_lazy_and_shadowed_content_is_all_taken() {
    let pages = [
        ("/timer", "fetch('/slow').then(() => setTimeout(() => show('Found'), 2500))"),
        ("/frames", "let n = 0; (function next() { ++n < 30 ? requestAnimationFrame(next) : show('Found') })()"),
        ("/busy", "for (const until = new Date().getTime() + 50; Date.now() < until;); show('Found')"),
        ("/post", "fetch('/echo', {method: 'POST', body: 'Found'}).then(it => it.text()).then(show)"),
        ("/worker", "new Worker('/worker.js').onmessage = message => show(message.data)"),
        ("/lazy", "show('<p style=height:9000px></p><p id=end>.</p>');
            new IntersectionObserver(([it]) => { if (it.isIntersecting) end.textContent = 'Found' }).observe(end)"),
        ("/scroll", "let n = 0; const add = () => show(`<p style=height:2000px>${++n == 5 ? 'Found' : n}`); add();
            onscroll = () => { if (n < 5 && scrollY + innerHeight > document.body.scrollHeight - 99) add() }"),
        ("/more", "let n = 0; show('<button id=more>Load 10 more teas…</button>');
            more.onclick = () => fetch('/echo?' + ++n).then(() => n < 60 ? show(`<p>${n}`) : more.replaceWith('Found'))"),
        ("/shadow", "show('<tea-card><b slot=end>und</b><i>unslotted</i></tea-card>');
            root.firstChild.attachShadow({mode: 'open'}).innerHTML = '<p>Fo<slot name=end></slot></p><a href=/inner>x</a>'"),
        ("/animated", "root.animate([{opacity: 0}, {opacity: 1}], 200).finished.then(() => show('Found'))"),
        (
            "/transition",
            "show('<p id=veil>.'); veil.style.transition = 'opacity .3s';
            veil.ontransitionend = () => veil.replaceWith('Found'); setTimeout(() => veil.style.opacity = 0, 100)",
        ),
        (
            "/middle",
            "show('<p style=height:20000px></p><p id=part>.</p><p style=height:5000px>'); onscroll = () => setTimeout(() => {
                if (Math.abs(part.getBoundingClientRect().top - 450) < 450) part.textContent = 'Found' }, 200)",
        ),
        ("/input", "show(`<input type=button value='Load more' onclick=this.replaceWith('Found')>`)"),
        ("/latin", "show('Found' + 'é'.length)"),
    ];
    let site = Site::new(move |request| match request.path.as_str() {
        "/" => page(&pages.map(|(path, _)| path).join(" ")),
        "/slow" => text("text/plain", "").after(1200),
        "/echo" => text("text/plain", request.body.clone()),
        "/worker.js" => text(
            "text/javascript",
            "fetch('/echo', {method: 'POST', body: 'Found'}).then(it => it.text()).then(postMessage)",
        ),
        path => pages.iter().find(|page| page.0 == path).map_or(page(""), |(_, script)| shell(script)),
    });
    let scratch = Scratch::new();
    scratch.crawl(&site, "--render auto --extract shown=main --concurrency 1");
    for (path, _) in pages {
        let record = scratch.record(&site.url(path));
        assert!(record["shown"].as_str().unwrap().contains("Found") && record["truncated"] == false, "{record}");
    }
    assert_eq!(scratch.record(&site.url("/latin"))["shown"], "Found1");
    assert_eq!(
        [&scratch.record(&site.url("/shadow"))["shown"], &scratch.record(&site.url("/inner"))["depth"]],
        [&"Found x".into(), &json!(2)]
    );
}

#[test]
#[ignore = "needs chromium"]
fn a_script_that_goes_elsewhere_is_a_redirect() {
    let site = Site::of([
        ("/", shell("location.replace('/home')")),
        ("/home", page("/renamed /tidy /reload /pressed")),
        ("/renamed", shell("history.replaceState(0, '', '/name'); show('<a href=/only-here>Kept</a>')")),
        ("/tidy", shell("history.replaceState(0, '', '?page=1'); show('Tidy')")),
        ("/reload", shell("show('Once'); setTimeout(() => location.reload(), 100)")),
        ("/pressed", shell("show(`First<button onclick=\"location = '/second'\">Load more</button>`)")),
    ]);
    let scratch = Scratch::new();
    scratch.crawl(&site, RENDER);
    site.expect("/ /home /renamed /name /only-here /tidy /reload /pressed /second");
    let targets = ["/", "/renamed", "/tidy", "/reload", "/pressed"]
        .map(|path| scratch.record(&site.url(path))["redirect_to"].take());
    assert_eq!(json!(targets), json!([site.url("/home"), site.url("/name"), null, null, null]));
    assert_eq!(scratch.record(&site.url("/home"))["depth"], 0);
    expect_text(&scratch, &site, "/renamed", "Kept");
    assert_eq!(scratch.stats()["pages"]["duplicates"], 0);
}

#[test]
#[ignore = "needs chromium"]
fn no_page_finds_what_another_has_stored_and_rendered_copies_are_duplicates() {
    let script = "show(`Stored: [${localStorage.a ?? ''}${sessionStorage.a ?? ''}${window.name}${document.cookie}]`);
        localStorage.a = sessionStorage.a = window.name = document.cookie = 'a=1'";
    let site = Site::new(move |request| if request.path == "/" { page(&links_to("/", 6)) } else { shell(script) });
    let scratch = Scratch::new();
    scratch.crawl(&site, "--render auto --extract shown=main");
    (0..6).for_each(|number| assert_eq!(scratch.record(&site.url(&format!("/{number}")))["shown"], "Stored: []"));
    assert_eq!(scratch.stats()["pages"]["duplicates"], 5);
}

#[test]
#[ignore = "needs chromium"]
fn one_host_can_be_rendered_alone_and_the_browser_starts_only_for_a_page_that_needs_it() {
    let [chosen, other] = [(); 2].map(|()| Site::of([("/", shell("show('Made')"))]));
    let scratch = Scratch::new();
    scratch.write("config.toml", format!("[hosts.'{}']\nrender = 'always'", chosen.address));
    scratch.crawl(&other, "--text --browser false");
    scratch.crawl(&chosen, "--text").says("1 page came as an empty shell");
    expect_text(&scratch, &chosen, "/", "Made");
    assert_eq!((other.hits().len(), &scratch.record(&other.url("/"))["rendered"]), (1, &false.into()));
}

#[tokio::test]
#[ignore = "needs chromium"]
async fn a_program_gets_the_rendered_page() {
    let (scratch, site) = (Scratch::new(), Site::of([("/", shell("show('<p>Ma' + 'de')"))]));
    let mut settings = Settings::default();
    (settings.state, settings.render, settings.delay) = (scratch.path("crawl"), Render::Auto, Default::default());
    let mut pages = Crawl::new(settings).seeds([site.url("/").parse().unwrap()]).pages();
    let fetched = pages.next().await.unwrap().unwrap();
    assert!(fetched.page.rendered() && String::from_utf8(fetched.body).unwrap().contains("<p>Made</p>"));
    assert!(pages.next().await.is_none());
    assert_eq!(pages.summary().unwrap().stats.rendering.gained, 1);
}
