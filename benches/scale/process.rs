//! The real binary in a scratch folder, and what Linux says that it costs.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

pub struct Scratch(tempfile::TempDir);

pub struct Crawler(Child);

/// `CRAWLER_BENCH_BINARY` names another build, to compare with.
fn binary() -> String {
    std::env::var("CRAWLER_BENCH_BINARY").unwrap_or(env!("CARGO_BIN_EXE_crawler").into())
}

fn disk_bytes(path: &Path) -> u64 {
    let inside: u64 = fs::read_dir(path).into_iter().flatten().flatten().map(|entry| disk_bytes(&entry.path())).sum();
    inside + fs::metadata(path).map_or(0, |about| about.blocks() * 512)
}

/// The figure `name` in the status of `process`, in bytes.
pub fn memory_of(process: &str, name: &str) -> u64 {
    let status = fs::read_to_string(format!("/proc/{process}/status")).unwrap();
    let kilobytes = status.lines().find_map(|line| line.strip_prefix(name)?.trim().strip_suffix(" kB")?.parse().ok());
    kilobytes.unwrap_or(0) * 1024
}

impl Scratch {
    pub fn state(&self) -> PathBuf {
        self.0.path().join("crawl")
    }

    pub fn new(seeds: &str) -> Self {
        let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        fs::write(folder.path().join("seeds.txt"), seeds).unwrap();
        Self(folder)
    }

    pub fn write(&self, name: &str, text: &str) {
        fs::write(self.0.path().join(name), text).unwrap();
    }

    /// Standard input stays open, so with `--seeds -` the run does not end by itself.
    pub fn start(&self, open_files: u32, flags: &str) -> Crawler {
        let line = format!("ulimit -n {open_files} && exec \"$0\" run --seeds seeds.txt {flags} 2>>log");
        let mut command = Command::new("sh");
        Crawler(
            command.args(["-c", &line, &binary()]).current_dir(self.0.path()).stdin(Stdio::piped()).spawn().unwrap(),
        )
    }

    pub fn time(&self, arguments: &[&str]) -> Duration {
        let (mut command, started) = (Command::new(binary()), Instant::now());
        assert!(command.args(arguments).current_dir(self.0.path()).output().unwrap().status.success());
        started.elapsed()
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.0.path().join("log")).unwrap()
    }

    pub fn show_warnings(&self) {
        let log = self.log();
        log.lines()
            .filter(|line| line.starts_with("warning") || line.starts_with("error"))
            .for_each(|line| println!("  {line}"));
    }

    /// The binary reads them, since it may be a build with another format.
    pub fn stats(&self) -> crawler::Stats {
        let output = Command::new(binary()).args(["stats", "--json"]).current_dir(self.0.path()).output().unwrap();
        serde_json::from_slice(&output.stdout).unwrap()
    }

    /// The bytes of each part of the state folder, for each of `urls`.
    pub fn disk_shares(&self, urls: u64) -> String {
        let share = |part: &str| format!("{part} {}", disk_bytes(&self.state().join(part)) / urls);
        ["journal", "queue", "snapshots", "pages.jsonl"].map(share).join(", ")
    }

    pub fn disk_bytes(&self) -> u64 {
        disk_bytes(&self.state())
    }
}

impl Crawler {
    pub fn is_running(&mut self) -> bool {
        self.0.try_wait().unwrap().is_none()
    }

    pub fn terminate(&self) {
        rustix::process::kill_process(rustix::process::Pid::from_child(&self.0), rustix::process::Signal::TERM)
            .unwrap();
    }

    fn status(&self, name: &str) -> u64 {
        memory_of(&self.0.id().to_string(), name)
    }

    pub fn resident(&self) -> u64 {
        self.status("VmRSS:")
    }

    pub fn peak(&self) -> u64 {
        self.status("VmHWM:")
    }

    /// Starts the peak again from what is resident now.
    pub fn reset_peak(&self) {
        fs::write(format!("/proc/{}/clear_refs", self.0.id()), "5").unwrap();
    }

    pub fn cpu(&self) -> Duration {
        let stat = fs::read_to_string(format!("/proc/{}/stat", self.0.id())).unwrap();
        let ticks =
            stat.rsplit_once(") ").unwrap().1.split(' ').skip(11).take(2).map(|ticks| ticks.parse::<u64>().unwrap());
        Duration::from_millis(ticks.sum::<u64>() * 10)
    }
}

impl Drop for Crawler {
    /// `kill -9`.
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}
