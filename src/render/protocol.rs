//! Chromium's DevTools protocol on a pipe: JSON messages, each ended by a zero byte.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::sync::{Arc, Mutex, mpsc};
use std::thread;

use foldhash::HashMap;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::sync::oneshot;

use super::lock;

/// A longer message is passed over. A page can cause one, and then waits in vain for its answer.
const MAX_MESSAGE_BYTES: u64 = 128 << 20;

pub(super) struct Event {
    pub method: String,
    pub params: Value,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Message {
    id: Option<u64>,
    result: Option<Value>,
    session_id: Option<String>,
    method: Option<String>,
    #[serde(default)]
    params: Value,
}

/// Who waits for the browser's messages.
#[derive(Default)]
struct Listeners {
    last_id: u64,
    calls: HashMap<u64, oneshot::Sender<Value>>,
    sessions: HashMap<String, UnboundedSender<Event>>,
    /// `None` once the connection is closed.
    commands: Option<mpsc::Sender<Vec<u8>>>,
}

#[derive(Clone)]
pub(super) struct Connection(Arc<Mutex<Listeners>>);

/// The connection to one tab.
pub(super) struct Session {
    pub connection: Connection,
    id: String,
    /// That of the tab, which its main frame has too.
    pub target: String,
}

impl Connection {
    /// Each of the two ends gets a thread.
    pub fn new(mut commands: impl Write + Send + 'static, answers: impl Read + Send + 'static) -> io::Result<Self> {
        let (sender, queued) = mpsc::channel::<Vec<u8>>();
        let connection = Self(Arc::new(Mutex::new(Listeners { commands: Some(sender), ..Listeners::default() })));
        thread::Builder::new().spawn(move || queued.iter().try_for_each(|command| commands.write_all(&command)))?;
        let reader = connection.clone();
        thread::Builder::new().spawn(move || {
            _ = reader.read_all(BufReader::with_capacity(64 << 10, answers));
            reader.close();
        })?;
        Ok(connection)
    }

    fn read_all(&self, mut answers: impl BufRead) -> io::Result<()> {
        loop {
            let mut bytes = Vec::new();
            if answers.by_ref().take(MAX_MESSAGE_BYTES).read_until(0, &mut bytes)? == 0 {
                return Ok(());
            } else if bytes.pop() != Some(0) {
                answers.skip_until(0)?;
            } else if let Ok(message) = serde_json::from_slice(&bytes) {
                self.deliver(message);
            }
        }
    }

    fn deliver(&self, Message { id, result, session_id, method, params }: Message) {
        let mut listeners = lock(&self.0);
        if let Some(call) = id.and_then(|id| listeners.calls.remove(&id)) {
            if let Some(result) = result {
                _ = call.send(result);
            }
        } else if let (Some(session), Some(method)) = (session_id.and_then(|id| listeners.sessions.get(&id)), method) {
            _ = session.send(Event { method, params });
        }
    }

    /// The browser then ends, and every call fails.
    pub fn close(&self) {
        *lock(&self.0) = Listeners::default();
    }

    pub fn is_closed(&self) -> bool {
        lock(&self.0).commands.is_none()
    }

    fn send(&self, session: Option<&str>, method: &str, params: Value) -> oneshot::Receiver<Value> {
        let (reply, result) = oneshot::channel();
        let mut listeners = lock(&self.0);
        listeners.last_id += 1;
        let id = listeners.last_id;
        let mut command = json!({"id": id, "method": method});
        command["params"] = params;
        if let Some(session) = session {
            command["sessionId"] = session.into();
        }
        let mut bytes = serde_json::to_vec(&command).expect("a command has only strings as keys");
        bytes.push(0);
        if listeners.commands.as_ref().is_some_and(|commands| commands.send(bytes).is_ok()) {
            listeners.calls.insert(id, reply);
        }
        result
    }

    /// Sends a command to the browser itself, at once. The result is `None` if the command fails.
    pub fn call(&self, method: &str, params: Value) -> impl Future<Output = Option<Value>> + use<> {
        let result = self.send(None, method, params);
        async { result.await.ok() }
    }

    /// As [`Self::call`], if the result does not matter.
    pub fn tell(&self, method: &str, params: Value) {
        drop(self.send(None, method, params));
    }

    /// The session with the tab `target`, and its events. Those end with the connection.
    pub async fn attach(&self, target: &str) -> Option<(Session, UnboundedReceiver<Event>)> {
        let attached = self.call("Target.attachToTarget", json!({"targetId": target, "flatten": true})).await?;
        let id = attached["sessionId"].as_str()?.to_owned();
        let (sender, events) = unbounded_channel();
        let mut listeners = lock(&self.0);
        listeners.commands.as_ref()?;
        listeners.sessions.insert(id.clone(), sender);
        Some((Session { connection: self.clone(), id, target: target.to_owned() }, events))
    }
}

impl Session {
    /// As [`Connection::call`], for the tab.
    pub fn call(&self, method: &str, params: Value) -> impl Future<Output = Option<Value>> + use<> {
        let result = self.connection.send(Some(&self.id), method, params);
        async { result.await.ok() }
    }

    pub fn tell(&self, method: &str, params: Value) {
        drop(self.connection.send(Some(&self.id), method, params));
    }

    pub fn has_lost_browser(&self) -> bool {
        self.connection.is_closed()
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        let mut listeners = lock(&self.connection.0);
        listeners.sessions.remove(&self.id);
        // A tab that is closed answers no more.
        listeners.calls.retain(|_, call| !call.is_closed());
    }
}
