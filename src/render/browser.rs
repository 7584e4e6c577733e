//! The browser of a run, which starts when it is first needed, and again whenever it has ended.

use std::sync::Mutex;
use std::time::Duration;

use serde_json::json;
use tokio::time::timeout;

use super::lock;
use super::process::{Process, Program};
use super::protocol::Connection;
use crate::error::Result;

const TIME_TO_START: Duration = Duration::from_secs(60);

enum State {
    NotStarted,
    Started(Process, Connection),
    Closed,
}

pub(super) struct Browsers {
    program: Program,
    state: Mutex<State>,
    /// It is held while a browser starts.
    starting: tokio::sync::Mutex<()>,
}

impl Browsers {
    pub fn new(program: Program) -> Self {
        Self { program, state: Mutex::new(State::NotStarted), starting: Default::default() }
    }

    pub async fn running(&self) -> Result<Connection> {
        let _starting = self.starting.lock().await;
        let connection = {
            let mut state = lock(&self.state);
            match &*state {
                State::Started(_, connection) if !connection.is_closed() => return Ok(connection.clone()),
                State::Started(..) => tracing::warn!("the browser has ended, and is started again"),
                State::NotStarted => {}
                State::Closed => return Err(self.program.failure_to_start("the run has ended")),
            }
            let (process, connection) =
                self.start().map_err(|error| self.program.failure_to_start(&error.to_string()))?;
            *state = State::Started(process, connection.clone());
            connection
        };
        if let Ok(Some(_)) = timeout(TIME_TO_START, connection.call("Browser.getVersion", json!({}))).await {
            return Ok(connection);
        }
        connection.close();
        let State::Started(process, _) = std::mem::replace(&mut *lock(&self.state), State::NotStarted) else {
            return Err(self.program.failure_to_start("the run has ended"));
        };
        let complaint = tokio::task::spawn_blocking(|| process.into_complaint()).await;
        Err(self.program.failure_to_start(&complaint.unwrap_or_default()))
    }

    fn start(&self) -> std::io::Result<(Process, Connection)> {
        let (process, commands, answers) = self.program.start()?;
        Ok((process, Connection::new(commands, answers)?))
    }

    /// Blocks until the browser is gone. None starts afterwards.
    pub fn close(&self) {
        let last = std::mem::replace(&mut *lock(&self.state), State::Closed);
        if let State::Started(process, connection) = last {
            connection.close();
            process.wait_briefly();
        }
    }
}
