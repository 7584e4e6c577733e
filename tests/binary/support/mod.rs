//! A scratch folder to run the binary in, and sites for it to crawl.

mod browser;
mod redis;
mod site;
mod web;

use std::collections::BTreeMap;
use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

pub use self::browser::Browser;
pub use self::redis::{Redis, free_port};
use serde_json::Value;
pub use site::{Mesh, Reply, Request, Site, page, redirect, status, text};
pub use web::Web;

pub const BINARY: &str = env!("CARGO_BIN_EXE_crawler");

pub struct Scratch(tempfile::TempDir);

#[derive(Debug)]
pub struct Ran {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Ran {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert!(self.code == Some(code) && !self.stderr.contains("panicked"), "{self:#?}");
        self
    }

    #[track_caller]
    pub fn says(self, words: &str) -> Self {
        assert!(self.stderr.contains(words), "no `{words}` in:\n{}", self.stderr);
        self
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap()
    }
}

/// A process that is killed when its test ends.
pub struct Running(pub Option<Child>);

impl Running {
    pub fn signal(&self, signal: rustix::process::Signal) {
        rustix::process::kill_process(rustix::process::Pid::from_child(self.0.as_ref().unwrap()), signal).unwrap();
    }

    pub fn has_ended(&mut self) -> bool {
        self.0.as_mut().unwrap().try_wait().unwrap().is_some()
    }

    pub fn wait(mut self) -> Ran {
        let output = self.0.take().unwrap().wait_with_output().unwrap();
        let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        Ran { code: output.status.code(), stdout, stderr }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if let Some(child) = &mut self.0 {
            _ = child.kill();
            _ = child.wait();
        }
    }
}

#[track_caller]
pub fn wait_until(mut holds: impl FnMut() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(started.elapsed() < Duration::from_secs(120), "waited in vain");
        std::thread::sleep(Duration::from_millis(1));
    }
}

/// Words as a shell would split them, with single quotes only.
fn words(line: &str) -> impl Iterator<Item = &str> {
    line.split('\'')
        .enumerate()
        .flat_map(|(at, part)| if at % 2 == 1 { vec![part] } else { part.split_whitespace().collect() })
}

impl Scratch {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::write(self.path(name), content).unwrap();
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    pub fn spawn(&self, command: &mut Command) -> Running {
        let command =
            command.current_dir(self.0.path()).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        Running(Some(command.spawn().unwrap()))
    }

    pub fn start(&self, line: &str) -> Running {
        self.spawn(Command::new(BINARY).args(words(line)))
    }

    pub fn run(&self, line: &str) -> Ran {
        self.start(line).wait()
    }

    /// Runs `line` in `sh`, with the binary as `$CRAWLER`.
    pub fn shell(&self, line: &str) -> Ran {
        self.spawn(Command::new("sh").args(["-c", line]).env("CRAWLER", BINARY)).wait()
    }

    pub fn pipe(&self, line: &str, input: impl Into<Vec<u8>>) -> Ran {
        let (mut running, input) = (self.start(line), input.into());
        let mut stdin = running.0.as_mut().unwrap().stdin.take().unwrap();
        std::thread::spawn(move || stdin.write_all(&input));
        running.wait()
    }

    /// Crawls `site` from its root, without a delay.
    pub fn start_crawl(&self, site: &Site, flags: &str) -> Running {
        self.start(&format!("run {} --delay 0s {flags}", site.url("/")))
    }

    #[track_caller]
    pub fn crawl(&self, site: &Site, flags: &str) -> Ran {
        self.start_crawl(site, flags).wait().exits(0)
    }

    pub fn records(&self) -> Vec<Value> {
        self.records_in("crawl")
    }

    pub fn records_in(&self, state: &str) -> Vec<Value> {
        String::from_utf8(self.read(&format!("{state}/pages.jsonl")))
            .unwrap()
            .lines()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect()
    }

    /// The one record of `url`.
    #[track_caller]
    pub fn record(&self, url: &str) -> Value {
        let mut found: Vec<_> = self.records().into_iter().filter(|record| record["url"] == url).collect();
        assert_eq!(found.len(), 1, "records of {url}");
        found.remove(0)
    }

    pub fn stats(&self) -> Value {
        self.run("stats --json").exits(0).json()
    }

    /// Every file below `folder`, with its content.
    pub fn files(&self, folder: impl AsRef<Path>) -> BTreeMap<PathBuf, Vec<u8>> {
        let paths = fs::read_dir(self.0.path().join(folder)).unwrap().map(|entry| entry.unwrap().path());
        paths
            .flat_map(
                |path| if path.is_dir() { self.files(path) } else { [(path.clone(), fs::read(path).unwrap())].into() },
            )
            .collect()
    }

    /// Every page of `mesh` was fetched and has one record, and the counters are an unbroken crawl's.
    #[track_caller]
    pub fn expect_whole(&self, mesh: &Mesh, repeats: usize) {
        let (hits, mut urls) = (
            mesh.site.hits(),
            self.records().iter().map(|record| record["url"].as_str().unwrap().to_owned()).collect::<Vec<_>>(),
        );
        let mut expected: Vec<_> = (0..mesh.pages).map(|number| mesh.site.url(&Mesh::path(number))).collect();
        urls.sort();
        expected.sort();
        assert!(urls == expected, "{} records of {} pages", urls.len(), mesh.pages);
        assert!(
            (mesh.pages..=mesh.pages + repeats).contains(&hits.len()),
            "{} requests for {} pages",
            hits.len(),
            mesh.pages
        );
        let stats = self.stats();
        let counted = ["/links/checked", "/links/new", "/pages/fetched", "/pages/pending", "/filter/urls"]
            .map(|name| stats.pointer(name).unwrap().as_u64().unwrap() as usize);
        assert_eq!(counted, [mesh.links(), mesh.pages - 1, mesh.pages, 0, mesh.pages]);
    }
}

/// The length of each file below `folder`, in which a run may be making and removing files.
pub fn file_lengths(folder: &Path) -> BTreeMap<PathBuf, u64> {
    let mut lengths = BTreeMap::new();
    for entry in std::fs::read_dir(folder).into_iter().flatten().flatten() {
        match entry.metadata() {
            Ok(about) if about.is_dir() => lengths.extend(file_lengths(&entry.path())),
            Ok(about) => _ = lengths.insert(entry.path(), about.len()),
            Err(_) => {}
        }
    }
    lengths
}

/// A kill repeats the requests in flight to a host, and as many whose answers were held.
pub fn repeats_per_kill(per_host: usize) -> usize {
    2 * per_host
}

pub fn explain(scratch: &Scratch, url: &str) -> Value {
    scratch.run(&format!("explain '{url}' --json")).exits(0).json()
}

/// Makes a test for a folder and one for a job of each function, which gets a scratch folder set up for either.
macro_rules! on_both_stores {
    ($($(#[$attribute:meta])? $case:ident)*) => {
        $(mod $case {
            use super::*;

            #[test]
            $(#[$attribute])?
            fn in_a_folder() {
                $case(&Scratch::new());
            }

            #[test]
            #[ignore = "needs redis-server"]
            fn in_a_job() {
                let (redis, scratch) = (Redis::new(""), Scratch::new());
                scratch.write("config.toml", format!("redis = '{}'\njob = 'j'", redis.url()));
                $case(&scratch);
            }
        })*
    };
}

macro_rules! on_both_stores_with_browser {
    ($($case:ident)*) => {
        on_both_stores! { $(#[ignore = "needs chromium"] $case)* }
    };
}

pub(crate) use {on_both_stores, on_both_stores_with_browser};
