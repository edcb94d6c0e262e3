//! Gives the S3 client the credentials of a profile in `~/.aws`, which it cannot read itself.

use std::io;
use std::sync::Arc;

use lancer_aws::{Credential, Credentials};
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey, AwsCredential};

#[derive(Debug)]
struct Profile(Credentials);

/// Applies a profile to a client, including its region and endpoint unless the client already has them.
pub(crate) fn apply(mut builder: AmazonS3Builder, name: &str) -> io::Result<AmazonS3Builder> {
    let credentials = Credentials::new(Some(name))?;
    let keys = [AmazonS3ConfigKey::Region, AmazonS3ConfigKey::Endpoint];
    for (key, value) in keys.into_iter().zip(credentials.region_and_endpoint()) {
        if let Some(value) = value.filter(|_| builder.get_config_value(&key).is_none()) {
            builder = builder.with_config(key, value);
        }
    }
    Ok(builder.with_credentials(Arc::new(Profile(credentials))))
}

#[async_trait::async_trait]
impl object_store::CredentialProvider for Profile {
    type Credential = AwsCredential;

    async fn get_credential(&self) -> object_store::Result<Arc<AwsCredential>> {
        let lacking = |error: io::Error| object_store::Error::Unauthenticated {
            path: String::new(),
            source: error.to_string().into(),
        };
        let Credential { access_key_id: key_id, secret_access_key: secret_key, session_token: token, .. } =
            self.0.get().await.map_err(lacking)?;
        Ok(Arc::new(AwsCredential { key_id, secret_key, token }))
    }
}
