//! Bearer tokens for Amazon MSK's IAM access control. A token is a URL that is presigned with Signature Version 4.

use std::io;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use lancer_aws::{Credential, Credentials};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use ring::{digest, hmac};

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

pub(crate) struct Signer {
    region: String,
    credentials: Credentials,
}

impl Signer {
    /// Without `aws.region`, the region is the one in the brokers' names.
    pub(crate) fn new<'a>(brokers: &str, get: impl Fn(&str) -> Option<&'a str>) -> Result<Self, String> {
        let in_name = brokers.split_once(".amazonaws.com").and_then(|(start, _)| start.rsplit('.').next());
        let region = get("aws.region")
            .or(in_name)
            .ok_or("AWS_MSK_IAM needs aws.region, since the brokers' host names contain no region")?;
        let credentials = Credentials::new(get("aws.profile")).map_err(|error| error.to_string())?;
        Ok(Self { region: region.to_owned(), credentials })
    }

    pub(crate) async fn token(&self) -> io::Result<String> {
        let url = presign(&self.credentials.get().await?, &self.region, lancer_model::now_ms());
        Ok(BASE64_URL_SAFE_NO_PAD.encode(url + "&User-Agent=lancer"))
    }
}

/// Presigns the URL. `reqsign`'s signer reads the system clock, so its result could not be compared with AWS's own.
fn presign(credential: &Credential, region: &str, now_ms: i64) -> String {
    let hash = |text: &str| hex::encode(digest::digest(&digest::SHA256, text.as_bytes()));
    let sign = |key: Vec<u8>, text: &str| {
        hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &key), text.as_bytes()).as_ref().to_vec()
    };

    let time = lancer_model::timestamp(now_ms).strftime("%Y%m%dT%H%M%SZ").to_string();
    let (host, scope) = (
        format!("kafka.{region}.amazonaws.com"),
        format!("{}/{region}/kafka-cluster/aws4_request", &time[..8]),
    );
    let who = format!("{}/{scope}", credential.access_key_id);
    // In the order of their names.
    let parameters = [
        ("Action", Some("kafka-cluster:Connect")),
        ("X-Amz-Algorithm", Some("AWS4-HMAC-SHA256")),
        ("X-Amz-Credential", Some(&who)),
        ("X-Amz-Date", Some(&time)),
        ("X-Amz-Expires", Some("900")),
        ("X-Amz-Security-Token", credential.session_token.as_deref()),
        ("X-Amz-SignedHeaders", Some("host")),
    ];
    let pair = |(name, value): (&str, Option<&str>)| {
        Some(format!("{name}={}", utf8_percent_encode(value?, RESERVED)))
    };
    let query = Vec::from_iter(parameters.into_iter().filter_map(pair)).join("&");
    let request = format!("GET\n/\n{query}\nhost:{host}\n\nhost\n{}", hash(""));
    let key = scope.split('/').fold(format!("AWS4{}", credential.secret_access_key).into_bytes(), sign);
    let signature = sign(key, &format!("AWS4-HMAC-SHA256\n{time}\n{scope}\n{}", hash(&request)));
    format!("https://{host}/?{query}&X-Amz-Signature={}", hex::encode(signature))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The signatures are those that AWS's `aws-msk-iam-sasl-signer-python` gives for these keys at this time.
    #[test]
    fn a_token_is_signed_as_by_the_signer_of_aws() {
        for (session_token, signature) in [
            (None, "1ee6d74e5161c1e49f5392462a274ea32c9be402ffc4afab65e79936a8637d1b"),
            (
                Some("a b/c+d=~é".to_owned()),
                "e04277192f5471b8e2d7ef5980cce3db53c5162c6475d699d12e11de1bfc269f",
            ),
        ] {
            let credential = Credential {
                access_key_id: "AKIDEXAMPLE".into(),
                secret_access_key: "only/for+tests".into(),
                session_token,
                ..Credential::default()
            };
            let url = presign(&credential, "eu-west-1", 1_796_112_000_000);
            assert!(
                url.starts_with("https://kafka.eu-west-1.amazonaws.com/?Action=kafka-cluster%3AConnect&"),
                "{url}"
            );
            assert_eq!(url.split_once("&X-Amz-Signature=").unwrap().1, signature);
        }
    }

    #[test]
    fn the_region_is_read_from_a_brokers_name() {
        let region = |brokers| Signer::new(brokers, |_| None).map(|signer| signer.region);
        assert_eq!(region("b-1.logs.abc.c2.kafka.us-east-2.amazonaws.com:9098").unwrap(), "us-east-2");
        assert_eq!(
            region("boot-x.c3.kafka-serverless.cn-north-1.amazonaws.com.cn:9098").unwrap(),
            "cn-north-1"
        );
        assert!(region("kafka.internal:9098").unwrap_err().contains("aws.region"));
    }
}
