//! Signing in to a real broker with tokens from a real provider.

use std::io::Write;

use crate::services::{Down, Service, kafka};
use crate::*;

#[test]
fn oauth_tokens_are_renewed_as_they_expire_and_a_wrong_secret_is_named_and_not_shown() {
    let dirs = [(); 2].map(|()| TempDir::new().unwrap());
    let _down = dirs.each_ref().map(|dir| Down(dir.path()));
    let (provider, broker) =
        (Service::Oidc.up(dirs[0].path()).unwrap(), Service::Kafka.up(dirs[1].path()).unwrap());
    let (issuer, package) = (&provider["OIDC_ISSUER"], "org.apache.kafka.common.security.oauthbearer");
    let settings = format!(
        "sasl.enabled.mechanisms=OAUTHBEARER
        listener.name.sasl_ssl.oauthbearer.sasl.jaas.config={package}.OAuthBearerLoginModule required;
        listener.name.sasl_ssl.oauthbearer.sasl.server.callback.handler.class={package}.OAuthBearerValidatorCallbackHandler
        sasl.oauthbearer.jwks.endpoint.url={issuer}/jwks
        sasl.oauthbearer.expected.audience=kafka
        sasl.oauthbearer.clock.skew.seconds=1
        connections.max.reauth.ms=60000"
    );
    let file = std::fs::File::options().append(true).open(dirs[1].path().join("broker-0.properties"));
    file.unwrap().write_all(settings.as_bytes()).unwrap();
    let allowed = format!("-Dorg.apache.kafka.sasl.oauthbearer.allowed.urls={issuer}/jwks");
    kafka::restart(dirs[1].path(), 1, &[("JAVA_TOOL_OPTIONS", allowed)]).unwrap();

    let start = format!("kafka://{}?ssl.ca.location={}", broker["KAFKA_SECURE_BROKERS"], broker["KAFKA_CA"]);
    let url = |secret: &str| {
        let prefix = "sasl.oauthbearer";
        format!(
            "{start}&sasl.mechanism=OAUTHBEARER&{prefix}.token.endpoint.url={issuer}/token&{prefix}.scope=topics&{prefix}.client.id=kafka&{prefix}.client.secret={secret}"
        )
    };
    let refused = Outcome::of(Server::stopped().serve().args(["--buffer", &url("s3cr3t")]), b"");
    assert!(!refused.stderr.contains("s3cr3t"));
    refused.fails_with("the OAuth provider gave no token: 401 Unauthorized invalid_client");

    // This broker is not MSK, but it reads the same exchange as far as the token.
    let mut iam = Server::stopped().serve();
    iam.args(["--buffer", &format!("{start}&sasl.mechanism=AWS_MSK_IAM&aws.region=eu-west-1")]);
    iam.envs([("AWS_ACCESS_KEY_ID", "AKIDEXAMPLE"), ("AWS_SECRET_ACCESS_KEY", "only-for-tests")])
        .env_remove("AWS_PROFILE");
    Outcome::of(&mut iam, b"").fails_with(r#"the broker refused the token: {"status":"invalid_token""#);

    let mut server = Server::stopped();
    server.start(&["--buffer", &url("only%20for+tests")]);
    // A token lasts four seconds, and the broker then ends its connections.
    let (started, mut sent) = (std::time::Instant::now(), 0);
    while started.elapsed().as_secs() < 10 {
        assert_eq!(server.post("s", &[], numbered(sent..sent + 10)).0, 200);
        server.flush();
        sent += 10;
    }
    server.has_numbers_below(sent);
}
