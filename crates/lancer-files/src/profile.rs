//! S3 credentials from a profile of `~/.aws`: its keys, its role, its single sign-on, or its `credential_process`.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey, AwsCredential};
use reqsign_aws_core::{Credential, DefaultCredentialProvider, SharedConfig};
use reqsign_core::crypto::CryptoProvider;
use reqsign_core::{Context, FileRead, OsEnv, ProvideCredential, SigningCredential};
use ring::{digest, hmac};
use tokio::sync::Mutex;
use tokio::time::Instant;

/// Credentials are read again this often, since a login may have replaced them.
const MAX_AGE: Duration = Duration::from_secs(300);

/// The files are small and local, and the region is needed where nothing can be awaited.
#[derive(Debug)]
struct LocalFiles;

impl FileRead for LocalFiles {
    async fn file_read(&self, path: &str) -> reqsign_core::Result<Vec<u8>> {
        std::fs::read(path)
            .map_err(|error| reqsign_core::Error::unexpected("cannot read a file").with_source(error))
    }
}

/// The provider that comes with `reqsign` would add fifteen crates for these four functions.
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

#[derive(Debug)]
struct Profile {
    name: String,
    context: Context,
    provider: DefaultCredentialProvider,
    last: Mutex<Option<(Credential, Instant)>>,
}

/// Has a client use a profile, with its region and endpoint unless it has been given those.
pub(crate) fn apply(mut builder: AmazonS3Builder, name: &str) -> io::Result<AmazonS3Builder> {
    let client =
        reqwest::Client::builder().timeout(Duration::from_secs(30)).build().map_err(io::Error::other)?;
    let context = Context::new()
        .with_env(OsEnv)
        .with_file_read(LocalFiles)
        .with_http_send(reqsign_http_send_reqwest::ReqwestHttpSend::new(client))
        .with_command_execute(reqsign_command_execute_tokio::TokioCommandExecute)
        .with_crypto(Ring);
    if let Some(Ok(settings)) = SharedConfig::new().with_profile(name).load(&context).now_or_never() {
        for (key, value) in [
            (AmazonS3ConfigKey::Region, settings.region()),
            (AmazonS3ConfigKey::Endpoint, settings.endpoint_url()),
        ] {
            if let Some(value) = value.filter(|_| builder.get_config_value(&key).is_none()) {
                builder = builder.with_config(key, value);
            }
        }
    }
    // A profile that is named and lacks credentials must not fall back on another identity.
    let provider = DefaultCredentialProvider::builder()
        .with_profile(name)
        .no_env()
        .no_web_identity()
        .no_ecs()
        .no_imds()
        .build();
    Ok(builder.with_credentials(Arc::new(Profile {
        name: name.to_owned(),
        context,
        provider,
        last: Mutex::default(),
    })))
}

#[async_trait::async_trait]
impl object_store::CredentialProvider for Profile {
    type Credential = AwsCredential;

    async fn get_credential(&self) -> object_store::Result<Arc<AwsCredential>> {
        let mut last = self.last.lock().await;
        let (credential, _) =
            match last.take().filter(|(credential, at)| credential.is_valid() && at.elapsed() < MAX_AGE) {
                Some(current) => last.insert(current),
                None => {
                    let lacking = |cause: String| object_store::Error::Unauthenticated {
                        path: String::new(),
                        source: format!("the AWS profile {} gives no credentials{cause}", self.name).into(),
                    };
                    let found = self
                        .provider
                        .provide_credential(&self.context)
                        .await
                        .map_err(|error| lacking(format!(": {error}")))?;
                    last.insert((found.ok_or_else(|| lacking(String::new()))?, Instant::now()))
                }
            };
        let Credential { access_key_id: key_id, secret_access_key: secret_key, session_token: token, .. } =
            credential.clone();
        Ok(Arc::new(AwsCredential { key_id, secret_key, token }))
    }
}
