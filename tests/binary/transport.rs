//! TLS, HTTP/2, proxies, headers and the guard on private addresses.

use std::convert::Infallible;
use std::io::{Read, Write};
use std::net::TcpListener;
use std::sync::{Arc, mpsc};

use http_body_util::Full;
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio_rustls::rustls;

use crate::support::*;

/// Serves pages whose title is the HTTP version, and returns the port and the certificate.
fn serve_tls(runtime: &tokio::runtime::Runtime, protocol: &[u8]) -> (u16, String) {
    let made = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
    let key = rustls::pki_types::PrivatePkcs8KeyDer::from(made.signing_key.serialize_der());
    #[allow(deprecated, reason = "ring is the provider that the crawler uses")]
    let mut config = rustls::ServerConfig::builder()
        .with_no_client_auth()
        .with_single_cert(vec![made.cert.der().clone()], key.into())
        .unwrap();
    config.alpn_protocols = vec![protocol.to_vec()];
    let acceptor = tokio_rustls::TlsAcceptor::from(Arc::new(config));
    let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    let port = listener.local_addr().unwrap().port();
    runtime.spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let Ok(stream) = acceptor.accept(stream).await else { continue };
            let service = hyper::service::service_fn(async |request: hyper::Request<_>| {
                let body =
                    Full::new(bytes::Bytes::from(format!("<title>{:?}</title><a href=/a></a>", request.version())));
                Ok::<_, Infallible>(hyper::Response::builder().header("content-type", "text/html").body(body).unwrap())
            });
            tokio::spawn(async move {
                hyper_util::server::conn::auto::Builder::new(TokioExecutor::new())
                    .serve_connection(TokioIo::new(stream), service)
                    .await
            });
        }
    });
    (port, made.cert.pem())
}

#[test]
fn tls_needs_a_trusted_certificate_and_speaks_both_versions() {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    for (protocol, version) in [("h2", "HTTP/2.0"), ("http/1.1", "HTTP/1.1")] {
        let (scratch, (port, certificate)) = (Scratch::new(), serve_tls(&runtime, protocol.as_bytes()));
        let run = format!("run https://localhost:{port}/ --delay 0");
        scratch.run(&run).exits(1).says("tls: ");
        scratch.write("ca.pem", certificate);
        scratch.run(&format!("{run} --ca-cert ca.pem")).exits(0);
        assert_eq!(scratch.record(&format!("https://localhost:{port}/a"))["title"], version);
    }
}

#[test]
fn a_proxy_gets_every_request_and_international_names_in_ascii() {
    let proxy =
        Site::of([("http://xn--bcher-kva.test/", text("text/html; charset=utf-8", "<a href=//www.BÜCHER.test/a>"))]);
    let scratch = Scratch::new();
    scratch.run(&format!("run http://bücher.test/ --delay 0 --proxy http://me:pw@{}", proxy.address)).exits(0);
    let (bare, www) = ("http://xn--bcher-kva.test", "http://www.xn--bcher-kva.test");
    proxy.expect(&format!("{bare}/robots.txt {bare}/ {www}/robots.txt {www}/a"));
    assert_eq!(proxy.log()[0].header("proxy-authorization"), Some("Basic bWU6cHc="));
}

#[test]
fn a_socks_proxy_is_given_names_and_not_addresses() {
    const DOMAIN_NAME: u8 = 3;
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let (sender, requests) = mpsc::channel();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            // The greeting offers one method, and the answer chooses it. The request for a connection follows.
            stream.read_exact(&mut [0; 3]).unwrap();
            stream.write_all(&[5, 0]).unwrap();
            let mut request = [0; 14];
            _ = stream.read_exact(&mut request[..4]);
            if request[3] == DOMAIN_NAME {
                stream.read_exact(&mut request[4..]).unwrap();
            }
            _ = sender.send(request);
        }
    });
    let scratch = Scratch::new();
    let _crawl = scratch.start(&format!("run http://localhost:8/ --proxy socks5://{address}"));
    let request = requests.recv_timeout(std::time::Duration::from_secs(120)).unwrap();
    assert_eq!(&request[3..], b"\x03\x09localhost");
}

#[test]
fn the_domain_scope_takes_in_subdomains() {
    let proxy = Site::of([("http://a.example.co.uk/", page("//b.example.co.uk/ //other.co.uk/"))]);
    let run = format!("run http://a.example.co.uk/ --delay 0 --ignore-robots --scope domain --proxy {}", proxy.address);
    Scratch::new().run(&run).exits(0);
    proxy.expect("http://a.example.co.uk/ http://b.example.co.uk/");
}

#[test]
fn headers_go_to_the_seeds_hosts_only_and_are_never_stored() {
    let other = Site::of([]);
    let (scratch, site) = (Scratch::new(), Site::of([("/", page("/away")), ("/away", redirect(&other.url("/")))]));
    let ran = scratch.crawl(&site, "--header 'Authorization: hunter2' --scope any --allow-private --warc");
    assert!(site.log().iter().all(|request| request.header("authorization") == Some("hunter2")));
    assert!(other.requests() == 2 && other.log().iter().all(|request| request.header("authorization").is_none()));
    let warc =
        std::io::read_to_string(flate2::read::MultiGzDecoder::new(&scratch.read("crawl/warc/00000.warc.gz")[..]))
            .unwrap();
    let stored = scratch.files("crawl").into_values().map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    assert!(stored.chain([warc, ran.stderr]).all(|text| !text.contains("hunter2")));
}

#[test]
fn a_private_host_that_is_not_a_seeds_gets_no_request() {
    let inner = Site::of([]);
    let by_name = format!("http://localhost:{}/", inner.address.port());
    let links = format!("{} {by_name} /away http://0x7f000001:{}/", inner.url("/"), inner.address.port());
    let site = Site::of([
        ("/", page(&links)),
        ("/away", redirect(&inner.url("/b"))),
        ("/robots.txt", redirect(&inner.url("/c"))),
    ]);
    let scratch = Scratch::new();
    scratch.crawl(&site, "--scope any");
    assert_eq!(inner.requests(), 0);
    let stats = scratch.stats();
    assert_eq!(
        [&stats["links"]["skipped"]["private_address"], &stats["redirects"]["skipped"]["private_address"]],
        [3, 1]
    );
    scratch.crawl(&site, "--scope any --allow-private --state allowed");
    inner.expect("/ / /b /c");
}
