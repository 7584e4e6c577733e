//! Filters on their own in Redis: in bitmaps, and in the RedisBloom module.

use crate::support::*;

fn urls(numbers: std::ops::Range<usize>) -> String {
    numbers.map(|number| format!("https://a.test/{number}\n")).collect()
}

/// What every kind does. `at` says where the filters are, and their names start with `name`.
fn behaves_like_a_file(at: &str, name: &str) {
    let scratch = Scratch::new();
    let run = |line: &str, input: &str| scratch.pipe(&format!("{} {at}", line.replace("NAME", name)), input);
    run("filter exists NAME a.test", "").exits(1).says("there is no filter");
    run("filter add NAME a.test", "").exits(1).says("there is no filter");
    run("filter reserve NAME --capacity 1000 --error-rate 0.01", "").exits(0);
    run("filter reserve NAME --capacity 5", "").exits(1).says("exists");
    let added = run("filter add NAME --json", &urls(0..60_000)).exits(0).json()["new"].clone();
    let info = run("filter info NAME --json", "").exits(0).json();
    assert!(info["count"] == added && added.as_u64() > Some(59_000) && info["error_rate"] == 0.01, "{info}");
    assert_eq!(run("filter exists NAME --invert", &urls(0..60_000)).exits(0).stdout, "");
    let claimed = run("filter exists NAME", &urls(60_000..120_000)).exits(0).stdout.lines().count();
    // The bound is 600, and chance adds up to a hundred.
    assert!((60..=700).contains(&claimed), "{claimed}");
    assert_eq!(run("filter exists NAME HTTPS://A.test/7#top", "").stdout, "HTTPS://A.test/7#top\n");

    let rivals = std::thread::scope(|scope| {
        [(); 3]
            .map(|()| scope.spawn(|| run("dedup --filter NAME.2", &urls(0..20_000).repeat(2)).exits(0)))
            .map(|rival| rival.join().unwrap())
    });
    let mut printed: Vec<_> = rivals.iter().flat_map(|ran| ran.stdout.lines()).collect();
    assert_eq!(printed.len(), 20_000);
    printed.sort();
    printed.dedup();
    assert_eq!(printed.len(), 20_000);

    scratch.write("urls", urls(0..50_000));
    scratch.shell(&format!("$CRAWLER dedup urls --filter {name}.3 {at} > /dev/full")).exits(1);
    assert_eq!(run("filter info NAME.3 --json", "").json()["count"], 0);

    let full =
        run("dedup --filter NAME.4 --fixed --capacity 100 --keys raw", &urls(0..200)).exits(1).says("full at 100");
    assert_eq!(full.stdout, urls(0..100));
    run("filter add NAME.4 more", "").exits(1).says("full at 100");
}

#[test]
#[ignore = "needs redis-server"]
fn bitmaps_behave_like_a_file_and_spread_over_a_cluster() {
    let (single, nodes) = (Redis::new(""), Redis::cluster(3));
    [&single, &nodes[1]].iter().for_each(|redis| behaves_like_a_file(&format!("--redis {}", redis.url()), "f"));
    assert!(nodes.iter().all(|node| !node.run::<Vec<String>>("KEYS crawler:filter:{f/*:bits:*").is_empty()));
}

#[test]
#[ignore = "needs redis-server"]
fn a_filter_can_pass_the_size_of_a_string_but_not_that_of_the_server() {
    let (redis, scratch) = (Redis::new("--maxmemory 2gb"), Scratch::new());
    let run = |line: &str| scratch.pipe(&format!("filter {line} --redis {}", redis.url()), urls(0..1000));
    run("reserve huge --capacity 1e10").exits(1).says("server's free memory");
    assert_eq!(redis.run::<u8>("DBSIZE"), 0);
    assert!(run("reserve big --capacity 100M --json").exits(0).json()["bytes"].as_u64() > Some(1 << 29));
    run("add big").exits(0);
    assert_eq!(run("exists big").stdout, urls(0..1000));
    redis.run::<()>("DEL crawler:filter:{big/3}:bits:0");
    for command in ["exists", "add", "info"] {
        run(&format!("{command} big")).exits(1).says("lost the key crawler:filter:{big/3}:bits:0");
    }
}

#[test]
#[ignore = "needs redis-server"]
fn a_server_without_the_module_says_so() {
    let (redis, scratch) = (Redis::new(""), Scratch::new());
    for command in ["filter reserve f", "filter exists f a.test", "dedup --filter f"] {
        scratch.run(&format!("{command} --redis {} --redisbloom", redis.url())).exits(1).says("the RedisBloom module");
    }
    scratch.run(&format!("dedup --redis {}", redis.url())).exits(2).says("--filter");
    assert_eq!(redis.run::<u8>("DBSIZE"), 0);
}

#[test]
#[ignore = "needs CRAWLER_TEST_REDISBLOOM, the URL of a server that has the module"]
fn redisbloom_filters_serve_other_programs_too() {
    let (url, scratch) = (std::env::var("CRAWLER_TEST_REDISBLOOM").unwrap(), Scratch::new());
    let (at, name) = (format!("--redis {url} --redisbloom"), format!("crawler-test-{}", fastrand::u64(..)));
    behaves_like_a_file(&at, &name);
    let mut service = redis::Client::open(url).unwrap().get_connection().unwrap();
    let mut ask = |command, ending: &str, item: &str| {
        redis::cmd(command).arg(name.clone() + ending).arg(item).query::<bool>(&mut service).unwrap()
    };
    scratch.run(&format!("filter add {name}.2 B.test/ours?utm_source=x {at}")).exits(0);
    assert!(ask("BF.EXISTS", ".2", "https://b.test/ours") && ask("BF.ADD", ".2", "https://b.test/theirs"));
    assert_eq!(
        scratch.run(&format!("filter exists {name}.2 b.test/theirs b.test/none {at}")).stdout,
        "b.test/theirs\n"
    );
    assert!(ask("BF.ADD", ".5", "User 7"));
    assert_eq!(scratch.run(&format!("filter exists {name}.5 'User 7' 'user 7' {at}")).stdout, "User 7\n");
    let keys: Vec<String> = redis::cmd("KEYS").arg(format!("*{name}*")).query(&mut service).unwrap();
    redis::cmd("DEL").arg(keys).exec(&mut service).unwrap();
}
