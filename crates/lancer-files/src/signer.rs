//! Signing requests to other services of AWS, with the credentials that S3 would get.

use std::collections::BTreeMap;
use std::io;

use object_store::aws::{AmazonS3, AwsAuthorizer};
use object_store::client::HttpRequest;

use crate::remote::{plain, s3};

/// Adds AWS Signature Version 4 to requests.
#[derive(Debug)]
pub struct Signer {
    client: AmazonS3,
    service: String,
    region: String,
}

impl Signer {
    /// `properties` are those of an S3 store.
    pub fn new(properties: &BTreeMap<String, String>, service: &str, region: &str) -> io::Result<Self> {
        Ok(Self { client: s3("unused", properties)?, service: service.into(), region: region.into() })
    }

    /// Signs a request whose headers and body are final.
    pub async fn sign(&self, request: &mut reqwest::Request) -> io::Result<()> {
        let credential = self.client.credentials().get_credential().await.map_err(plain)?;
        let body = request.body().and_then(reqwest::Body::as_bytes).unwrap_or_default();
        let mut signed = HttpRequest::new(body.to_vec().into());
        *signed.uri_mut() = request.url().as_str().parse().map_err(io::Error::other)?;
        (*signed.method_mut(), *signed.headers_mut()) = (request.method().clone(), request.headers().clone());
        AwsAuthorizer::new(&credential, &self.service, &self.region)
            .try_authorize(&mut signed, None)
            .map_err(plain)?;
        *request.headers_mut() = std::mem::take(signed.headers_mut());
        Ok(())
    }
}
