// An OpenID Connect provider on loopback, for the clients `ops` and `dev`. It makes new keys each time it starts.
// The resource `urn:AUDIENCE:ALGORITHM` chooses a token's audience and signature.
//
// usage: node provider.cjs PORT
"use strict";

const { generateKeyPairSync } = require("node:crypto");

async function main() {
  const { default: Provider } = await import(require.resolve("oidc-provider"));
  const port = Number(process.argv[2]);
  const keys = [
    generateKeyPairSync("rsa", { modulusLength: 2048 }),
    generateKeyPairSync("ec", { namedCurve: "P-256" }),
    generateKeyPairSync("ed25519"),
  ].map((pair) => pair.privateKey.export({ format: "jwk" }));
  const clients = ["ops", "dev"].map((name) => ({
    client_id: name,
    client_secret: "secret",
    grant_types: ["client_credentials"],
    response_types: [],
    redirect_uris: [],
  }));

  const provider = new Provider(`http://127.0.0.1:${port}`, {
    clients,
    jwks: { keys },
    extraTokenClaims: (_context, token) => ({ groups: [token.clientId] }),
    features: {
      clientCredentials: { enabled: true },
      devInteractions: { enabled: false },
      resourceIndicators: {
        enabled: true,
        getResourceServerInfo(_context, resource) {
          const [, audience, alg] = resource.split(":");
          return { audience, scope: "", accessTokenFormat: "jwt", jwt: { sign: { alg } } };
        },
      },
    },
  });
  provider.listen(port, "127.0.0.1");
}

main();
