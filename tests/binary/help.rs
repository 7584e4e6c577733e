//! The examples in `--help`, run as they are printed, but for the names of servers and the largest size.

use rustix::process::Signal;

use crate::support::*;

/// The lines of `help` from the `heading` to the next empty one.
fn section<'a>(help: &'a str, heading: &str) -> Vec<&'a str> {
    help.lines()
        .skip_while(|line| *line != heading)
        .skip(1)
        .take_while(|line| !line.is_empty())
        .map(str::trim)
        .collect()
}

/// A folder as the reader of the help of `command` has it.
fn prepared_folder(command: &str, site: &Site) -> Scratch {
    let scratch = Scratch::new();
    for list in ["seeds.txt", "urls.txt", "urls.log", "found.txt", "huge.txt", "monday.txt"] {
        scratch.write(list, site.url("/\n"));
    }
    scratch.write("export.csv", format!("address\n{}\n", site.url("/")));
    scratch.write("events.jsonl", format!("{{\"page\": {{\"url\": \"{}\"}}}}\n", site.url("/")));
    scratch
        .shell("gzip < urls.txt > urls.txt.gz; cp urls.txt.gz tuesday.txt.gz; mkdir -p .config/fish/completions")
        .exits(0);
    if ["resume", "stats", "explain", "export", "report"].contains(&command) {
        scratch.crawl(site, "");
        scratch.crawl(site, "--state news");
    } else if ["filter add", "filter exists", "filter merge", "filter info"].contains(&command) {
        for filter in ["blocked", "monday", "tuesday", "huge --fixed"] {
            scratch.run(&format!("filter reserve {filter} --capacity 1M")).exits(0);
        }
        scratch.run("filter add blocked https://example.com/a").exits(0);
    }
    scratch
}

fn run_examples(command: &str, site: &Site, redis: &Redis) -> usize {
    let help = Scratch::new().run(&format!("{command} --help")).exits(0).stdout;
    let examples = section(&help, "Examples:");
    assert!(!examples.is_empty(), "`crawler {command}` has no examples");
    let scratch = prepared_folder(command, site);
    for example in &examples {
        let mut line = example.replace("1e10", "1e6").replace("1e9", "1e6");
        line = line.replace(
            "redis://db.internal --job news",
            &format!("{} --job {}", redis.url(), &command[..3.min(command.len())]),
        );
        line = line.replace("redis://db.internal", &redis.url());
        if line.starts_with("crawler run") || line.starts_with("crawler check") {
            for host in ["https://books.toscrape.com/", "https://example.com/", "localhost:8000"] {
                line = line.replace(host, &site.url("/"));
            }
        }
        let is_endless = ["crawler serve", "--watch"].iter().any(|sign| line.contains(sign));
        let bash = |line: &str| {
            let path = format!("{}:{}", BINARY.strip_suffix("/crawler").unwrap(), std::env::var("PATH").unwrap());
            let mut bash = std::process::Command::new("bash");
            scratch.spawn(bash.args(["-eo", "pipefail", "-c", line]).env("PATH", path).env("HOME", scratch.path("")))
        };
        if is_endless {
            let api = if command == "serve" { "--api 127.0.0.1:0" } else { "" };
            let mut running = bash(&format!("exec {} {api} 2>&1", line.replace(":9090", ":0")));
            std::io::Read::read_exact(running.0.as_mut().unwrap().stdout.as_mut().unwrap(), &mut [0]).unwrap();
            running.signal(Signal::KILL);
            let ran = running.wait();
            assert!(!ran.stdout.starts_with("rror"), "{example}: {}", ran.stdout);
            continue;
        }
        let ran = bash(&format!("jq() {{ cat; }}; tail() {{ cat $2; }}; {line}")).wait();
        // The URL is not in the filter, which the exit code says.
        let is_absent = command == "filter" && line.contains("exists") && ran.stderr.is_empty();
        assert!(ran.code == Some(0) || is_absent, "{example}: {}", ran.stderr);
    }
    let inner = section(&help, "Commands:").into_iter().filter_map(|line| line.split_once("  ")).map(|(name, _)| name);
    let inner =
        inner.filter(|name| *name != "help").map(|name| run_examples(format!("{command} {name}").trim(), site, redis));
    examples.len() + inner.sum::<usize>()
}

#[test]
#[ignore = "needs redis-server"]
fn every_example_in_the_help_runs() {
    let site = Site::new(|request| if request.path == "/" { page("") } else { status(404) });
    assert!(run_examples("", &site, &Redis::new("")) > 40);
}
