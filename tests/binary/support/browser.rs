//! A real Chromium, driven through its DevTools protocol on a pipe.

use std::io::{BufRead, BufReader, Write};
use std::process::{ChildStdin, ChildStdout, Command};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::{Running, Scratch};

const FLAGS: &str = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
    --disable-component-update --disable-sync --host-resolver-rules='MAP * ~NOTFOUND, EXCLUDE 127.0.0.1' \
    --user-data-dir=profile --remote-debugging-pipe";

/// One tab, as wide as a phone.
pub struct Browser {
    requests: ChildStdin,
    answers: BufReader<ChildStdout>,
    session: Option<Value>,
    _process: Running,
}

impl Browser {
    pub fn new(scratch: &Scratch) -> Self {
        let sandbox = if rustix::process::geteuid().is_root() { "--no-sandbox" } else { "" };
        // Chromium reads from descriptor 3, and writes to 4.
        let line = format!("exec chromium {FLAGS} {sandbox} 3<&0 4>&1 >/dev/null 2>&1");
        let mut process = scratch.spawn(Command::new("sh").args(["-c", &line]));
        let child = process.0.as_mut().unwrap();
        let requests = child.stdin.take().unwrap();
        let answers = BufReader::new(child.stdout.take().unwrap());
        let mut browser = Self { requests, answers, session: None, _process: process };
        let target = browser.call("Target.createTarget", json!({"url": "about:blank"}))["targetId"].take();
        let mut attached = browser.call("Target.attachToTarget", json!({"targetId": target, "flatten": true}));
        browser.session = Some(attached["sessionId"].take());
        let phone = json!({"width": 360, "height": 700, "deviceScaleFactor": 1, "mobile": false});
        browser.call("Emulation.setDeviceMetricsOverride", phone);
        browser
    }

    pub fn call(&mut self, method: &str, parameters: Value) -> Value {
        let mut request = json!({"id": 1, "method": method, "params": parameters});
        if let Some(session) = &self.session {
            request["sessionId"] = session.clone();
        }
        write!(self.requests, "{request}\0").unwrap();
        loop {
            let mut message = Vec::new();
            self.answers.read_until(0, &mut message).unwrap();
            assert_eq!(message.pop(), Some(0), "the browser has ended");
            let mut message: Value = serde_json::from_slice(&message).unwrap();
            if message["id"] == 1 {
                return message["result"].take();
            }
        }
    }

    pub fn open(&mut self, url: &str) {
        self.call("Page.navigate", json!({"url": url}));
        self.wait_for("document.readyState == 'complete' && document.getElementById('status') != null");
    }

    /// The value of a JavaScript `expression`, or null if it throws.
    pub fn value(&mut self, expression: &str) -> Value {
        self.call("Runtime.evaluate", json!({"expression": expression, "returnByValue": true}))["result"]["value"]
            .take()
    }

    /// What the elements that match `selector` show.
    pub fn text(&mut self, selector: &str) -> String {
        let texts = format!("[...document.querySelectorAll({selector:?})].map(it => it.innerText).join('\\n')");
        self.value(&texts).as_str().unwrap_or_default().to_owned()
    }

    #[track_caller]
    pub fn wait_for(&mut self, condition: &str) {
        let started = Instant::now();
        while self.value(condition) != true {
            assert!(started.elapsed() < Duration::from_secs(90), "not `{condition}` in:\n{}", self.text("body"));
            std::thread::sleep(Duration::from_millis(50));
        }
    }

    #[track_caller]
    pub fn wait_for_status(&mut self, words: &str) {
        self.wait_for(&format!("document.getElementById('status').innerText.includes({words:?})"));
    }
}
