//! Workers of a job in Redis: joining, sharing hosts, being refused, and being read.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use rustix::process::Signal;

use crate::support::*;

fn job(redis: &Redis) -> String {
    format!("--redis {} --job j", redis.url())
}

fn wait_for_workers(redis: &Redis, workers: u8) {
    wait_until(|| redis.run::<u8>("ZCARD crawler:job:{j/0}:workers") == workers);
}

#[test]
fn wrong_flags_and_an_absent_server_are_named_without_the_password() {
    let (scratch, server) = (Scratch::new(), format!("redis://:hunter2@127.0.0.1:{}", free_port()));
    for (flags, code, words) in [
        ("--job j", 2, "--redis"),
        (&format!("--redis {server}"), 2, "--job"),
        (&format!("--redis {server} --job a{{b"), 2, "letters, digits"),
        (&format!("--redis {server} --job j --fixed"), 2, "always scalable"),
        (&format!("--redis {server} --job j --lease 10ms"), 2, "at least 1s"),
        ("--redis redis://:hunter2#x@127.0.0.1 --job j", 2, "percent-encode"),
        (&format!("--redis {server} --job j"), 1, "check that it is running"),
    ] {
        assert!(!scratch.run(&format!("run 127.0.0.1:1 {flags}")).exits(code).says(words).stderr.contains("hunter2"));
    }
    assert!(!scratch.path("crawl").exists());
}

#[test]
#[ignore = "needs redis-server"]
fn a_job_is_stopped_read_killed_and_resumed_like_a_folder() {
    let (redis, scratch, mesh) = (Redis::new(""), Scratch::new(), Mesh::new(1500));
    scratch.write("config.toml", format!("redis = '{}'\njob = 'j'\nlinks = true", redis.url()));
    scratch.crawl(&mesh.site, "--max-pages 100");
    let (pending, stats) = (scratch.run("export pending --format jsonl").exits(0).stdout, scratch.stats());
    assert_eq!(
        (&stats["pages"]["fetched"], &stats["pages"]["pending"]),
        (&100.into(), &pending.lines().count().into())
    );
    assert!(pending.lines().count() > 256 && pending.lines().all(|line| line.contains("\"referrer\":\"http")));
    for goal in [300, 600, 900] {
        let _killed = scratch.start_crawl(&mesh.site, "");
        wait_until(|| mesh.site.requests() >= goal);
    }
    scratch.run("run --delay 0s").exits(0).says("Done");
    scratch.expect_whole(&mesh, 3 * repeats_per_kill(2));

    let hosts = scratch.run("stats --by-host --json").exits(0).json();
    assert_eq!((&hosts["hosts"][0]["pages"], hosts["repeated"].as_array().unwrap().len()), (&1500.into(), 10));
    assert!(scratch.run("report -o -").exits(0).stdout.contains(&mesh.site.url("/")));
    assert_eq!(scratch.run("export pages").exits(0).says("one worker").stdout.lines().count(), 1500);
    assert_eq!(scratch.run("export links").exits(0).stdout.lines().next().unwrap().split('\t').count(), 2);
    assert_eq!(scratch.run("export seen").exits(0).says("keeps no list").stdout.lines().count(), 1500);
    scratch.run("explain 127.0.0.1 --redis=").exits(1).says("one worker's pages");
    scratch.run("run --redis=").exits(1).says("one worker's pages");
    scratch.run("stats --job other").exits(1).says("no job other");
    scratch.run("run --job other").exits(1).says("another job, named j");
}

#[test]
#[ignore = "needs redis-server"]
fn a_worker_that_disagrees_is_refused() {
    let (redis, scratch, site) = (Redis::new(""), Scratch::new(), Site::of([("/", page("a b c"))]));
    let run = |flags: &str| scratch.start_crawl(&site, &format!("{} --state b {flags}", job(&redis))).wait();
    let first = scratch.start(&format!("run {} {} --delay 1h --max-depth 5", site.url("/"), job(&redis)));
    wait_until(|| site.requests() == 1);
    for (flags, words) in [
        ("--scope any", "the running workers have --max-depth 5 --scope host"),
        ("--capacity 5", "the job has --capacity 1000000"),
        ("--error-rate 0.1", "the job has --error-rate 1e-7"),
        ("--dedup exact", "the job has --dedup bloom"),
        ("--merge www", "`merge www` was added"),
        ("--exclude b", "the running workers have --max-depth 5"),
    ] {
        run(flags).exits(1).says(words);
    }
    first.signal(Signal::TERM);
    first.wait().exits(143);
    run("--exclude b --max-time 300ms").exits(0).says("Reached --max-time");
    // The hour that the first worker promised still holds.
    assert_eq!(site.requests(), 1);

    scratch.crawl(&site, "--state local");
    run("--state local").exits(1).says("a crawl that is not in Redis");
    redis.run::<()>("HSET crawler:job:{j} about {\"version\":99}");
    run("").exits(1).says("newer format");
}

#[test]
#[ignore = "needs redis-server"]
fn any_missing_key_or_an_evicting_server_is_a_loud_error() {
    for (dedup, endings) in
        [("bloom", "} }:seeds /0} /0}:bits:0 /0}:hosts /0}:ready /0}:queue:HOST"), ("exact", "/0}:seen")]
    {
        for ending in endings.split(' ') {
            let (redis, scratch, mesh) = (Redis::new(""), Scratch::new(), Mesh::new(50));
            let flags = format!("{} --dedup {dedup}", job(&redis));
            scratch.crawl(&mesh.site, &format!("{flags} --max-pages 5"));
            let key = format!("crawler:job:{{j{ending}").replace("HOST", &mesh.site.address.to_string());
            assert_eq!(redis.run::<u8>(&format!("DEL {key}")), 1, "{key}");
            scratch
                .start_crawl(&mesh.site, &format!("{flags} --state new"))
                .wait()
                .exits(1)
                .says(&format!("lost the key {key},"));
            assert_eq!(mesh.site.hits().len(), 5);
        }
    }
    let (redis, scratch, mesh) = (Redis::new(""), Scratch::new(), Mesh::new(100_000));
    for (change, words) in [
        ("CONFIG SET maxmemory-policy allkeys-lru", "set it to noeviction"),
        ("CONFIG SET maxmemory-policy noeviction maxmemory 1", "it is full"),
    ] {
        let (before, running) = (mesh.site.requests(), scratch.start_crawl(&mesh.site, &job(&redis)));
        wait_until(|| mesh.site.requests() > before + 5);
        redis.run::<()>(change);
        running.wait().exits(1).says(words);
        redis.run::<()>("CONFIG SET maxmemory-policy noeviction maxmemory 0");
    }
    redis.run::<()>("FLUSHALL");
    scratch.start_crawl(&mesh.site, &job(&redis)).wait().exits(1).says("lost the key");
}

#[test]
#[ignore = "needs redis-server"]
fn a_server_that_comes_back_with_older_data_costs_only_repeats() {
    let (mut redis, scratch, mesh) = (Redis::new(""), Scratch::new(), Mesh::new(1000));
    let running = scratch.start_crawl(&mesh.site, &job(&redis));
    wait_until(|| mesh.site.requests() >= 100);
    redis.run::<()>("SAVE");
    wait_until(|| mesh.site.requests() >= 400);
    redis.kill();
    redis.start();
    running.wait().exits(0).says("is back");
    let urls: std::collections::BTreeSet<_> =
        scratch.records().iter().map(|record| record["url"].to_string()).collect();
    let stats = scratch.run(&format!("stats --json {}", job(&redis))).json();
    assert_eq!(
        (urls.len(), &stats["pages"]["fetched"], &stats["links"]["checked"]),
        (1000, &1000.into(), &mesh.links().into())
    );

    // The server has given the ids of the lost URLs to others.
    let before = mesh.site.hits().len();
    scratch.crawl(&mesh.site, &format!("{} --refresh 0s", job(&redis)));
    let refreshed = mesh.site.hits().split_off(before);
    assert_eq!((refreshed.len(), std::collections::BTreeSet::from_iter(refreshed).len()), (1000, 1000));
}

#[test]
#[ignore = "needs redis-server"]
fn a_page_that_is_fetched_again_after_its_record_counts_as_that_record_says() {
    let (mut redis, scratch) = (Redis::new(""), Scratch::new());
    let site = Site::new(|request| match request.path.as_str() {
        "/" => page("/a /b /c /d /e /f"),
        path => text("text/html", format!("<p>One and the same text<!-- {path} {} -->", request.earlier)),
    });
    scratch.crawl(&site, &format!("{} --max-pages 1", job(&redis)));
    redis.run::<()>("SAVE");
    for _ in 0..2 {
        scratch.crawl(&site, &job(&redis));
        let pages = &scratch.run(&format!("stats --json {}", job(&redis))).json()["pages"];
        assert_eq!([&pages["distinct"], &pages["duplicates"], &scratch.records().len().into()], [2, 5, 7]);
        redis.kill();
        redis.start();
    }
    assert_eq!(site.hits().len(), 13);
}

#[test]
#[ignore = "needs redis-server"]
fn a_signal_or_max_time_ends_the_wait_for_a_server() {
    let (mut redis, scratch, mesh) = (Redis::new(""), Scratch::new(), Mesh::new(100_000));
    let running = scratch.start_crawl(&mesh.site, &job(&redis));
    wait_until(|| mesh.site.requests() >= 5);
    redis.kill();
    running.signal(Signal::INT);
    running.wait().exits(130).says("cannot use Redis");

    redis.start();
    let (before, running) =
        (mesh.site.requests(), scratch.start_crawl(&mesh.site, &format!("{} --state b --max-time 3s", job(&redis))));
    wait_until(|| mesh.site.requests() > before + 5);
    redis.kill();
    running.wait().exits(1).says("cannot use Redis");
}

#[test]
#[ignore = "needs redis-server"]
fn a_password_and_tls_work_and_the_password_is_kept_nowhere() {
    let (scratch, site, port) = (Scratch::new(), Site::of([("/", page("a"))]), free_port());
    let identity = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
    scratch.write("cert.pem", identity.cert.pem());
    scratch.write("key.pem", identity.signing_key.serialize_pem());
    let [cert, key] = ["cert.pem", "key.pem"].map(|name| scratch.path(name).display().to_string());
    let tls = format!("--tls-port {port} --tls-cert-file {cert} --tls-key-file {key} --tls-auth-clients no");
    let _redis = Redis::new(&format!("{tls} --requirepass hunter/2"));
    let run = |login: &str, flags: &str| {
        let ran =
            scratch.start_crawl(&site, &format!("--redis rediss://{login}127.0.0.1:{port} --job j {flags}")).wait();
        assert!(!ran.stderr.contains("hunter"), "{ran:?}");
        ran
    };
    run(":hunter%2F2@", "").exits(1).says("--redis-ca-cert");
    run(":hunter3@", "--redis-ca-cert cert.pem").exits(1).says("did not let us in");
    run("", "--redis-ca-cert cert.pem").exits(1).says("did not let us in");
    run(":hunter%2F2@", "--redis-ca-cert cert.pem").exits(0);
    site.expect("/ /a");
    assert!(scratch.files("crawl").values().all(|bytes| !String::from_utf8_lossy(bytes).contains("hunter")));
    let stats = format!(
        "CRAWLER_REDIS_PASSWORD=hunter/2 $CRAWLER stats --json --redis rediss://127.0.0.1:{port} --job j --redis-ca-cert cert.pem"
    );
    assert_eq!(scratch.shell(&stats).exits(0).json()["pages"]["fetched"], 2);
}

#[test]
#[ignore = "needs redis-server"]
fn crawl_delay_and_a_slowed_pace_pass_from_worker_to_worker() {
    let (redis, scratch) = (Redis::new(""), Scratch::new());
    let slow = Site::of([("/robots.txt", text("text/plain", "User-agent: *\nCrawl-delay: 0.7")), ("/", page("a b"))]);
    for state in ["a", "b", "c"] {
        scratch.crawl(&slow, &format!("{} --state {state} --max-pages 1", job(&redis)));
    }
    assert!(slow.hits().len() == 3 && slow.gaps().iter().all(|gap| gap.as_millis() >= 700), "{:?}", slow.gaps());

    let links: String = (0..30).map(|number| format!("<a href={number}>x</a>")).collect();
    let limited = Site::new(move |request| match (&*request.path, request.earlier) {
        ("/0", 0) => status(429),
        (path, _) => text("text/html", format!("<title>{path}</title>{links}")),
    });
    let flags = format!("run {} --redis {} --job k --ignore-robots --per-host 1", limited.url("/"), redis.url());
    scratch.run(&format!("{flags} --state d --delay 200ms --max-pages 3")).exits(0);
    let before = limited.requests();
    scratch.run(&format!("{flags} --state e --delay 0s --max-pages 2")).exits(0);
    assert!(limited.gaps()[before] >= Duration::from_millis(300), "{:?}", limited.gaps());
}

#[test]
#[ignore = "needs redis-server"]
fn a_robots_txt_that_redirects_to_another_workers_host_waits_its_turn_there() {
    let (redis, scratch, urls) = (Redis::new(""), Scratch::new(), Arc::new(OnceLock::<Vec<String>>::new()));
    let sites = [0, 1].map(|which| {
        let urls = urls.clone();
        Site::new(move |request| match &request.path[..] {
            "/robots.txt" => redirect(&urls.wait()[1 - which]),
            "/rules" => text("text/plain", "User-agent: *\nDisallow: /no"),
            _ => page("1 2 3 4 5 6 no"),
        })
    });
    urls.set(sites.iter().map(|site| site.url("/rules")).collect()).unwrap();
    let line = format!("run {} {} {} --delay 300ms", sites[0].url("/"), sites[1].url("/"), job(&redis));
    let workers = ["a", "b"].map(|state| scratch.start(&format!("{line} --state {state}")));
    workers.into_iter().for_each(|worker| _ = worker.wait().exits(0));
    assert_eq!([scratch.records_in("a").len(), scratch.records_in("b").len()].iter().sum::<usize>(), 14);
    for site in &sites {
        assert!(
            !site.hits().contains(&"/no".into()) && site.gaps().iter().all(|gap| gap.as_millis() >= 300),
            "{:?}",
            site.gaps()
        );
    }
}

#[test]
#[ignore = "needs redis-server"]
fn a_new_workers_seeds_widen_the_scope_of_those_that_run() {
    let (redis, scratch) = (Redis::new(""), Scratch::new());
    let (first, second) = (Site::of([("/robots.txt", status(404).after(3000))]), Mesh::new(30));
    let running = scratch.start_crawl(&first, &job(&redis));
    wait_for_workers(&redis, 1);
    scratch.crawl(&second.site, &format!("{} --state b --max-pages 0", job(&redis)));
    running.wait().exits(0);
    assert_eq!((scratch.records().len(), second.site.hits().len()), (31, 30));
}

#[test]
#[ignore = "needs redis-server"]
fn a_pause_that_comes_in_an_outage_longer_than_the_lease_reaches_the_next_worker() {
    let (mut redis, scratch) = (Redis::new("--appendonly yes --appendfsync always"), Scratch::new());
    let site = Site::new(|request| match request.earlier {
        0 => status(429).with("Retry-After", "9").after(500),
        _ => page(""),
    });
    let flags = format!("{} --ignore-robots --lease 2s", job(&redis));
    let first = scratch.start_crawl(&site, &format!("{flags} --max-time 6s"));
    wait_until(|| site.requests() == 1);
    redis.kill();
    std::thread::sleep(Duration::from_secs(3));
    redis.start();
    first.wait().exits(0).says("the lease has run out");
    scratch.crawl(&site, &format!("{flags} --state b"));
    assert!(site.gaps()[0] >= Duration::from_secs(9), "{:?}", site.gaps());
}

#[test]
#[ignore = "needs redis-server"]
fn a_worker_exports_its_redirects_and_counts_what_its_budget_leaves() {
    let (redis, scratch) = (Redis::new(""), Scratch::new());
    let site = Site::of([("/", redirect("/home")), ("/home", page("a b c"))]);
    scratch.crawl(&site, &format!("{} --max-pages-per-host 2", job(&redis))).says("3 URLs pending");
    let exported = scratch.shell("ulimit -v 8000000; $CRAWLER export pages").exits(0).stdout;
    assert_eq!(exported, format!("{}\n{}\n", site.url("/"), site.url("/home")));
}

#[test]
#[ignore = "needs redis-server"]
fn managed_servers_work_or_say_why_not() {
    let (scratch, site) = (Scratch::new(), Site::of([("/", page("a"))]));
    let run = |redis: &Redis, flags: &str| {
        scratch.start_crawl(&site, &format!("{} --state {} {flags}", job(redis), redis.port)).wait()
    };
    run(&Redis::new("--maxmemory-policy volatile-lru"), "").exits(0);
    run(&Redis::new("--rename-command INFO other"), "").exits(0).says("does not allow INFO");
    for servers in [vec![Redis::new("")], Redis::cluster(2)] {
        servers.iter().for_each(|server| server.run::<()>("ACL SETUSER default -@dangerous -memory"));
        run(&servers[0], "--dedup exact").exits(0).says("does not allow INFO").says("2 fetched");
    }
    let restricted = Redis::new("");
    restricted.run::<()>("ACL SETUSER default -@scripting");
    run(&restricted, "").exits(1).says("its ACL refuses");

    let primary = Redis::new("");
    run(&Redis::new(&format!("--replicaof 127.0.0.1 {}", primary.port)), "").exits(1).says("it is a replica");

    let (identity, port) = (rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap(), free_port());
    scratch.write("cert.pem", identity.cert.pem());
    scratch.write("key.pem", identity.signing_key.serialize_pem());
    let [cert, key] = ["cert.pem", "key.pem"].map(|name| scratch.path(name).display().to_string());
    let _strict =
        Redis::new(&format!("--tls-port {port} --tls-cert-file {cert} --tls-key-file {key} --tls-ca-cert-file {cert}"));
    let flags = format!("--redis rediss://127.0.0.1:{port} --job j --redis-ca-cert cert.pem");
    scratch.start_crawl(&site, &flags).wait().exits(1).says("wants a client certificate");
}

#[test]
#[ignore = "needs redis-server"]
fn the_documented_acl_is_enough_for_a_redis_cluster() {
    let (nodes, scratch, site) = (Redis::cluster(2), Scratch::new(), Site::of([("/", page("a"))]));
    let allow = |rules: &str| nodes.iter().for_each(|node| node.run::<()>(&format!("ACL SETUSER worker {rules}")));
    let flags = format!("--redis redis://worker:secret@127.0.0.1:{} --job j", nodes[0].port);
    allow("on >secret ~crawler:* +@read +@write +@scripting +@connection +time");
    scratch.start_crawl(&site, &flags).wait().exits(1).says("add `+cluster|slots`");
    allow("+cluster|slots");
    scratch.crawl(&site, &flags).says("2 fetched");
}

#[test]
#[ignore = "needs redis-server"]
fn a_full_redis_can_be_inspected_and_its_job_goes_on_later() {
    let (redis, scratch, mesh) = (Redis::new(""), Scratch::new(), Mesh::new(50));
    scratch.write("config.toml", format!("redis = '{}'\njob = 'j'", redis.url()));
    scratch.crawl(&mesh.site, "--max-pages 10");
    redis.run::<()>("CONFIG SET maxmemory 1");
    scratch.run("resume").exits(1).says("it is full");
    for command in ["stats", "export pending", &format!("explain {}", mesh.site.url("/unknown"))] {
        scratch.run(command).exits(0);
    }
    redis.run::<()>("CONFIG SET maxmemory 0");
    scratch.run("resume").exits(0);
    scratch.expect_whole(&mesh, 0);
}

#[test]
#[ignore = "needs redis-server"]
fn a_redis_sentinel_is_named_for_what_it_is() {
    let (scratch, port) = (Scratch::new(), free_port());
    scratch.write("sentinel.conf", format!("bind 127.0.0.1\nport {port}\n"));
    let _sentinel = scratch.spawn(std::process::Command::new("redis-server").args(["sentinel.conf", "--sentinel"]));
    wait_until(|| std::net::TcpStream::connect(("127.0.0.1", port)).is_ok());
    scratch.run(&format!("stats --redis 127.0.0.1:{port} --job j")).exits(1).says("it is a Sentinel");
    scratch.run(&format!("stats --redis redis+sentinel://127.0.0.1:{port}/main --job j")).says("it is a Sentinel");
}

#[test]
#[ignore = "needs redis-server"]
fn a_job_is_explained_as_far_as_redis_knows_it() {
    let down = format!("http://127.0.0.1:{}/x", free_port());
    let site = Site::of([
        ("/robots.txt", text("text/plain", "User-agent: *\nDisallow: /no")),
        ("/", page(&format!("{down} /no /gone /fine /later /skip"))),
        ("/gone", status(404)),
    ]);
    let (redis, scratch) = (Redis::new(""), Scratch::new());
    let flags = "--scope any --allow-private --defer later --exclude skip --max-pages-per-host 3 --state worker";
    scratch.crawl(&site, &format!("{} {flags}", job(&redis)));
    let explain =
        |url: &str, flags| scratch.run(&format!("explain {url} --json {} {flags}", job(&redis))).exits(0).json();
    for (path, flags, fate, field, value) in [
        ("/later", "", "pending", "/band", "deferred"),
        ("/later?utm_source=x", "", "duplicate", "/original_fate", "pending"),
        ("/no", "", "refused", "/refused_by", "robots"),
        ("/skip", "", "refused", "/refused_by", "excluded"),
        ("/gone", "", "fetched", "/reason", "the server answered 404"),
        ("/fine", "", "seen", "/url", &site.url("/fine")),
        ("/fine", "--state worker", "fetched", "/referrers/0", &site.url("/")),
        ("/other", "", "never_admitted", "/url", &site.url("/other")),
    ] {
        let it = explain(&site.url(path), flags);
        assert!(it["fate"] == fate && it.pointer(field).unwrap() == value, "{it}");
    }
    assert!(explain(&down, "")["reason"].as_str().unwrap().contains("last found down"));

    let export = |list| scratch.run(&format!("export {list} {}", job(&redis))).exits(0).stdout;
    let broken = export("broken");
    assert!(broken.starts_with(&format!("{}\t404\t{}\t", site.url("/gone"), site.url("/"))), "{broken}");
    assert!(broken.lines().nth(1).unwrap().starts_with(&format!("{down}\t\t{}\tits host", site.url("/"))), "{broken}");
    assert_eq!([export("seen").lines().count(), export("seen --state worker").lines().count()], [4, 6]);
}

#[test]
#[ignore = "needs redis-server"]
fn workers_together_keep_the_delay_of_an_address() {
    let (redis, scratch) = (Redis::new(""), Scratch::new());
    let sites: Vec<_> = (0..8).map(|_| Site::of([("/", page("1 2 3"))])).collect();
    scratch.write("seeds", sites.iter().map(|site| site.url("/\n")).collect::<String>());
    let flags = format!("--seeds seeds {} --delay 0s --address-delay 150ms", job(&redis));
    let workers = ["a", "b"].map(|state| scratch.start(&format!("run {flags} --state {state}")));
    for worker in workers {
        worker.wait().exits(0);
    }
    assert!(["a", "b"].iter().all(|state| !scratch.records_in(state).is_empty()));
    let mut starts: Vec<_> = sites.iter().flat_map(Site::log).map(|request| request.at).collect();
    starts.sort();
    // A busy machine may hold one request up, so the gaps are taken over several.
    assert!(starts.len() >= 40 && starts.windows(6).all(|six| six[5] - six[0] >= Duration::from_millis(600)));
}
