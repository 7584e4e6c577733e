//! A tab, which shows the pages of one origin in turn. Nothing that one page stores reaches another.

use std::time::Duration;

use serde_json::json;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::timeout;

use super::protocol::{Connection, Event, Session};

/// A tab is closed after so many pages, since its memory grows and its clock runs ahead.
const MAX_PAGES: u32 = 100;
/// A browser that takes longer is taken to hang.
const TIME_TO_OPEN: Duration = Duration::from_secs(60);
const TIME_TO_CLEAR: Duration = Duration::from_secs(2);

pub(super) struct Tab {
    pub origin: String,
    pub session: Session,
    pub events: UnboundedReceiver<Event>,
    pages: u32,
    _context: Context,
}

/// What Chromium calls a browser context: storage in memory, and processes, that no other tab shares.
struct Context {
    connection: Connection,
    id: String,
}

impl Drop for Context {
    fn drop(&mut self) {
        self.connection.tell("Target.disposeBrowserContext", json!({"browserContextId": self.id}));
    }
}

impl Tab {
    /// If that fails, the browser is ended.
    pub async fn open(connection: Connection, origin: &str) -> Option<Self> {
        let tab = timeout(TIME_TO_OPEN, Self::set_up(&connection, origin)).await.ok().flatten();
        if tab.is_none() {
            connection.close();
        }
        tab
    }

    async fn set_up(connection: &Connection, origin: &str) -> Option<Self> {
        let created = connection.call("Target.createBrowserContext", json!({})).await?;
        let context = Context { connection: connection.clone(), id: created["browserContextId"].as_str()?.to_owned() };
        connection
            .call("Browser.setDownloadBehavior", json!({"behavior": "deny", "browserContextId": context.id}))
            .await?;
        let window = json!({"url": "about:blank", "browserContextId": context.id, "width": 1280, "height": 900});
        let created = connection.call("Target.createTarget", window).await?;
        let (session, events) = connection.attach(created["targetId"].as_str()?).await?;
        session.tell("Inspector.enable", json!({}));
        session.tell("Performance.enable", json!({}));
        session.tell("Page.enable", json!({}));
        session.tell("Page.addScriptToEvaluateOnNewDocument", json!({"source": include_str!("page.js")}));
        session.call("Fetch.enable", json!({"patterns": [{"urlPattern": "*"}]})).await?;
        Some(Self { origin: origin.to_owned(), session, events, pages: 0, _context: context })
    }

    /// Leaves the page. True if the tab can take another.
    pub async fn clear(&mut self) -> bool {
        self.pages += 1;
        self.pages < MAX_PAGES && matches!(timeout(TIME_TO_CLEAR, self.leave_page()).await, Ok(Some(())))
    }

    async fn leave_page(&mut self) -> Option<()> {
        self.session.call("Page.navigate", json!({"url": "about:blank"})).await?;
        // What the page asks for as it goes is never answered.
        while self.events.recv().await?.method != "Page.frameNavigated" {}
        let storage = json!({"origin": self.origin, "storageTypes": "cookies,local_storage,indexeddb"});
        self.session.call("Storage.clearDataForOrigin", storage).await?;
        while self.events.try_recv().is_ok() {}
        Some(())
    }
}
