//! The crawl's rules hold for all that a page does in the browser, and nothing that it does costs more than itself.

use std::io::Read;
use std::net::{TcpListener, UdpSocket};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};

use crate::rendering::{RENDER, expect_text, last_record, shell};
use crate::support::*;

/// Every process below `pid`.
fn descendants(pid: u32) -> Vec<u32> {
    let threads = std::fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    let lists: String =
        threads.filter_map(|thread| std::fs::read_to_string(thread.path().join("children")).ok()).collect();
    let children = lists.split_whitespace().map(|child| child.parse().unwrap());
    children.flat_map(|child| [vec![child], descendants(child)].concat()).collect()
}

/// It is empty once the process has ended.
fn command_line(pid: u32) -> String {
    std::fs::read_to_string(format!("/proc/{pid}/cmdline")).unwrap_or_default().replace('\0', " ")
}

fn browser_of(running: &Running) -> Vec<u32> {
    descendants(running.0.as_ref().unwrap().id())
}

fn kill(pid: u32) {
    _ = kill_process(Pid::from_raw(pid as i32).unwrap(), Signal::KILL);
}

fn numbered_shells(count: usize) -> Site {
    Site::new(move |request| match request.path.as_str() {
        "/" => page(&Vec::from_iter((0..count).map(|number| format!("/{number}"))).join(" ")),
        _ => shell("show(`At ${location.pathname}.`)"),
    })
}

#[track_caller]
fn expect_numbered_shells(scratch: &Scratch, site: &Site, count: usize) {
    (0..count).for_each(|number| expect_text(scratch, site, &format!("/{number}"), &format!("At /{number}.")));
    assert_eq!(scratch.records().len(), count + 1);
}

#[test]
#[ignore = "needs chromium"]
fn a_pages_requests_keep_to_the_rules_and_are_archived() {
    let scripts = Site::of([
        ("/robots.txt", text("text/plain", "User-agent: *\nDisallow: /private")),
        ("/app.js", text("text/javascript", "show('Scripted ')")),
    ]);
    let (app, private, dead) = (scripts.url("/app.js"), scripts.url("/private.js"), free_port());
    let script = format!(
        "for (const src of ['{app}', '{private}', 'http://127.0.0.1:{dead}/count.js']) document.head.append(Object.assign(document.createElement('script'), {{src}}));
        for (const path of ['/secret', '/tracker', '/logout']) fetch(path);
        fetch('/item', {{method: 'DELETE'}}); fetch('/beacon', {{keepalive: true}}); navigator.sendBeacon('/beacon'); new EventSource('/stream');
        fetch('/next', {{headers: {{'Next-Router-Prefetch': 1}}}});
        show(`<img src=/image><video src=/film autoplay></video><link rel=prefetch href=/later><form action=/send><input name=a></form>
            <style>@font-face {{ font-family: f; src: url(/font) }} main {{ font-family: f }}</style>
            <form method=post action=/send><button>Load more</button></form><button onclick=\"fetch('/buy')\">Buy more</button>`);
        document.forms[0].submit();
        fetch('/me', {{method: 'POST', body: 'who?'}}).then(it => it.text()).then(show)"
    );
    let site = Site::new(move |request| match request.path.as_str() {
        "/robots.txt" => text("text/plain", "User-agent: *\nDisallow: /secret"),
        "/" => shell(&script).with("Set-Cookie", "visit=1"),
        _ => text("text/plain", format!("Hello {}", request.header("x-token").unwrap_or("stranger"))),
    });
    let scratch = Scratch::new();
    let flags = "--delay 200ms --allow-private --exclude tracker --header 'X-Token: seven' --warc --retries 0";
    scratch.run(&format!("run {} {RENDER} {flags}", site.url("/"))).exits(0).says("Done");
    site.expect("/ /me");
    scripts.expect("/app.js");
    for words in ["Scripted", "Hello seven"] {
        expect_text(&scratch, &site, "/", words);
    }
    let asked = site.log().pop().unwrap();
    assert_eq!([asked.headers("cookie"), asked.headers("user-agent")], [["visit=1"], ["crawler/0.1.0"]]);
    assert!(scripts.log().iter().all(|request| request.header("x-token").is_none()));
    assert!(site.gaps().into_iter().chain(scripts.gaps()).all(|gap| gap > Duration::from_millis(180)));

    let mut archive = String::new();
    flate2::read::MultiGzDecoder::new(&scratch.read("crawl/warc/00000.warc.gz")[..])
        .read_to_string(&mut archive)
        .unwrap();
    for part in ["show('Scripted ')", "POST /me HTTP/1.1", "\r\n\r\nwho?\r\n"] {
        assert!(archive.contains(part), "{part}");
    }
    assert!(!archive.to_lowercase().contains("x-token"));
}

#[test]
#[ignore = "needs chromium"]
fn no_site_can_use_the_login_of_another() {
    let bank = Site::of([]);
    let script =
        format!("fetch('{}', {{method: 'POST', mode: 'no-cors'}}).finally(() => show('Tried'))", bank.url("/pay"));
    let (site, scratch) = (Site::of([("/", shell(&script))]), Scratch::new());
    scratch.crawl(&site, &format!("{RENDER} http://ann:hush@{}/", bank.address));
    expect_text(&scratch, &site, "/", "Tried");
    bank.expect("/");
}

/// Whether a TCP connection and a UDP packet come from a page that tries every way out. The browser is run by `wrapper`.
fn ways_out(wrapper: &str) -> [bool; 2] {
    let (tcp, udp) = (TcpListener::bind("127.0.0.1:0").unwrap(), UdpSocket::bind("127.0.0.1:0").unwrap());
    let (at, stun) = (tcp.local_addr().unwrap(), udp.local_addr().unwrap());
    let tries = format!(
        "for (const attempt of [() => fetch('http://{at}/').catch(() => 0), () => new WebSocket('ws://{at}/'),
            () => new WebTransport('https://{stun}/')]) try {{ attempt() }} catch {{}}"
    );
    let script = format!(
        "{tries}; const code = URL.createObjectURL(new Blob([{tries:?}], {{type: 'text/javascript'}}));
        new Worker(code); new SharedWorker(code); navigator.serviceWorker.register('/worker.js'); open('http://{at}/');
        const peer = new RTCPeerConnection({{iceServers: [{{urls: 'stun:{stun}'}},
            {{urls: 'turn:{at}?transport=tcp', username: 'a', credential: 'b'}}]}});
        peer.createDataChannel('a'); peer.setLocalDescription();
        for (const rel of ['prefetch', 'preconnect', 'dns-prefetch', 'prerender']) show(`<link rel=${{rel}} href=http://{at}/>`);
        show('<iframe src=http://{at}/></iframe><a id=out target=_blank ping=http://{at}/ href=http://{at}/></a>'); out.click();
        document.head.append(Object.assign(document.createElement('script'),
            {{type: 'speculationrules', text: JSON.stringify({{prefetch: [{{urls: ['http://{at}/']}}]}})}}));
        fetch('/slow').then(() => show('Tried'))"
    );
    let site = Site::of([
        ("/", shell(&script)),
        ("/worker.js", text("text/javascript", tries)),
        ("/slow", page("").after(2000)),
    ]);
    let scratch = Scratch::new();
    // Chromium keeps some of these from loopback addresses anyway, unless it is told that they are public.
    let as_if_public = "--allow-loopback-in-peer-connection --ip-address-space-overrides=127.0.0.0/8=public";
    let program = "$(command -v chromium-headless-shell || command -v chromium)";
    scratch.write("browser", format!("#!/bin/sh\nexec {program} \"$@\" {as_if_public} {wrapper}\n"));
    scratch.shell("chmod 755 . browser").exits(0);
    scratch.crawl(&site, &format!("{RENDER} --browser ./browser"));
    expect_text(&scratch, &site, "/", "Tried");
    tcp.set_nonblocking(true).unwrap();
    udp.set_nonblocking(true).unwrap();
    [tcp.accept().is_ok(), udp.recv(&mut [0; 64]).is_ok()]
}

#[test]
#[ignore = "needs chromium"]
fn a_page_has_no_other_way_out() {
    let unfenced = "--host-resolver-rules='MAP * ~NOTFOUND, EXCLUDE 127.0.0.1' \
        --webrtc-ip-handling-policy=default --force-webrtc-ip-handling-policy=default";
    assert_eq!(ways_out(unfenced), [true, true]);
    assert_eq!(ways_out(""), [false, false]);
}

#[test]
#[ignore = "needs chromium"]
fn a_page_that_never_rests_keeps_what_it_had_and_says_so() {
    let pages = [
        ("/spin", "for (;;) {}", "still busy after 4s"),
        ("/later", "setInterval(() => { for (;;) {} }, 500)", "still busy after 4s"),
        ("/dialogs", "for (;;) alert(confirm(prompt()))", "still busy after 4s"),
        ("/poll", "setInterval(() => fetch('/tick?' + Math.random()), 50)", "asked for data without end"),
        ("/flood", "for (let n = 0; n < 1000; n++) fetch('/tick?' + n)", "asked for data without end"),
        ("/greedy", "for (const all = [];;) all.push(new Array(1e5).fill(0.5))", "too much memory"),
        ("/endless", "show('<button onclick=show(Math.random())>Show more</button>')", "still had more"),
    ];
    let site = Site::new(move |request| match request.path.as_str() {
        "/" => page(&format!("{} /fine /hang", pages.map(|(path, ..)| path).join(" "))),
        "/hang" => shell("fetch('/never'); setTimeout(() => show('Had this'), 1000)"),
        "/never" => page("").after(60_000),
        path => {
            shell(&format!("show('Had this'); {}", pages.iter().find(|page| page.0 == path).map_or("", |page| page.1)))
        }
    });
    let scratch = Scratch::new();
    scratch
        .crawl(&site, &format!("{RENDER} --timeout 4s --retries 0 --per-host 4"))
        .says("8 pages could be rendered only in part");
    for (path, _, expected) in pages {
        expect_text(&scratch, &site, path, "Had this");
        let problem = last_record(&scratch, &site, path)["rendering"]["problem"].to_string();
        // A slow machine runs out of time first.
        assert!(problem.contains(expected) || problem.contains("still busy"), "{path}: {problem}");
    }
    expect_text(&scratch, &site, "/hang", "Had this");
    assert_eq!(scratch.record(&site.url("/fine"))["truncated"], false);
    assert!(site.requests() < 400, "{}", site.requests());
}

#[test]
#[ignore = "needs chromium"]
fn pages_of_other_hosts_and_pages_without_scripts_do_not_wait_for_a_busy_browser() {
    let busy = Site::new(|request| match request.path.as_str() {
        "/" => page("/spin1 /spin2 /spin3 /spin4 /spin5 /plain1 /plain2 /plain3"),
        "/never" => page("").after(100_000),
        path if path.starts_with("/plain") => text("text/html", format!("<title>{path}</title>Text")),
        _ => shell("fetch('/never')"),
    });
    let (other, scratch) = (numbered_shells(3), Scratch::new());
    let running = scratch.start_crawl(&busy, &format!("{RENDER} --timeout 100s --per-host 32 {}", other.url("/")));
    wait_until(|| {
        busy.hits().contains(&"/plain3".to_owned()) && scratch.run("export pages").stdout.contains(&other.url("/2"))
    });
    running.signal(Signal::INT);
    running.wait().exits(130);
    assert!(scratch.records().iter().all(|record| !record["url"].as_str().unwrap().contains("/spin")));
    expect_text(&scratch, &busy, "/plain3", "Text");
    assert_eq!(explain(&scratch, &busy.url("/spin1"))["fate"], "pending");
}

on_both_stores_with_browser! {
    a_kill_leaves_no_process_and_no_profile_and_loses_no_page
}

fn a_kill_leaves_no_process_and_no_profile_and_loses_no_page(scratch: &Scratch) {
    let site = numbered_shells(40);
    let profile_of = |browser: &[u32]| {
        command_line(browser[0]).split("--user-data-dir=").nth(1).unwrap().split(' ').next().unwrap().to_owned()
    };
    let running = scratch.start_crawl(&site, RENDER);
    wait_until(|| site.requests() >= 24);
    let browser = browser_of(&running);
    let profile = profile_of(&browser);
    assert!(browser.iter().all(|&pid| !command_line(pid).contains("--no-sandbox")));
    drop(running);
    wait_until(|| browser.iter().all(|&pid| command_line(pid).is_empty()));
    assert!(!std::fs::exists(&profile).unwrap());

    // As after a power cut.
    std::fs::create_dir(&profile).unwrap();
    scratch.crawl(&site, RENDER);
    assert!(!std::fs::exists(&profile).unwrap());
    expect_numbered_shells(scratch, &site, 40);
}

#[test]
#[ignore = "needs chromium"]
fn a_browser_or_a_tab_that_is_killed_costs_no_page() {
    let (site, scratch) = (numbered_shells(60), Scratch::new());
    let running = scratch.start_crawl(&site, RENDER);
    wait_until(|| site.requests() >= 24);
    browser_of(&running).into_iter().filter(|&pid| command_line(pid).contains("--type=renderer")).for_each(kill);
    wait_until(|| site.requests() >= 40);
    browser_of(&running).into_iter().for_each(kill);
    running.wait().exits(0).says("is started again");
    expect_numbered_shells(&scratch, &site, 60);
    assert_eq!(site.hits().len(), 61);
}

#[test]
#[ignore = "needs chromium and redis-server"]
fn workers_whose_pages_need_each_others_hosts_do_not_wait_for_ever() {
    let urls = std::sync::Arc::new(std::sync::OnceLock::<[String; 2]>::new());
    let sites = [1, 0].map(|other| {
        let urls = urls.clone();
        Site::new(move |request| match request.path.as_str() {
            "/" => page(&Vec::from_iter((0..20).map(|number| format!("/{number}"))).join(" ")).after(500),
            "/data" => page(""),
            _ => shell(&format!(
                "fetch('{}', {{mode: 'no-cors'}}).then(() => show(`At ${{location.pathname}}.`))",
                urls.wait()[other]
            )),
        })
    });
    urls.set(sites.each_ref().map(|site| site.url("/data"))).unwrap();
    let (redis, scratch) = (Redis::new(""), Scratch::new());
    let flags = |state| format!("{RENDER} {} --redis {} --job j --state {state}", sites[1].url("/"), redis.url());
    for worker in ["a", "b"].map(|state| scratch.start_crawl(&sites[0], &flags(state))) {
        worker.wait().exits(0);
    }
    let records = [scratch.records_in("a"), scratch.records_in("b")].concat();
    assert_eq!(records.iter().filter(|record| record["text"].to_string().contains("At /")).count(), 40);
}
