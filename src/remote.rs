//! A connection to Redis or Valkey, single or Cluster, that sends calls in batches and outlasts an outage.
//!
//! A call may be carried out twice, since its answer can be lost. Every script is written for that.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Once;
use std::time::{Duration, Instant};

use futures_util::future::try_join_all;
use redis::aio::{ConnectionLike, MultiplexedConnection};
use redis::cluster::ClusterClient;
use redis::cluster_async::ClusterConnection;
use redis::{
    AsyncConnectionConfig, Client, Cmd, ConnectionAddr, ConnectionInfo, ErrorKind, FromRedisValue, IntoConnectionInfo,
    RedisError, RedisResult, ScriptInvocation, ServerErrorKind, TlsCertificates, Value,
};
use tokio::runtime::{self, Runtime};

use crate::Error;
use crate::error::{IoContext, Result};

const PASSWORD_VARIABLE: &str = "CRAWLER_REDIS_PASSWORD";
const NEEDS_CLIENT_CERTIFICATE: &str = "it wants a client certificate, which crawler cannot give; set tls-auth-clients to no, or connect through a TLS proxy";
const IS_SENTINEL: &str = "it is a Sentinel, which holds no data and which crawler cannot follow; give the address of \
    the primary, as `SENTINEL get-master-addr-by-name NAME` prints it, or of a proxy that follows it";
const IS_FULL: &str = "it is full; nothing is lost: raise its maxmemory, then run the same command again";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(15);
const RETRY_EVERY: Duration = Duration::from_millis(200);
const CHECK_POLICY_EVERY: Duration = Duration::from_secs(2);

/// A server's address and credentials. `Display` shows only the address.
#[derive(Clone)]
pub(crate) struct Server {
    info: ConnectionInfo,
    ca_certs: Option<TlsCertificates>,
}

impl std::fmt::Display for Server {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.info.addr().fmt(f)
    }
}

/// Parses a server's URL, in which the scheme is optional.
fn parse_url(text: &str) -> Option<ConnectionInfo> {
    let text = if text.contains("://") { text.trim().to_owned() } else { format!("redis://{}", text.trim()) };
    let url = url::Url::parse(&text).ok()?;
    // A password with a raw `#` would be cut there, and its start taken for a port and shown.
    if url[url::Position::BeforePath..].contains('@') {
        return None;
    }
    text.into_connection_info().ok()
}

/// A new connection, and what the server said of itself.
struct Connected {
    transport: Transport,
    role: ServerRole,
}

#[derive(PartialEq)]
enum ServerRole {
    /// A single primary, or any node of a cluster.
    Primary,
    Replica,
    Sentinel,
}

impl Server {
    pub fn new(url: &str, ca_cert: Option<&Path>) -> Result<Self> {
        if url.split_once("://").is_some_and(|(scheme, _)| scheme.contains("sentinel")) {
            return Err(Error::setting("redis", IS_SENTINEL));
        }
        let Some(mut info) = parse_url(url) else {
            let form = "write redis://[USER:PASSWORD@]HOST[:PORT][/DB], or rediss:// for TLS; percent-encode a \
                password's / ? and #, or put it in";
            return Err(Error::setting("redis", format!("{form} {PASSWORD_VARIABLE}")));
        };
        if info.redis_settings().password().is_none()
            && let Ok(password) = std::env::var(PASSWORD_VARIABLE)
        {
            let settings = info.redis_settings().clone().set_password(password);
            info = info.set_redis_settings(settings);
        }
        let mut server = Self { info, ca_certs: None };
        if let Some(path) = ca_cert {
            if !server.uses_tls() {
                return Err(Error::setting(
                    "redis-ca-cert",
                    "it is for TLS, so the server's URL must start with rediss://",
                ));
            }
            let pem = std::fs::read(path).or_cannot("read", path)?;
            server.ca_certs = Some(TlsCertificates { client_tls: None, root_cert: Some(pem) });
        }
        Ok(server)
    }

    async fn connect(&self) -> RedisResult<Connected> {
        let client = match self.ca_certs.clone() {
            Some(ca_certs) => Client::build_with_tls(self.info.clone(), ca_certs)?,
            None => Client::open(self.info.clone())?,
        };
        let config = AsyncConnectionConfig::new()
            .set_connection_timeout(Some(CONNECT_TIMEOUT))
            .set_response_timeout(Some(ANSWER_TIMEOUT));
        let mut single = client.get_multiplexed_async_connection_with_config(&config).await?;
        // No ACL can refuse this command, as many do `INFO`.
        let hello: HashMap<String, Value> = redis::cmd("HELLO").query_async(&mut single).await?;
        let says = |name, word: &str| hello.get(name) == Some(&Value::BulkString(word.into()));
        if !says("mode", "cluster") {
            let role = if says("mode", "sentinel") {
                ServerRole::Sentinel
            } else if says("role", "replica") {
                ServerRole::Replica
            } else {
                ServerRole::Primary
            };
            return Ok(Connected { transport: Transport::Single(single), role });
        }
        let mut cluster = ClusterClient::builder([self.info.clone()])
            .connection_timeout(CONNECT_TIMEOUT)
            .response_timeout(ANSWER_TIMEOUT)
            .retries(2)
            .min_retry_wait(20)
            .max_retry_wait(200);
        if let Some(ca_certs) = self.ca_certs.clone() {
            cluster = cluster.certs(ca_certs);
        }
        let connection = cluster.build()?.get_async_connection().await?;
        Ok(Connected { transport: Transport::Cluster(connection), role: ServerRole::Primary })
    }

    fn uses_tls(&self) -> bool {
        matches!(self.info.addr(), ConnectionAddr::TcpTls { .. })
    }

    fn error(&self, error: &RedisError) -> Error {
        // `need` in bloom.lua raises "MISSING <key> ".
        if let Some((_, rest)) = error.detail().and_then(|detail| detail.split_once("MISSING ")) {
            let key = rest.split(' ').next().unwrap_or_default();
            return Error::RedisKeyMissing(key.to_owned());
        }
        Error::Redis { server: self.to_string(), problem: self.describe(error) }
    }

    /// What went wrong and what the user can do about it, without the password.
    fn describe(&self, error: &RedisError) -> String {
        let mut said = error.to_string();
        if let Some(password) = self.info.redis_settings().password()
            && !password.is_empty()
        {
            said = said.replace(password, "…");
        }
        if error.kind() == ErrorKind::AuthenticationFailed || matches!(error.code(), Some("NOAUTH" | "WRONGPASS")) {
            format!("it did not let us in; give its password in the URL, or in {PASSWORD_VARIABLE}")
        } else if said.contains("unknown command") && said.contains("BF.") {
            "it does not have the RedisBloom module; load that, or leave out --redisbloom, since crawler's own \
                filters need no module"
                .into()
        } else if said.contains("OOM command not allowed") || error.code() == Some("OOM") {
            IS_FULL.into()
        } else if is_read_only(error) {
            "it is a replica, which takes no writes; give the address of its primary".into()
        } else if is_not_permitted(error) && said.contains("cluster|slots") {
            "it is a cluster, and its ACL does not let this user find the nodes; add `+cluster|slots` on each".into()
        } else if is_not_permitted(error) {
            format!("its ACL refuses a command or a key; allow it for this user: {said}")
        } else if said.contains("CertificateRequired") {
            NEEDS_CLIENT_CERTIFICATE.into()
        } else if said.contains("CaUsedAsEndEntity") {
            "its certificate is marked as an authority's; make it with `-addext basicConstraints=CA:FALSE`".into()
        } else if said.contains("certificate") {
            format!("{said}; name its authority with --redis-ca-cert")
        } else if error.is_connection_dropped() && !error.is_connection_refusal() && self.uses_tls() {
            // With TLS 1.3 a server refuses a client after the handshake, and its reason may be lost with the connection.
            format!("{said}; if it is running, then perhaps {NEEDS_CLIENT_CERTIFICATE}")
        } else if is_outage(error) {
            format!("{said}; check that it is running, and its address and scheme")
        } else {
            said
        }
    }
}

/// Whether Redis has refused a write because it has reached its `maxmemory`.
pub(crate) fn is_full(error: &Error) -> bool {
    matches!(error, Error::Redis { problem, .. } if problem == IS_FULL)
}

fn is_read_only(error: &RedisError) -> bool {
    error.kind() == ErrorKind::Server(ServerErrorKind::ReadOnly)
}

fn is_not_permitted(error: &RedisError) -> bool {
    error.code() == Some("NOPERM")
        || error.detail().is_some_and(|detail| detail.contains("The user executing the script"))
}

/// Whether the server has a command turned off, or denies it to this user.
fn is_unavailable(error: &RedisError) -> bool {
    is_not_permitted(error) || error.detail().is_some_and(|detail| detail.starts_with("unknown command"))
}

fn is_outage(error: &RedisError) -> bool {
    use ServerErrorKind::{BusyLoading, MasterDown, ReadOnly};
    error.is_io_error()
        || error.is_cluster_error()
        || error.code() == Some("BUSY")
        || matches!(
            error.kind(),
            ErrorKind::ClusterConnectionNotFound | ErrorKind::Server(BusyLoading | MasterDown | ReadOnly)
        )
}

/// A value in the answer to `INFO`.
fn info_field<'a>(info: &'a str, name: &str) -> &'a str {
    info.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':')).unwrap_or_default()
}

/// One request to the server.
pub(crate) enum Call {
    Command(Cmd),
    Script(ScriptInvocation<'static>),
}

impl From<&mut Cmd> for Call {
    fn from(command: &mut Cmd) -> Self {
        Self::Command(std::mem::take(command))
    }
}

impl Call {
    async fn send(&self, mut transport: impl ConnectionLike) -> RedisResult<Value> {
        match self {
            Self::Command(command) => command.query_async(&mut transport).await,
            Self::Script(script) => script.invoke_async(&mut transport).await,
        }
    }
}

enum Transport {
    Single(MultiplexedConnection),
    Cluster(ClusterConnection),
}

impl Transport {
    async fn send(&self, calls: &[Call]) -> RedisResult<Vec<Value>> {
        match self {
            Self::Single(transport) => try_join_all(calls.iter().map(|call| call.send(transport.clone()))).await,
            Self::Cluster(transport) => try_join_all(calls.iter().map(|call| call.send(transport.clone()))).await,
        }
    }

    /// Each primary's answer to `INFO memory`.
    async fn memory_reports(&self) -> RedisResult<Vec<String>> {
        match self.send(&[redis::cmd("INFO").arg("memory").into()]).await?.remove(0) {
            Value::Map(nodes) => nodes.into_iter().map(|(_, info)| Ok(redis::from_redis_value(info)?)).collect(),
            info => Ok(vec![redis::from_redis_value(info)?]),
        }
    }
}

/// A blocking connection. It must not be used on a worker thread of an async runtime.
pub(crate) struct Connection {
    server: Server,
    transport: Transport,
    runtime: Runtime,
    /// The free memory of all primaries together, in bytes.
    pub room: u64,
    /// How often the server has come back. Each time, it may have lost its last writes.
    pub returns: u64,
    /// When to check the eviction policy again. `None` if the server does not allow `INFO`.
    next_policy_check: Option<Instant>,
    /// A primary that becomes a replica is waited for. One that was a replica from the start is a wrong address.
    began_as_replica: bool,
    /// How long an outage is waited out.
    max_outage: Duration,
    /// Ends the wait for an outage early, by returning true.
    gives_up: Box<dyn Fn() -> bool + Send>,
}

impl Connection {
    /// Connects without retrying, since a server that is not there at first may be a wrong address.
    pub fn open(server: &Server) -> Result<Self> {
        let runtime = runtime::Builder::new_current_thread().enable_all().build();
        let runtime = runtime.or_cannot("prepare a connection to", Path::new("Redis"))?;
        // The redis crate takes the process's provider, and panics if it has none and could choose from several.
        #[expect(deprecated, reason = "it is the provider that requests use too")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let connected = runtime.block_on(server.connect()).map_err(|error| server.error(&error))?;
        if connected.role == ServerRole::Sentinel {
            return Err(Error::Redis { server: server.to_string(), problem: IS_SENTINEL.into() });
        }
        Ok(Self {
            server: server.clone(),
            transport: connected.transport,
            runtime,
            room: u64::MAX,
            returns: 0,
            next_policy_check: Some(Instant::now()),
            began_as_replica: connected.role == ServerRole::Replica,
            max_outage: Duration::ZERO,
            gives_up: Box::new(|| true),
        })
    }

    /// Makes calls wait out an outage of up to `max_outage`, unless `gives_up` returns true before that.
    pub fn waiting(self, max_outage: Duration, gives_up: impl Fn() -> bool + Send + 'static) -> Self {
        Self { max_outage, gives_up: Box::new(gives_up), ..self }
    }

    pub fn is_cluster(&self) -> bool {
        matches!(self.transport, Transport::Cluster(_))
    }

    pub fn error(&self, problem: impl ToString) -> Error {
        Error::Redis { server: self.server.to_string(), problem: problem.to_string() }
    }

    /// Sends `calls` once. The outer error is an eviction policy that is unsafe, and the inner one comes from Redis.
    fn send(&mut self, calls: &[Call]) -> Result<RedisResult<Vec<Value>>> {
        if self.next_policy_check.is_some_and(|time| time <= Instant::now()) {
            match self.runtime.block_on(self.transport.memory_reports()) {
                Ok(memory_reports) => self.check_memory_reports(&memory_reports)?,
                Err(error) if is_unavailable(&error) => self.stop_policy_checks(),
                Err(error) => return Ok(Err(error)),
            }
        }
        Ok(self.runtime.block_on(self.transport.send(calls)))
    }

    /// Refuses a server that may evict keys, and updates `room`.
    fn check_memory_reports(&mut self, memory_reports: &[String]) -> Result<()> {
        self.room = 0;
        for memory in memory_reports {
            // The volatile policies evict only keys that expire, and none that holds URLs does.
            let policy = info_field(memory, "maxmemory_policy");
            if !["noeviction", ""].contains(&policy) && !policy.starts_with("volatile-") {
                let fix = "set it to noeviction, or to a volatile one";
                return Err(self.error(format!("its maxmemory-policy is {policy}, which evicts keys; {fix}")));
            }
            let bytes = |name| info_field(memory, name).parse::<u64>().ok().filter(|&bytes| bytes > 0);
            let limit = bytes("maxmemory").or(bytes("total_system_memory")).unwrap_or(u64::MAX);
            self.room = self.room.saturating_add(limit.saturating_sub(bytes("used_memory").unwrap_or(0)));
        }
        self.next_policy_check = Some(Instant::now() + CHECK_POLICY_EVERY);
        Ok(())
    }

    fn stop_policy_checks(&mut self) {
        static WARNING: Once = Once::new();
        self.next_policy_check = None;
        WARNING.call_once(|| {
            let server = &self.server;
            tracing::warn!(
                "Redis at {server} does not allow INFO; check yourself that its maxmemory-policy is not allkeys-*"
            );
        });
    }

    /// Sends `calls` in one round trip. After an outage, `before_retry` runs before they are sent again.
    pub fn ask_carefully<T: FromRedisValue>(
        &mut self,
        calls: &[Call],
        mut before_retry: impl FnMut(&mut Self) -> Result<()>,
    ) -> Result<Vec<T>> {
        let mut away_since: Option<Instant> = None;
        loop {
            let error = match self.send(calls)? {
                Ok(answers) => {
                    if away_since.is_some() {
                        tracing::warn!("Redis at {} is back", self.server);
                    }
                    let answers = answers.into_iter().map(redis::from_redis_value).collect::<Result<_, _>>();
                    return answers.map_err(|_| self.error("an answer is not of the expected type"));
                }
                Err(error) => error,
            };
            let waited = away_since.map_or(Duration::ZERO, |since| since.elapsed());
            if !self.should_retry(&error, waited) {
                return Err(self.server.error(&error));
            }
            if away_since.is_none() {
                tracing::warn!("Redis at {} is away ({}); waiting for it", self.server, error.category());
                away_since = Some(Instant::now());
            }
            std::thread::sleep(RETRY_EVERY);
            self.returns += 1;
            if self.reconnect()? {
                before_retry(self)?;
            }
        }
    }

    /// Whether `error` is an outage that is still worth waiting for.
    fn should_retry(&self, error: &RedisError, waited: Duration) -> bool {
        let is_wrong_address = self.began_as_replica && is_read_only(error);
        is_outage(error) && !is_wrong_address && waited < self.max_outage && !(self.gives_up)()
    }

    /// Connects again, or returns false if the server is still away.
    fn reconnect(&mut self) -> Result<bool> {
        match self.runtime.block_on(self.server.connect()) {
            Ok(connected) => {
                self.transport = connected.transport;
                if self.next_policy_check.is_some() {
                    self.next_policy_check = Some(Instant::now());
                }
                Ok(true)
            }
            // If this node stays away, the old connection to a cluster may still find the others.
            Err(error) if is_outage(&error) => Ok(false),
            Err(error) => Err(self.server.error(&error)),
        }
    }

    /// As [`Self::ask`], but gives `None` if the server has the command turned off, or denies it to this user.
    pub fn ask_if_allowed<T: FromRedisValue>(&mut self, call: impl Into<Call>) -> Result<Option<T>> {
        let call = call.into();
        match self.send(std::slice::from_ref(&call))? {
            Err(error) if is_unavailable(&error) => Ok(None),
            _ => self.ask(call).map(Some),
        }
    }

    pub fn ask_all<T: FromRedisValue>(&mut self, calls: &[Call]) -> Result<Vec<T>> {
        self.ask_carefully(calls, |_| Ok(()))
    }

    pub fn ask<T: FromRedisValue>(&mut self, call: impl Into<Call>) -> Result<T> {
        Ok(self.ask_all(&[call.into()])?.remove(0))
    }

    /// The next page of `HSCAN` or `SSCAN`, from a `cursor` that starts as `Some(0)`. An item may come twice.
    pub fn scan<T: FromRedisValue>(&mut self, command: &str, key: &str, cursor: &mut Option<u64>) -> Result<Option<T>> {
        let Some(from) = *cursor else { return Ok(None) };
        let (next, page) = self.ask(redis::cmd(command).arg(key).arg(from).arg("COUNT").arg(1000))?;
        *cursor = if next == 0 { None } else { Some(next) };
        Ok(Some(page))
    }

    pub fn parse<T: serde::de::DeserializeOwned>(&self, json: &[u8]) -> Result<T> {
        serde_json::from_slice(json)
            .map_err(|error| self.error(format!("it holds something of ours that is damaged: {error}")))
    }
}

pub(crate) fn json(value: &impl serde::Serialize) -> String {
    serde_json::to_string(value).expect("what is sent to Redis has only simple keys")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_never_shows_a_password() {
        let shown = |url| Server::new(url, None).map_or_else(|error| error.to_string(), |server| server.to_string());
        assert_eq!(shown("redis://user:se%23cret@db.test:7000/2"), "db.test:7000");
        assert_eq!(shown(" db.test "), "db.test:6379");
        for url in ["redis://user:1234#5@db.test", "redis://user:1234/5@db.test", "http://:1234@db.test", ""] {
            assert!(shown(url).starts_with("invalid `redis`") && !shown(url).contains("1234"), "{url}");
        }
    }
}
