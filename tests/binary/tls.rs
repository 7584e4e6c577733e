//! Certificates, and servers that end TLS or HTTP/2 in their own ways.

use std::io::{Read, Write};
use std::net::TcpListener;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, KeyPair};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio_rustls::rustls::{self, ServerConfig};

use crate::support::*;

/// As `openssl req -x509` makes one: self-signed, and marked as an authority's.
fn certificate(names: &[&str]) -> CertificateParams {
    let mut params = CertificateParams::new(names.iter().map(|name| name.to_string()).collect::<Vec<_>>()).unwrap();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.distinguished_name.push(DnType::CommonName, "localhost");
    params
}

/// Also writes the certificate to `cert.pem`.
fn config(scratch: &Scratch, params: &CertificateParams) -> ServerConfig {
    let key = KeyPair::generate().unwrap();
    let certificate = params.self_signed(&key).unwrap();
    scratch.write("cert.pem", certificate.pem());
    let key = rustls::pki_types::PrivatePkcs8KeyDer::from(key.serialize_der());
    #[allow(deprecated, reason = "ring is the provider that the crawler uses")]
    ServerConfig::builder().with_no_client_auth().with_single_cert(vec![certificate.der().clone()], key.into()).unwrap()
}

const PAGE: &str = "HTTP/1.1 200 OK\r\nContent-Type: text/html\r\n\r\n<a href=/a></a>";

/// Each body ends with its socket, and without `close_notify`.
fn serve_abruptly(config: ServerConfig) -> String {
    let (listener, config) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new(config));
    let url = format!("https://localhost:{}/", listener.local_addr().unwrap().port());
    std::thread::spawn(move || {
        for socket in listener.incoming().flatten() {
            let mut stream = rustls::StreamOwned::new(rustls::ServerConnection::new(config.clone()).unwrap(), socket);
            if stream.read(&mut [0; 4096]).is_ok() {
                _ = stream.write_all(PAGE.as_bytes()).and_then(|()| stream.flush());
            }
        }
    });
    url
}

#[test]
fn a_servers_own_certificate_is_trusted_for_its_names_and_its_dates() {
    let mut expired = certificate(&["localhost"]);
    expired.not_after = rcgen::date_time_ymd(2020, 1, 1);
    for (params, problem) in [
        (certificate(&["localhost"]), None),
        (certificate(&[]), None),
        (certificate(&["other.test"]), Some("the certificate is for other.test, and not for localhost")),
        (expired, Some("the certificate has expired")),
    ] {
        let scratch = Scratch::new();
        let run = format!("run {} --delay 0 --retries 0", serve_abruptly(config(&scratch, &params)));
        scratch.run(&run).exits(1).says("the certificate is self-signed");
        let ran = scratch.run(&format!("{run} --ca-cert cert.pem"));
        if let Some(problem) = problem {
            ran.exits(1).says(problem);
            scratch.run(&format!("{run} --insecure")).exits(0).says("warning: --insecure");
        }
        let records = scratch.records();
        assert!(
            records.len() == 2
                && records.iter().all(|record| record["truncated"] == false && record["error"].is_null())
        );
    }
}

#[test]
fn a_system_without_authorities_is_named_as_the_cause() {
    let (scratch, key, issuer_key) = (Scratch::new(), KeyPair::generate().unwrap(), KeyPair::generate().unwrap());
    let issuer = rcgen::Issuer::new(certificate(&[]), issuer_key);
    let leaf = CertificateParams::new(["localhost".to_owned()]).unwrap().signed_by(&key, &issuer).unwrap();
    let key = rustls::pki_types::PrivatePkcs8KeyDer::from(key.serialize_der());
    #[allow(deprecated, reason = "ring is the provider that the crawler uses")]
    let config = ServerConfig::builder().with_no_client_auth().with_single_cert(vec![leaf.der().clone()], key.into());
    let run = format!("SSL_CERT_FILE=/dev/null SSL_CERT_DIR=. $CRAWLER run {}", serve_abruptly(config.unwrap()));
    scratch.shell(&run).exits(1).says("this system has no certificate authorities");
}

/// Serves HTTP/2, where `refusal` may turn each request away by its number, and HTTP/1.1 to clients that offer nothing else.
fn serve_http2(
    scratch: &Scratch,
    runtime: &tokio::runtime::Runtime,
    refusal: fn(usize) -> Option<h2::Reason>,
) -> String {
    let mut config = config(scratch, &certificate(&["localhost"]));
    config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    let (acceptor, requests) = (tokio_rustls::TlsAcceptor::from(Arc::new(config)), Arc::new(AtomicUsize::new(0)));
    let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    let url = format!("https://localhost:{}/", listener.local_addr().unwrap().port());
    runtime.spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            let (mut stream, requests) = (acceptor.accept(socket).await.unwrap(), requests.clone());
            tokio::spawn(async move {
                if stream.get_ref().1.alpn_protocol() != Some(b"h2") {
                    _ = stream.read(&mut [0; 4096]).await;
                    _ = stream.write_all(PAGE.as_bytes()).await;
                    _ = stream.shutdown().await;
                    return;
                }
                let mut connection = h2::server::handshake(stream).await.unwrap();
                while let Some(Ok((_, mut respond))) = connection.accept().await {
                    if let Some(reason) = refusal(requests.fetch_add(1, Ordering::SeqCst)) {
                        respond.send_reset(reason);
                        continue;
                    }
                    let head =
                        hyper::Response::builder().header("content-type", "text/html").header("x", "y".repeat(40_000));
                    let mut body = respond.send_response(head.body(()).unwrap(), false).unwrap();
                    body.send_data("<a href=/a></a>".into(), true).unwrap();
                }
            });
        }
    });
    url
}

#[test]
fn a_request_that_http2_turns_away_costs_no_try_and_large_heads_are_taken() {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let refusals: [fn(usize) -> _; 2] =
        [|number| (number % 2 == 1).then_some(h2::Reason::REFUSED_STREAM), |_| Some(h2::Reason::HTTP_1_1_REQUIRED)];
    for refusal in refusals {
        let scratch = Scratch::new();
        let url = serve_http2(&scratch, &runtime, refusal);
        scratch.run(&format!("run {url} --delay 0 --retries 0 --ca-cert cert.pem")).exits(0);
        assert!(scratch.records().len() == 2 && scratch.records().iter().all(|record| record["status"] == 200));
    }
}

/// Answers each HTTP/2 request with `body`, in frames of one byte, each after `empty_frames` empty ones. It is
/// written by hand, so that all the frames that the client's window allows arrive at once.
fn send_tiny_frames(stream: &mut (impl Read + Write), body: &[u8], empty_frames: usize) -> std::io::Result<()> {
    const DATA: u8 = 0;
    const HEADERS: u8 = 1;
    const SETTINGS: u8 = 4;
    const WINDOW_UPDATE: u8 = 8;
    const INITIAL_WINDOW_SIZE: [u8; 2] = [0, 4];
    let frame = |kind: u8, flags: u8, id: &[u8], payload: &[u8]| {
        [&(payload.len() as u32).to_be_bytes()[1..], &[kind, flags], id, payload].concat()
    };
    let number = |bytes: &[u8]| bytes.iter().fold(0, |number, &byte| number << 8 | usize::from(byte));

    stream.read_exact(&mut [0; 24])?;
    stream.write_all(&frame(SETTINGS, 0, &[0; 4], &[]))?;
    let (mut initial_window, mut window) = (65_535, 0);
    let mut open_stream = Vec::new();
    let mut unsent: &[u8] = &[];
    loop {
        let mut head = [0; 9];
        stream.read_exact(&mut head)?;
        let mut payload = vec![0; number(&head[..3])];
        stream.read_exact(&mut payload)?;
        let mut out = Vec::new();
        match head[3] {
            SETTINGS if head[4] == 0 => {
                let setting = payload.chunks(6).find(|setting| setting.starts_with(&INITIAL_WINDOW_SIZE));
                initial_window = setting.map_or(initial_window, |setting| number(&setting[2..]));
                out = frame(SETTINGS, 1, &[0; 4], &[]);
            }
            HEADERS => {
                (open_stream, window, unsent) = (head[5..].to_vec(), initial_window, body);
                // HPACK's `:status: 200`.
                out = frame(HEADERS, 4, &open_stream, &[0x88]);
            }
            WINDOW_UPDATE if head[5..] == open_stream => window += number(&payload),
            _ => {}
        }
        while window > 0
            && let Some((byte, rest)) = unsent.split_first()
        {
            out.extend(frame(DATA, 0, &open_stream, &[]).repeat(empty_frames));
            out.extend(frame(DATA, rest.is_empty().into(), &open_stream, &[*byte]));
            (window, unsent) = (window - 1, rest);
        }
        stream.write_all(&out)?;
        stream.flush()?;
    }
}

#[test]
fn a_body_in_tiny_http2_frames_arrives_whole() {
    const BODY_BYTES: usize = 200_000;
    // Against empty frames only HTTP/1.1 helps.
    for (empty_frames, protocols) in [(0, "h2"), (1, "h2 http/1.1")] {
        let scratch = Scratch::new();
        let mut config = config(&scratch, &certificate(&["localhost"]));
        config.alpn_protocols = protocols.split(' ').map(Vec::from).collect();
        let (listener, config) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new(config));
        let url = format!("https://localhost:{}/", listener.local_addr().unwrap().port());
        std::thread::spawn(move || {
            for socket in listener.incoming().flatten() {
                let mut stream =
                    rustls::StreamOwned::new(rustls::ServerConnection::new(config.clone()).unwrap(), socket);
                std::thread::spawn(move || {
                    let body = vec![b'x'; BODY_BYTES];
                    stream.conn.complete_io(&mut stream.sock)?;
                    if stream.conn.alpn_protocol() == Some(b"h2") {
                        return send_tiny_frames(&mut stream, &body, empty_frames);
                    }
                    _ = stream.read(&mut [0; 4096])?;
                    stream.write_all(&[b"HTTP/1.1 200 OK\r\n\r\n", &body[..]].concat())?;
                    stream.flush()
                });
            }
        });
        scratch.run(&format!("run {url} --ignore-robots --retries 0 --timeout 2m --ca-cert cert.pem")).exits(0);
        let record = scratch.record(&url);
        assert!(record["bytes"] == BODY_BYTES && record["truncated"] == false, "{record}");
    }
}

#[test]
fn an_old_version_of_tls_is_named_as_the_cause() {
    let alert = |description: u8| vec![21, 3, 1, 0, 2, 2, description];
    // TLS 1.0's ServerHello, with no session, a CBC cipher and no compression.
    let hello = [&[22, 3, 1, 0, 42, 2, 0, 0, 38, 3, 1][..], &[7; 32], &[0, 0, 0x2f, 0]].concat();
    for (answer, cause) in [
        (hello, "speaks only an old version of TLS"),
        (alert(70), "speaks only an old version of TLS"),
        (alert(40), "may speak only an old version of TLS"),
    ] {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let run = format!("run https://{}/ --retries 0", listener.local_addr().unwrap());
        std::thread::spawn(move || {
            for mut socket in listener.incoming().flatten() {
                _ = socket.write_all(&answer);
                _ = socket.read_to_end(&mut Vec::new());
            }
        });
        Scratch::new().run(&run).exits(1).says(cause);
    }
}

#[test]
#[ignore = "needs nginx"]
fn nginx_may_close_a_connection_after_any_number_of_requests() {
    let (scratch, port, key) = (Scratch::new(), free_port(), KeyPair::generate().unwrap());
    scratch.write("cert.pem", certificate(&["localhost"]).self_signed(&key).unwrap().pem());
    scratch.write("key.pem", key.serialize_pem());
    let links: String = (0..300).map(|number| format!("<a href=/{number}>")).collect();
    let temporary =
        ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map(|kind| format!("{kind}_temp_path .;")).concat();
    scratch.write(
        "nginx.conf",
        format!(
            "daemon off; master_process off; pid nginx.pid; events {{}} http {{ {temporary} access_log access.log; server {{
                listen 127.0.0.1:{port} ssl http2; ssl_certificate cert.pem; ssl_certificate_key key.pem;
                keepalive_requests 20; default_type text/html; location = / {{ return 200 '{}'; }}
                location = /more {{ return 200 '{}'; }} location / {{ return 200 '<a href=/more>'; }} }} }}",
            &links[..links.find("<a href=/150>").unwrap()],
            &links[links.find("<a href=/150>").unwrap()..],
        ),
    );
    let _nginx =
        scratch.spawn(std::process::Command::new("nginx").args(["-p", ".", "-c", "nginx.conf", "-e", "stderr"]));
    wait_until(|| std::net::TcpStream::connect(("127.0.0.1", port)).is_ok());
    scratch.run(&format!("run https://localhost:{port}/ --delay 0 --per-host 16 --ca-cert cert.pem")).exits(0);
    let pages = &scratch.stats()["pages"];
    assert_eq!([&pages["fetched"], &pages["retries"]], [302, 0]);
    assert!(String::from_utf8(scratch.read("access.log")).unwrap().contains("HTTP/2.0"));
}
