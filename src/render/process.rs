//! Finding the browser's program, and running it so that it leaves nothing behind.

use std::ffi::OsStr;
use std::fs;
use std::io::{self, BufRead, BufReader};
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStderr, ChildStdin, ChildStdout, Command, Stdio};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, geteuid, kill_process_group, waitid};
use tempfile::TempDir;

use crate::error::Result;
use crate::normalize::Fingerprint;
use crate::{Error, Settings};

/// The cheapest first.
const NAMES: [&str; 7] = [
    "chromium-headless-shell",
    "chrome-headless-shell",
    "chromium",
    "chromium-browser",
    "google-chrome",
    "google-chrome-stable",
    "chrome",
];
const HOW_TO_INSTALL: &str = "install Chromium or Chrome, for example with `apt install chromium-headless-shell`, or \
     give the path of one with --browser";

/// These leave the browser no way out: it resolves nothing, not even an address, and WebRTC sends nothing by itself.
const FENCE: [&str; 6] = [
    "--host-resolver-rules=MAP * ~NOTFOUND",
    "--no-proxy-server",
    "--webrtc-ip-handling-policy=disable_non_proxied_udp",
    "--force-webrtc-ip-handling-policy=disable_non_proxied_udp",
    "--block-new-web-contents",
    "--disable-quic",
];
/// These spare work that no page's text needs.
const SAVINGS: &str = "--headless --no-first-run --no-startup-window --disable-gpu --mute-audio --disable-extensions \
    --disable-background-networking --disable-component-update --disable-sync --disable-default-apps --disable-breakpad \
    --password-store=basic --disable-dev-shm-usage --disable-background-timer-throttling --disable-renderer-backgrounding \
    --disable-back-forward-cache --blink-settings=imagesEnabled=false --js-flags=--max-old-space-size=1024 \
    --enable-features=NetworkServiceInProcess2 \
    --disable-features=RenderDocument,BackForwardCache,PaintHolding,SpareRendererForSitePerProcess,MediaRouter,Translate";

/// `$0` is the profile. Chromium reads its commands from descriptor 3, answers on 4, and ends when 3 is closed. So the
/// shell removes the profile even after the crawler was killed. No process of the browser gets over 2 GiB.
const SCRIPT: &str = r#"ulimit -d 2097152; "$@" 3<&0 4>&1 </dev/null >/dev/null; rm -rf "$0""#;
/// The browser gets no other variable, since one may hold a password.
const VARIABLES: [&str; 6] = ["PATH", "LANG", "TZ", "LD_LIBRARY_PATH", "FONTCONFIG_PATH", "FONTCONFIG_FILE"];
/// The user and the group `nobody`.
const NOBODY: u32 = 65_534;
const TIME_TO_END: Duration = Duration::from_secs(3);
const MAX_COMPLAINT_BYTES: usize = 300;

pub(super) struct Program {
    path: PathBuf,
    has_sandbox: bool,
    profile_prefix: String,
}

/// A running browser. Dropping it ends all of its processes.
pub(super) struct Process {
    shell: Child,
    complaint: Option<JoinHandle<String>>,
    _profile: TempDir,
}

fn is_executable(path: &Path) -> bool {
    fs::metadata(path).is_ok_and(|about| about.is_file() && about.permissions().mode() & 0o111 != 0)
}

/// As a shell finds a command.
fn locate(name: &OsStr) -> Option<PathBuf> {
    let folders = if name.as_encoded_bytes().contains(&b'/') { ".".into() } else { std::env::var_os("PATH")? };
    let path = std::env::split_paths(&folders).map(|folder| folder.join(name)).find(|path| is_executable(path))?;
    std::path::absolute(path).ok()
}

/// A profile cannot lie in the state folder, which the browser's user may be unable to enter.
fn profile_prefix(state: &Path) -> String {
    let state = std::path::absolute(state).unwrap_or_default();
    format!("crawler-browser-{:016x}-", Fingerprint::of(state.as_os_str().as_encoded_bytes()).short())
}

/// Removes the profiles that earlier runs in `state` have left. The caller holds that folder's lock.
pub(crate) fn remove_profiles(state: &Path) {
    let prefix = profile_prefix(state);
    for entry in fs::read_dir(std::env::temp_dir()).into_iter().flatten().flatten() {
        if entry.file_name().as_encoded_bytes().starts_with(prefix.as_bytes()) {
            _ = fs::remove_dir_all(entry.path());
        }
    }
}

/// Reads all that the browser prints. Gives the first line about its sandbox, or else the last.
fn complaint_in(errors: ChildStderr) -> String {
    let mut complaint = String::new();
    for line in BufReader::new(errors).split(b'\n').map_while(io::Result::ok) {
        if !line.trim_ascii().is_empty() && !is_about_sandbox(&complaint) {
            complaint = String::from_utf8_lossy(&line).into_owned();
        }
    }
    // A line of its log starts with the process, the time and the place in its code.
    let words = complaint.split_once("] ").map_or(complaint.as_str(), |(_, words)| words);
    words[..words.floor_char_boundary(MAX_COMPLAINT_BYTES)].to_owned()
}

fn is_about_sandbox(complaint: &str) -> bool {
    ["sandbox", "namespace"].iter().any(|word| complaint.to_lowercase().contains(word))
}

impl Program {
    pub fn find(settings: &Settings) -> Result<Self> {
        let path = match &settings.browser {
            Some(name) => locate(name.as_ref()).ok_or_else(|| format!("there is no program `{name}`")),
            None => NAMES.iter().find_map(|name| locate(name.as_ref())).ok_or("there is none on PATH".into()),
        };
        Ok(Self {
            path: path.map_err(|problem| Error::Browser(format!("{problem}; {HOW_TO_INSTALL}")))?,
            has_sandbox: !settings.no_browser_sandbox,
            profile_prefix: profile_prefix(&settings.state),
        })
    }

    /// The sandbox does not start for root.
    fn runs_as_nobody(&self) -> bool {
        self.has_sandbox && geteuid().is_root()
    }

    /// Also gives the two ends of its protocol.
    pub fn start(&self) -> io::Result<(Process, ChildStdin, ChildStdout)> {
        let profile = tempfile::Builder::new().prefix(&self.profile_prefix).rand_bytes(4).tempdir()?;
        fs::set_permissions(profile.path(), fs::Permissions::from_mode(0o700))?;
        let mut command = Command::new("/bin/sh");
        command.args(["-c", SCRIPT]).arg(profile.path()).arg(&self.path);
        command.arg("--remote-debugging-pipe").arg(format!("--user-data-dir={}", profile.path().display()));
        command.args(FENCE).args(SAVINGS.split_whitespace()).args((!self.has_sandbox).then_some("--no-sandbox"));
        command.env_clear().envs(VARIABLES.iter().filter_map(|name| Some((name, std::env::var_os(name)?))));
        command.env("HOME", profile.path()).env("TMPDIR", profile.path()).current_dir("/");
        if self.runs_as_nobody() {
            chown(profile.path(), Some(NOBODY), Some(NOBODY))?;
            command.uid(NOBODY).gid(NOBODY);
        }
        // In a group of its own, Ctrl-C does not end it before the crawl has saved its pages.
        command.process_group(0).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut shell = command.spawn()?;
        let (Some(commands), Some(answers), Some(errors)) =
            (shell.stdin.take(), shell.stdout.take(), shell.stderr.take())
        else {
            unreachable!("all three are piped")
        };
        let mut process = Process { shell, complaint: None, _profile: profile };
        process.complaint = Some(std::thread::Builder::new().spawn(move || complaint_in(errors))?);
        Ok((process, commands, answers))
    }

    /// The error for a start that has failed with this `complaint`.
    pub fn failure_to_start(&self, complaint: &str) -> Error {
        let path = self.path.display();
        let without_sandbox = "for sites that you trust, go without it by --no-browser-sandbox";
        Error::Browser(if self.has_sandbox && is_about_sandbox(complaint) {
            format!("the sandbox of {path} cannot start ({complaint}); allow user namespaces or, {without_sandbox}")
        } else if self.runs_as_nobody() {
            format!(
                "{path} did not start ({complaint}); for its sandbox it runs as the user nobody, who must be able to \
                 read it and to write in {}; name another with --browser or, {without_sandbox}",
                std::env::temp_dir().display()
            )
        } else {
            format!("{path} did not start ({complaint}); {HOW_TO_INSTALL}")
        })
    }
}

impl Process {
    /// It does not reap the shell, so the group's number is not given to another meanwhile.
    fn has_ended(&self) -> bool {
        let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        !matches!(waitid(WaitId::Pid(Pid::from_child(&self.shell)), options), Ok(None))
    }

    /// Gives it time to end by itself, once its commands have ended.
    pub fn wait_briefly(&self) {
        let deadline = Instant::now() + TIME_TO_END;
        while !self.has_ended() && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(5));
        }
    }

    /// Ends it, and tells what it has complained of.
    pub fn into_complaint(mut self) -> String {
        self.wait_briefly();
        let reader = self.complaint.take();
        drop(self);
        let complaint = reader.and_then(|reader| reader.join().ok()).filter(|complaint| !complaint.is_empty());
        complaint.unwrap_or_else(|| "it gave no answer and no reason".into())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        _ = kill_process_group(Pid::from_child(&self.shell), Signal::KILL);
        _ = self.shell.wait();
    }
}
