//! A listener's certificate, which is reloaded when its files change.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use lancer_tasks::{Stop, blocking, pause};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig};
use serde::Deserialize;
use tokio_rustls::TlsAcceptor;
use utoipa::ToSchema;

use crate::lock;

const RELOAD_INTERVAL: Duration = Duration::from_secs(1);

/// The PEM files of a listener's TLS.
#[derive(Debug, Clone, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct TlsFiles {
    /// The server's certificate, followed by its intermediate certificates.
    #[schema(value_type = String)]
    pub cert: PathBuf,
    /// The certificate's private key.
    #[schema(value_type = String)]
    pub key: PathBuf,
    /// The CA certificates that client certificates are verified against. If set, clients must present a certificate.
    #[schema(value_type = Option<String>)]
    pub client_ca: Option<PathBuf>,
}

/// What the files hold, in the order of their fields.
type Contents = Vec<Vec<u8>>;

/// TLS for any number of listeners. Clones share it.
#[derive(Clone)]
pub struct Tls {
    files: TlsFiles,
    current: Arc<Mutex<(Contents, TlsAcceptor)>>,
    /// The ALPN protocol offered in the handshake, if any.
    protocol: Option<&'static [u8]>,
}

impl TlsFiles {
    fn read(&self) -> Result<Contents, String> {
        let read = |path: &PathBuf| {
            std::fs::read(path).map_err(|error| format!("cannot read {}: {error}", path.display()))
        };
        [&self.cert, &self.key].into_iter().chain(&self.client_ca).map(read).collect()
    }

    fn acceptor(&self, contents: &Contents) -> Result<TlsAcceptor, String> {
        let provider = Arc::new(lancer_tls::cryptography());
        let builder = ServerConfig::builder_with_provider(provider.clone())
            .with_safe_default_protocol_versions()
            .map_err(|error| error.to_string())?;
        let builder = match &self.client_ca {
            None => builder.with_no_client_auth(),
            Some(path) => {
                let mut roots = RootCertStore::empty();
                roots.add_parsable_certificates(certificates(path, &contents[2])?);
                let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), provider).build();
                builder.with_client_cert_verifier(
                    verifier.map_err(|error| format!("cannot use {}: {error}", path.display()))?,
                )
            }
        };
        let key = PrivateKeyDer::from_pem_slice(&contents[1]).map_err(|_| {
            format!("{} holds no private key in PEM format, or the key has a passphrase", self.key.display())
        })?;
        let config = builder.with_single_cert(certificates(&self.cert, &contents[0])?, key);
        Ok(Arc::new(config.map_err(|error| {
            format!("cannot use {} with the key in {}: {error}", self.cert.display(), self.key.display())
        })?)
        .into())
    }
}

fn certificates(path: &Path, pem: &[u8]) -> Result<Vec<CertificateDer<'static>>, String> {
    let all = CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>().ok();
    all.filter(|all| !all.is_empty()).ok_or_else(|| format!("{} holds no certificate in PEM", path.display()))
}

impl Tls {
    /// Reads the files.
    pub fn open(files: TlsFiles) -> Result<Self, String> {
        let contents = files.read()?;
        let acceptor = files.acceptor(&contents)?;
        Ok(Self { files, current: Arc::new(Mutex::new((contents, acceptor))), protocol: None })
    }

    pub(crate) fn offering(self, protocol: &'static [u8]) -> Self {
        Self { protocol: Some(protocol), ..self }
    }

    /// Returns the acceptor for the next connection's handshake.
    pub fn acceptor(&self) -> TlsAcceptor {
        let acceptor = lock(&self.current).1.clone();
        let Some(protocol) = self.protocol else { return acceptor };
        let mut config = ServerConfig::clone(acceptor.config());
        config.alpn_protocols = vec![protocol.to_vec()];
        Arc::new(config).into()
    }

    /// Reloads the files for new connections. While the files do not match, as in the middle of a renewal, the old
    /// certificate stays.
    pub async fn follow(self, stop: Stop) {
        let mut last_problem = None;
        while pause(&stop, RELOAD_INTERVAL).await {
            let tls = self.clone();
            let problem = blocking(move || tls.reload()).await.err();
            if let Some(problem) = problem.as_ref().filter(|_| problem != last_problem) {
                tracing::warn!("keeping the old certificate: {problem}");
            }
            last_problem = problem;
        }
    }

    fn reload(&self) -> Result<(), String> {
        let contents = self.files.read()?;
        if lock(&self.current).0 != contents {
            let acceptor = self.files.acceptor(&contents)?;
            *lock(&self.current) = (contents, acceptor);
            tracing::info!("reloaded {}", self.files.cert.display());
        }
        Ok(())
    }
}
