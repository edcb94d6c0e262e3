// A real OpenID Connect provider on loopback, for tests: `node provider.js PORT`.
//
// Anyone can sign in by giving a name. `ana.web.staff` is ana@example.com, in the groups web and staff.
// The client `lancer` is public and must use PKCE. The client `kafka` gets short-lived tokens by its secret.
import { generateKeyPairSync } from "node:crypto";
import { createServer } from "node:http";

import Provider from "oidc-provider";

const port = Number(process.argv[2]);
const issuer = `http://127.0.0.1:${port}`;
const key = generateKeyPairSync("rsa", { modulusLength: 2048 }).privateKey.export({ format: "jwk" });

const provider = new Provider(issuer, {
  jwks: { keys: [{ ...key, kid: "only", alg: "RS256", use: "sig" }] },
  cookies: { keys: ["only-for-tests"] },
  claims: { email: ["email", "email_verified"], groups: ["groups"] },
  clients: [
    // A native client may be sent back to any port on loopback.
    {
      client_id: "lancer",
      application_type: "native",
      token_endpoint_auth_method: "none",
      redirect_uris: ["http://127.0.0.1/login"],
    },
    {
      client_id: "kafka",
      client_secret: "only for+tests",
      grant_types: ["client_credentials"],
      response_types: [],
    },
  ],
  features: {
    devInteractions: { enabled: false },
    clientCredentials: { enabled: true },
    resourceIndicators: {
      defaultResource: (_, client) => (client.clientId === "kafka" ? "urn:kafka" : undefined),
      getResourceServerInfo: () => ({
        scope: "topics",
        audience: "kafka",
        accessTokenFormat: "jwt",
        accessTokenTTL: 4,
      }),
    },
  },
  findAccount: (_, id) => {
    const [name, ...groups] = id.split(".");
    return {
      accountId: id,
      claims: () => ({ sub: id, email: `${name}@example.com`, email_verified: true, groups }),
    };
  },
  renderError: (context, out) => {
    context.body = out;
  },
});

async function interact(request, response) {
  const { params } = await provider.interactionDetails(request, response);
  const accountId = new URL(request.url, issuer).searchParams.get("user");
  if (accountId === null) {
    response.setHeader("content-type", "text/html");
    return response.end("<form><label>User <input name=user></label><button>Continue</button></form>");
  } else if (accountId === "") {
    return provider.interactionFinished(request, response, {
      error: "access_denied",
      error_description: "no user",
    });
  }
  const grant = new provider.Grant({ accountId, clientId: params.client_id });
  grant.addOIDCScope(params.scope);
  return provider.interactionFinished(request, response, {
    login: { accountId },
    consent: { grantId: await grant.save() },
  });
}

const others = provider.callback();
createServer((request, response) =>
  request.url.startsWith("/interaction/")
    ? interact(request, response).catch((error) => response.writeHead(400).end(String(error)))
    : others(request, response),
).listen(port, "127.0.0.1", () => console.log(`listening as ${issuer}`));
