//! Client-side TLS: trusted certificates, and client certificates.

use std::path::Path;
use std::sync::Arc;

use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use rustls_platform_verifier::BuilderVerifierExt;

/// Why some certificates or a key cannot be used.
#[derive(Debug, thiserror::Error)]
#[error("cannot set up TLS: {0}")]
pub struct Error(pub String);

/// TLS for a client.
#[derive(Debug, Clone)]
pub struct Tls(pub Arc<ClientConfig>);

impl Tls {
    /// [`Self::new`] from files. The key may be in the certificate's file.
    pub fn from_files(
        authorities: Option<&Path>,
        certificate: Option<&Path>,
        key: Option<&Path>,
    ) -> Result<Self, Error> {
        let read = |path: &Path| {
            std::fs::read(path).map_err(|error| unusable(format!("cannot read {}: {error}", path.display())))
        };
        let [authorities, certificate, key] =
            [authorities, certificate, key.or(certificate)].map(|path| path.map(read).transpose());
        Self::new(authorities?.as_deref(), certificate?.as_deref().zip(key?.as_deref()))
    }

    /// Trusts the certificates in `authorities`, or without them the system's. `identity` is a client
    /// certificate and its key. All are PEM.
    pub fn new(authorities: Option<&[u8]>, identity: Option<(&[u8], &[u8])>) -> Result<Self, Error> {
        let provider = Arc::new(cryptography());
        let builder = ClientConfig::builder_with_provider(provider.clone())
            .with_safe_default_protocol_versions()
            .map_err(unusable)?;
        let builder = match authorities.map(certificates).transpose()? {
            None => builder.with_platform_verifier().map_err(unusable)?,
            Some(trusted) => {
                let mut roots = RootCertStore::empty();
                roots.add_parsable_certificates(trusted.clone());
                let chains = WebPkiServerVerifier::builder_with_provider(roots.into(), provider)
                    .build()
                    .map_err(unusable)?;
                builder.dangerous().with_custom_certificate_verifier(Arc::new(Verifier { trusted, chains }))
            }
        };
        Ok(Self(Arc::new(match identity {
            None => builder.with_no_client_auth(),
            Some((certificate, key)) => {
                let key = PrivateKeyDer::from_pem_slice(key).map_err(|_| {
                    unusable("found no private key; it must be in PEM format, without a passphrase")
                })?;
                builder.with_client_auth_cert(certificates(certificate)?, key).map_err(unusable)?
            }
        })))
    }
}

/// The ciphers that all of Lancer's TLS is built with.
#[expect(deprecated, reason = "the post-quantum provider needs a far longer build")]
pub fn cryptography() -> rustls::crypto::CryptoProvider {
    rustls::crypto::ring::default_provider()
}

fn unusable(cause: impl ToString) -> Error {
    Error(cause.to_string())
}

fn certificates(pem: &[u8]) -> Result<Vec<CertificateDer<'static>>, Error> {
    let all = CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>().ok();
    all.filter(|all| !all.is_empty()).ok_or_else(|| unusable("found no certificate in PEM format"))
}

/// The usual checks, except that a server may also present a trusted certificate itself. `openssl req -x509` marks its
/// certificates as CAs, which the usual checks refuse for a server. Such a certificate's host name is not checked.
#[derive(Debug)]
struct Verifier {
    trusted: Vec<CertificateDer<'static>>,
    chains: Arc<WebPkiServerVerifier>,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        own: &CertificateDer<'_>,
        others: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        match self.chains.verify_server_cert(own, others, name, ocsp, now) {
            // An expired certificate has an error of its own.
            Err(rustls::Error::InvalidCertificate(rustls::CertificateError::Other(_)))
                if self.trusted.contains(own) =>
            {
                Ok(ServerCertVerified::assertion())
            }
            outcome => outcome,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.chains.verify_tls12_signature(message, certificate, signed)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.chains.verify_tls13_signature(message, certificate, signed)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.chains.supported_verify_schemes()
    }
}
