//! The progress line of a run: live on a terminal, and a plain line every few seconds elsewhere.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use humantime::format_duration;
use indicatif::{HumanCount, ProgressBar, ProgressFinish, ProgressStyle};

use super::terminal::{BARS, inform};
use crate::Settings;
use crate::crawl::Progress;
use crate::frontier::schedule::Bottleneck;
use crate::inspect::figures::{counted, percent};
use crate::inspect::server::Reporter;

const PLAIN_EVERY: Duration = Duration::from_secs(5);
/// The rate is taken over this long.
const WINDOW: Duration = Duration::from_secs(10);

pub(super) struct ProgressLine {
    bar: ProgressBar,
    live_report: Option<Reporter>,
    last_plain: Instant,
    last_plain_line: String,
    samples: VecDeque<(Instant, u64)>,
    delay: Duration,
    per_host: u32,
    concurrency: u32,
}

impl ProgressLine {
    pub fn new(settings: &Settings, live_report: Option<Reporter>) -> Self {
        let style = ProgressStyle::with_template("{wide_msg}").expect("the template is valid");
        let bar = BARS.add(ProgressBar::no_length().with_style(style).with_finish(ProgressFinish::AndClear));
        let &Settings { delay, per_host, concurrency, .. } = settings;
        Self {
            bar,
            live_report,
            last_plain: Instant::now(),
            last_plain_line: String::new(),
            samples: VecDeque::new(),
            delay,
            per_host,
            concurrency,
        }
    }

    pub fn show(&mut self, progress: &Progress) {
        let now = Instant::now();
        self.samples.push_back((now, progress.pages_this_run));
        self.samples.pop_front_if(|(then, _)| now - *then > WINDOW);
        if let Some(live_report) = &self.live_report {
            let activity = format!("Now {} pages a second; {}.", self.rate(progress, now), self.bottleneck(progress));
            live_report.report(activity, progress.own_counts.clone());
        }
        if !self.bar.is_hidden() {
            self.bar.set_message(self.line(progress, now));
        } else if now - self.last_plain >= PLAIN_EVERY {
            self.last_plain = now;
            let line = self.line(progress, now);
            // A continuous run may sleep for days.
            if line != self.last_plain_line || progress.bottleneck != Some(Bottleneck::NothingDue) {
                inform(&line);
            }
            self.last_plain_line = line;
        }
    }

    /// The pages a second of late.
    fn rate(&self, progress: &Progress, now: Instant) -> String {
        let (then, pages_then) = self.samples[0];
        let rate = (progress.pages_this_run - pages_then) as f64 / (now - then).as_secs_f64().max(0.001);
        format!("{rate:.*}", usize::from(rate < 10.0))
    }

    fn line(&self, progress: &Progress, now: Instant) -> String {
        format!(
            "{}, {}/s, {} pending, {} hit rate, {}",
            counted(progress.pages, "page"),
            self.rate(progress, now),
            HumanCount(progress.pending),
            percent(progress.hit_rate),
            self.bottleneck(progress)
        )
    }

    fn bottleneck(&self, progress: &Progress) -> String {
        match progress.bottleneck {
            None => format!("finishing {}", counted(progress.in_flight.into(), "request")),
            Some(Bottleneck::Delay) => format!("held by --delay {}", format_duration(self.delay)),
            Some(Bottleneck::HostDelay) => "held by the delay of a [hosts] table".into(),
            Some(Bottleneck::AddressDelay) => "held by --address-delay, since hosts share an address".into(),
            Some(Bottleneck::Seeds) => "waiting for seeds on standard input".into(),
            Some(Bottleneck::NothingDue) => "waiting for a page to come due (--continuous)".into(),
            Some(Bottleneck::PerHost) => format!("held by --per-host {}", self.per_host),
            Some(Bottleneck::Concurrency) => format!("held by --concurrency {}", self.concurrency),
            Some(Bottleneck::CrawlDelay) => "held by Crawl-delay (--ignore-robots)".into(),
            Some(Bottleneck::RateLimit) => "slowed down, since the site has answered 429".into(),
            Some(Bottleneck::Pause) => "waiting to retry, or for a site's Retry-After".into(),
            Some(Bottleneck::Others) => "waiting for a host that other workers leave (--lease)".into(),
            Some(Bottleneck::Outage) => "waiting for hosts that give no pages (--patience)".into(),
            Some(Bottleneck::Browser) => "waiting for the browser (--render)".into(),
            Some(Bottleneck::Answers) => "waiting for answers (--timeout)".into(),
        }
    }
}
