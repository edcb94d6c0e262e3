//! AWS credentials: those of a profile in `~/.aws`, or whichever the environment offers.

use std::io;
use std::time::Duration;

use futures::FutureExt;
pub use reqsign_aws_core::Credential;
use reqsign_aws_core::{DefaultCredentialProvider, SharedConfig};
use reqsign_core::crypto::CryptoProvider;
use reqsign_core::{Context, FileRead, OsEnv, ProvideCredential, SigningCredential};
use ring::{digest, hmac};
use tokio::sync::Mutex;
use tokio::time::Instant;

/// Credentials are read again this often, since a login may have replaced them.
const MAX_AGE: Duration = Duration::from_secs(300);

/// Reads files synchronously: they are small and local, and the region is needed where nothing can be awaited.
#[derive(Debug)]
struct LocalFiles;

impl FileRead for LocalFiles {
    async fn file_read(&self, path: &str) -> reqsign_core::Result<Vec<u8>> {
        std::fs::read(path)
            .map_err(|error| reqsign_core::Error::unexpected("cannot read a file").with_source(error))
    }
}

/// Cryptography from `ring`. The provider that comes with `reqsign` would add fifteen crates for these four functions.
#[derive(Debug)]
struct Ring;

fn array<const BYTES: usize>(hash: impl AsRef<[u8]>) -> reqsign_core::Result<[u8; BYTES]> {
    Ok(std::array::from_fn(|at| hash.as_ref()[at]))
}

impl CryptoProvider for Ring {
    fn sha1(&self, input: &[u8]) -> reqsign_core::Result<[u8; 20]> {
        array(digest::digest(&digest::SHA1_FOR_LEGACY_USE_ONLY, input))
    }

    fn sha256(&self, input: &[u8]) -> reqsign_core::Result<[u8; 32]> {
        array(digest::digest(&digest::SHA256, input))
    }

    fn hmac_sha1(&self, key: &[u8], input: &[u8]) -> reqsign_core::Result<[u8; 20]> {
        array(hmac::sign(&hmac::Key::new(hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY, key), input))
    }

    fn hmac_sha256(&self, key: &[u8], input: &[u8]) -> reqsign_core::Result<[u8; 32]> {
        array(hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), input))
    }
}

/// Finds credentials, and keeps them while they are valid.
#[derive(Debug)]
pub struct Credentials {
    profile: Option<String>,
    context: Context,
    provider: DefaultCredentialProvider,
    last: Mutex<Option<(Credential, Instant)>>,
}

impl Credentials {
    /// With a profile, uses its keys, role, single sign-on or `credential_process`. Without one, uses the first credentials
    /// that AWS's own tools would find, from the variables to the instance's role.
    pub fn new(profile: Option<&str>) -> io::Result<Self> {
        _ = lancer_tls::cryptography().install_default();
        let client =
            reqwest::Client::builder().timeout(Duration::from_secs(30)).build().map_err(io::Error::other)?;
        let context = Context::new()
            .with_env(OsEnv)
            .with_file_read(LocalFiles)
            .with_http_send(reqsign_http_send_reqwest::ReqwestHttpSend::new(client))
            .with_command_execute(reqsign_command_execute_tokio::TokioCommandExecute)
            .with_crypto(Ring);
        let provider = match (profile, DefaultCredentialProvider::builder()) {
            // A profile that is named and lacks credentials must not fall back on another identity.
            (Some(name), all) => all.with_profile(name).no_env().no_web_identity().no_ecs().no_imds(),
            (None, all) => all,
        };
        Ok(Self {
            profile: profile.map(str::to_owned),
            context,
            provider: provider.build(),
            last: Mutex::default(),
        })
    }

    /// The region and the endpoint that its profile names.
    pub fn region_and_endpoint(&self) -> [Option<String>; 2] {
        let load = |name| SharedConfig::new().with_profile(name).load(&self.context).now_or_never()?.ok();
        let settings = self.profile.as_ref().and_then(load);
        settings.map_or([None, None], |found| {
            [found.region(), found.endpoint_url()].map(|text| text.map(str::to_owned))
        })
    }

    /// The current credentials. A failure to find any is `PermissionDenied`.
    pub async fn get(&self) -> io::Result<Credential> {
        let mut last = self.last.lock().await;
        if let Some((credential, _)) =
            last.as_ref().filter(|(credential, at)| credential.is_valid() && at.elapsed() < MAX_AGE)
        {
            return Ok(credential.clone());
        }
        let lacking = |cause: String| {
            let message = match &self.profile {
                Some(name) => format!("the AWS profile {name} gives no credentials{cause}"),
                None => format!(
                    "there are no AWS credentials{cause}; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE"
                ),
            };
            io::Error::new(io::ErrorKind::PermissionDenied, message)
        };
        let found = self
            .provider
            .provide_credential(&self.context)
            .await
            .map_err(|error| lacking(format!(": {error}")))?;
        Ok(last.insert((found.ok_or_else(|| lacking(String::new()))?, Instant::now())).0.clone())
    }
}
