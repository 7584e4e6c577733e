//! Which certificates are trusted, and what is wrong with the others, in words.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{Resumption, WebPkiServerVerifier};
use rustls::crypto::{CryptoProvider, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{
    AlertDescription, CertificateError, ClientConfig, DigitallySignedStruct, OtherError, PeerIncompatible,
    SignatureScheme,
};
use x509_cert::der::Decode;
use x509_cert::ext::pkix::SubjectAltName;

use crate::error::{IoContext, Result};
use crate::{Error, Settings};

/// rustls keeps eight sessions for a server, so this is for the last 4,096 servers.
const SESSIONS: usize = 8 * 4096;

/// The faults that rustls has no name for.
#[derive(Debug, thiserror::Error)]
enum CertificateFault {
    #[error("the certificate is self-signed; to trust it, give it as --ca-cert")]
    SelfSigned,
    #[error("this system has no certificate authorities; install ca-certificates, or name some with --ca-cert")]
    NoRoots,
}

impl From<CertificateFault> for rustls::Error {
    fn from(fault: CertificateFault) -> Self {
        CertificateError::Other(OtherError(Arc::new(fault))).into()
    }
}

#[derive(Debug)]
struct Verifier {
    /// The usual verifier of certificate chains, or `None` if there is no authority at all.
    chains: Option<Arc<WebPkiServerVerifier>>,
    /// The certificates from `--ca-cert`. A server may present one of these itself.
    user_certificates: Vec<CertificateDer<'static>>,
    has_system_roots: bool,
    is_insecure: bool,
    provider: Arc<CryptoProvider>,
}

/// ring itself offers P-384 first, which costs both sides twenty times as much as X25519.
#[allow(deprecated, reason = "ring lacks only post-quantum key exchange, and builds several times faster than aws-lc")]
fn provider() -> CryptoProvider {
    use rustls::crypto::ring::{default_provider, kx_group};
    CryptoProvider { kx_groups: vec![kx_group::X25519, kx_group::SECP256R1, kx_group::SECP384R1], ..default_provider() }
}

pub(super) fn config(settings: &Settings) -> Result<ClientConfig> {
    let mut roots = rustls::RootCertStore::empty();
    let (system_roots, _) = roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    let mut user_certificates = Vec::new();
    for path in &settings.ca_certs {
        let pem = std::fs::read(path).or_cannot("read", path)?;
        let certificates: Vec<_> = CertificateDer::pem_slice_iter(&pem).flatten().collect();
        let (added, _) = roots.add_parsable_certificates(certificates.iter().cloned());
        if added == 0 {
            let problem =
                format!("{} holds no certificate; it needs a -----BEGIN CERTIFICATE----- block", path.display());
            return Err(Error::setting("ca-cert", problem));
        }
        user_certificates.extend(certificates);
    }
    if settings.insecure {
        tracing::warn!(
            "--insecure: certificates are not checked, so others on the way can read and change https traffic"
        );
    }
    let provider = Arc::new(provider());
    let verifier = Verifier {
        chains: WebPkiServerVerifier::builder_with_provider(roots.into(), provider.clone()).build().ok(),
        user_certificates,
        has_system_roots: system_roots > 0,
        is_insecure: settings.insecure,
        provider: provider.clone(),
    };
    let mut config = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .map_err(|error| Error::setting("ca-cert", error))?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier))
        .with_no_client_auth();
    config.resumption = Resumption::in_memory_sessions(SESSIONS);
    Ok(config)
}

/// Checks the dates and the name of a certificate that the user trusts as it is.
///
/// `openssl req -x509` marks it as an authority's, which rustls takes from no server, and may give it only a common name.
fn check_user_certificate(der: &CertificateDer, name: &ServerName, now: UnixTime) -> Result<(), rustls::Error> {
    let certificate = x509_cert::Certificate::from_der(der).map_err(|_| CertificateError::BadEncoding)?;
    let contents = certificate.tbs_certificate();
    let now = Duration::from_secs(now.as_secs());
    if now < contents.validity().not_before.to_unix_duration() {
        return Err(CertificateError::NotValidYet.into());
    }
    if now > contents.validity().not_after.to_unix_duration() {
        return Err(CertificateError::Expired.into());
    }
    let lacks_alt_names = matches!(contents.get_extension::<SubjectAltName>(), Ok(None));
    if !lacks_alt_names {
        return rustls::client::verify_server_name(&ParsedCertificate::try_from(der)?, name);
    }
    let common_name = contents.subject().common_name().ok().flatten().map(|name| name.value().into_owned());
    match common_name {
        Some(common_name) if common_name.eq_ignore_ascii_case(&name.to_str()) => Ok(()),
        _ => {
            let presented = common_name.into_iter().collect();
            Err(CertificateError::NotValidForNameContext { expected: name.to_owned(), presented }.into())
        }
    }
}

fn is_self_signed(der: &CertificateDer) -> bool {
    let Ok(certificate) = x509_cert::Certificate::from_der(der) else { return false };
    let contents = certificate.tbs_certificate();
    contents.issuer() == contents.subject()
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer,
        intermediates: &[CertificateDer],
        name: &ServerName,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if self.is_insecure {
            return Ok(ServerCertVerified::assertion());
        }
        if self.user_certificates.contains(certificate) {
            check_user_certificate(certificate, name, now)?;
            return Ok(ServerCertVerified::assertion());
        }
        let verified = match &self.chains {
            Some(chains) => chains.verify_server_cert(certificate, intermediates, name, ocsp, now),
            None => Err(CertificateError::UnknownIssuer.into()),
        };
        match verified {
            Err(_) if is_self_signed(certificate) => Err(CertificateFault::SelfSigned.into()),
            Err(rustls::Error::InvalidCertificate(CertificateError::UnknownIssuer)) if !self.has_system_roots => {
                Err(CertificateFault::NoRoots.into())
            }
            verified => verified,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        if self.is_insecure {
            return Ok(HandshakeSignatureValid::assertion());
        }
        verify_tls12_signature(message, certificate, signature, &self.provider.signature_verification_algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        if self.is_insecure {
            return Ok(HandshakeSignatureValid::assertion());
        }
        verify_tls13_signature(message, certificate, signature, &self.provider.signature_verification_algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.provider.signature_verification_algorithms.supported_schemes()
    }
}

fn date(time: UnixTime) -> impl std::fmt::Display {
    humantime::format_rfc3339_seconds(SystemTime::UNIX_EPOCH + Duration::from_secs(time.as_secs()))
}

fn certificate_problem(error: &CertificateError) -> String {
    use CertificateError::*;
    match error {
        Other(other) if other.0.is::<CertificateFault>() => other.0.to_string(),
        UnknownIssuer => "the certificate's issuer is not trusted, or the server left out part of its chain; \
            to trust the issuer, give it as --ca-cert"
            .into(),
        ExpiredContext { not_after, .. } => format!("the certificate expired at {}", date(*not_after)),
        Expired => "the certificate has expired".into(),
        NotValidYet | NotValidYetContext { .. } => {
            "the certificate is not valid yet; check this machine's clock".into()
        }
        NotValidForNameContext { expected, presented } => {
            // rustls writes each as `DnsName("a.test")` or `IpAddress(10.0.0.1)`.
            let bare = |name: &String| name.rsplit('(').next().unwrap_or_default().trim_matches(['"', ')']).to_owned();
            let names: Vec<_> = presented.iter().take(3).map(bare).collect();
            let names = if names.is_empty() { "no host".into() } else { names.join(", ") };
            format!("the certificate is for {names}, and not for {}", expected.to_str())
        }
        NotValidForName => "the certificate is for another host".into(),
        BadSignature => "the certificate's signature is wrong".into(),
        InvalidPurpose | InvalidPurposeContext { .. } => "the certificate is not meant for a server".into(),
        _ => "the certificate is malformed, or of a kind that is no longer accepted".into(),
    }
}

/// What went wrong in a handshake, and what the user can do about it.
pub(super) fn in_words(error: &rustls::Error) -> String {
    use AlertDescription::{
        CertificateRequired, HandshakeFailure, InsufficientSecurity, ProtocolVersion, UnrecognisedName,
    };
    match error {
        rustls::Error::InvalidCertificate(error) => {
            format!("{}; --insecure skips the check", certificate_problem(error))
        }
        rustls::Error::InvalidMessage(_) => "the answer is not TLS; if the server speaks plain HTTP, use http://".into(),
        rustls::Error::AlertReceived(CertificateRequired) => "the server wants a client certificate".into(),
        rustls::Error::AlertReceived(UnrecognisedName) => "the server has no certificate for this name".into(),
        rustls::Error::AlertReceived(ProtocolVersion)
        | rustls::Error::PeerIncompatible(PeerIncompatible::ServerDoesNotSupportTls12Or13) => {
            "the server speaks only an old version of TLS, and 1.2 or later is needed; update it, or use http:// if it offers that".into()
        }
        // An old server that finds no cipher in common says so before it comes to the version.
        rustls::Error::AlertReceived(HandshakeFailure | InsufficientSecurity) | rustls::Error::PeerIncompatible(_) => {
            "the server refused the handshake: it may speak only an old version of TLS (before 1.2), have only outdated ciphers or a P-521 key, or want a client certificate".into()
        }
        error => error.to_string(),
    }
}
