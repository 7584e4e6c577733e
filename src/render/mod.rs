//! Running a page's scripts in the user's Chromium.
//!
//! The browser has no network of its own: it can resolve no name and no address. Each request of a page is stopped
//! on its way, and answered by the caller's [`Network`]. So every rule of the crawl holds without a copy here.

mod browser;
mod playing;
mod process;
mod protocol;
mod requests;
mod tab;

use std::num::NonZero;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use foldhash::HashMap;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use self::browser::Browsers;
use self::playing::{Halt, Limits, Player};
pub(crate) use self::playing::{Look, Played};
use self::process::Program;
pub(crate) use self::process::remove_profiles;
pub(crate) use self::requests::Network;
use self::tab::Tab;
use crate::Settings;
use crate::error::Result;
use crate::fetch::{Resource, lock};
use crate::normalize::Parts;

/// A page that has been in this many tabs when they crashed is taken for the cause.
const MAX_TRIES: usize = 3;

/// The browser of one run, and its tabs.
pub(crate) struct Renderer {
    browsers: Browsers,
    limits: Limits,
    /// The right to use a tab. One host gets half of them at most, so that it holds up no other.
    tabs: Arc<Semaphore>,
    tabs_per_host: usize,
    tabs_of_hosts: Mutex<HashMap<String, Weak<Semaphore>>>,
    /// The oldest first.
    idle_tabs: Mutex<Vec<Tab>>,
}

/// The right to render one page now.
pub(crate) struct Turn {
    _permits: [OwnedSemaphorePermit; 2],
}

impl Renderer {
    /// Finds the browser, and does not start it.
    pub fn new(settings: &Settings) -> Result<Self> {
        let tabs = std::thread::available_parallelism().map_or(1, NonZero::get).clamp(4, 16);
        Ok(Self {
            browsers: Browsers::new(Program::find(settings)?),
            limits: Limits { time: settings.timeout.max(Duration::from_secs(1)), letters: settings.max_body },
            tabs: Arc::new(Semaphore::new(tabs)),
            tabs_per_host: tabs / 2,
            tabs_of_hosts: Mutex::default(),
            idle_tabs: Mutex::default(),
        })
    }

    fn tabs_of_host(&self, host: &str) -> Arc<Semaphore> {
        let mut hosts = lock(&self.tabs_of_hosts);
        if let Some(tabs) = hosts.get(host).and_then(Weak::upgrade) {
            return tabs;
        }
        hosts.retain(|_, tabs| tabs.strong_count() > 0);
        let tabs = Arc::new(Semaphore::new(self.tabs_per_host));
        hosts.insert(host.to_owned(), Arc::downgrade(&tabs));
        tabs
    }

    pub async fn turn(&self, host: &str) -> Turn {
        let acquire = async |tabs: Arc<Semaphore>| tabs.acquire_owned().await.expect("no semaphore is ever closed");
        Turn { _permits: [acquire(self.tabs_of_host(host)).await, acquire(self.tabs.clone()).await] }
    }

    /// Plays the page at `url`, whose response was `document`. The error is the browser's, and stops the crawl.
    pub async fn render(&self, _: &Turn, url: &str, document: &Resource, network: &impl Network) -> Result<Played> {
        let origin = Parts::of(url).sibling("");
        let mut last_look = None;
        for _ in 0..MAX_TRIES {
            let Some(mut tab) = self.tab_for(&origin).await? else { continue };
            let played = Player::new(&tab.session, url, document, network, self.limits).play(&mut tab.events).await;
            if played.halt == Some(Halt::Crashed) || tab.session.has_lost_browser() {
                last_look = played.look.or(last_look);
                continue;
            }
            if played.halt.is_none() && tab.clear().await {
                lock(&self.idle_tabs).push(tab);
            }
            return Ok(played);
        }
        Ok(Played { look: last_look, halt: Some(Halt::Crashed), ..Played::default() })
    }

    /// `None` if the browser has ended meanwhile.
    async fn tab_for(&self, origin: &str) -> Result<Option<Tab>> {
        {
            let mut idle = lock(&self.idle_tabs);
            idle.retain(|tab| !tab.session.has_lost_browser());
            if let Some(place) = idle.iter().position(|tab| tab.origin == origin) {
                return Ok(Some(idle.remove(place)));
            } else if idle.len() > self.tabs.available_permits() {
                idle.remove(0);
            }
        }
        Ok(Tab::open(self.browsers.running().await?, origin).await)
    }

    /// Ends the browser, and waits until it is gone.
    pub fn close(&self) {
        lock(&self.idle_tabs).clear();
        self.browsers.close();
    }
}
