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
