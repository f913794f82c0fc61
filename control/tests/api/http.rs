//! The API, by plain HTTP requests.

use reqwest::{Certificate, RequestBuilder};
use serde_json::{Value, json};

use crate::Platform;

const FISSION: &str = "/apis/fission.io/v1/namespaces/default";

/// The status, and the body as JSON or else as a string.
async fn answer(request: RequestBuilder) -> (u16, Value) {
    let response = request.send().await.unwrap();
    let status = response.status().as_u16();
    let text = response.text().await.unwrap();
    (status, serde_json::from_str(&text).unwrap_or(text.into()))
}

impl Platform {
    fn anonymous(&self, method: &str, path: &str) -> RequestBuilder {
        let ca = Certificate::from_pem(&std::fs::read(self.home.ca_certificate()).unwrap()).unwrap();
        let client = reqwest::Client::builder().no_proxy().tls_certs_only([ca]).build().unwrap();
        client.request(method.parse().unwrap(), format!("https://{}{path}", self.home.api_address().unwrap()))
    }

    fn request(&self, method: &str, path: &str) -> RequestBuilder {
        self.anonymous(method, path).bearer_auth(self.home.credentials().unwrap().token)
    }

    pub(crate) async fn get(&self, path: &str) -> (u16, Value) {
        answer(self.request("GET", path)).await
    }

    async fn send(&self, method: &str, path: &str, body: &Value) -> (u16, Value) {
        answer(self.request(method, path).json(body)).await
    }
}

fn route(name: &str) -> Value {
    let target = json!({"type": "name", "name": "hello", "functionweights": null});
    json!({"metadata": {"name": name}, "status": {}, "spec": {
        "host": "", "relativeurl": "/hello", "prefix": "", "method": "", "methods": ["GET"], "functionref": target,
        "ingressconfig": {"annotations": null, "path": "/hello", "host": "*", "tls": ""},
    }})
}

#[tokio::test]
async fn only_the_token_opens_it() {
    let platform = Platform::start().await;
    let feed_token = platform.home.credentials().unwrap().feed_token;
    let proxied = "/api/v1/namespaces/fission/services/storagesvc:80/proxy/v1/archive?id=a%2Fb";
    for path in ["/", "/version", "/api/v1/secrets", "/v2/functions", "/proxy/storage/v1/archive", proxied] {
        assert_eq!(answer(platform.anonymous("GET", path)).await.0, 401, "{path}");
        assert_eq!(answer(platform.anonymous("GET", path).bearer_auth(&feed_token)).await.0, 401, "{path}");
        assert_eq!(platform.get(path).await.0, 200, "{path}");
    }
    assert_eq!(platform.get(proxied).await.1, "GET /v1/archive?id=a%2Fb");
    assert_eq!(answer(platform.anonymous("POST", "/v1/archive")).await.1, "POST /v1/archive");
}

#[tokio::test]
async fn serves_what_fissions_cli_reads() {
    let platform = Platform::start().await;
    let count = async |path| platform.get(path).await.1["items"].as_array().unwrap().len();
    assert_eq!(count("/api/v1/services?labelSelector=application%3Dfission-storage").await, 1);
    assert_eq!(
        count("/api/v1/pods?labelSelector=functionName%3Dhello%2CfunctionNamespace%3Ddefault").await,
        1
    );
    assert_eq!(count("/api/v1/namespaces/default/pods?labelSelector=functionName%3Dother").await, 0);
    assert_eq!(platform.get("/apis/apps/v1/namespaces/fission/deployments/workflow").await.0, 200);
    assert_eq!(platform.get("/apis/apps/v1/namespaces/fission/deployments/executor").await.0, 200);

    let secret = platform.get("/api/v1/namespaces/fission/secrets/fission-internal-auth").await.1;
    let secret: fissile_resources::Secret = serde_json::from_value(secret).unwrap();
    assert_eq!(
        secret.data.unwrap()["secret"].0,
        platform.home.credentials().unwrap().internal_secret.as_bytes()
    );

    let log =
        async |query| platform.get(&format!("/api/v1/namespaces/default/pods/python-1/log?{query}")).await;
    assert_eq!(log("container=python&sinceTime=1970-01-01T00%3A00%3A02Z").await.1, "line 2\nline 3\n");
    assert_eq!(log("tailLines=1&timestamps=true").await.1, "1970-01-01T00:00:03.000000000Z line 3\n");
    assert_eq!(log("tailLines=few").await.0, 400);
    assert_eq!(platform.get("/api/v1/namespaces/default/pods/gone/log").await.1["reason"], "NotFound");
}

#[tokio::test]
async fn refuses_bad_writes_and_names_the_cause() {
    let platform = Platform::start().await;
    let routes = format!("{FISSION}/httptriggers");
    let post = async |pointer: &str, value: Value| {
        let mut object = route("r");
        *object.pointer_mut(pointer).unwrap() = value;
        platform.send("POST", &routes, &object).await
    };
    let (code, status) = post("/spec/relativeurl", "/{".into()).await;
    assert_eq!((code, &status["details"]["causes"][0]["field"]), (422, &json!("spec.relativeurl")));
    assert_eq!(post("/metadata", json!({"name": "r", "namespace": "other"})).await.0, 400);
    assert_eq!(post("", json!([])).await.0, 400);
    let nested = |depth| (0..depth).fold(json!(1), |inner, _| json!({"a": inner}));
    assert_eq!(post("/spec/ingressconfig", nested(100)).await.0, 422);
    assert_eq!(post("/spec/ingressconfig", nested(200)).await.0, 400);
    assert_eq!(post("/spec/ingressconfig/tls", "x".repeat(2 << 20).into()).await.0, 413);
    assert_eq!(post("/spec/ingressconfig/tls", "x".repeat(3 << 20).into()).await.0, 413);
    assert_eq!(post("/spec/host", "".into()).await.0, 201);

    let patch = async |type_: &str, body: Value| {
        let request = platform.request("PATCH", &format!("{routes}/r"));
        answer(request.header("content-type", format!("application/{type_}+json")).body(body.to_string()))
            .await
            .0
    };
    let doubling = (0..40).map(|n| json!({"op": "copy", "from": "/spec", "path": format!("/spec/c{n}")}));
    assert_eq!(patch("json-patch", doubling.collect()).await, 413);
    assert_eq!(patch("merge-patch", json!({"metadata": {"name": "other"}})).await, 400);
    assert_eq!(patch("merge-patch", json!({"metadata": {"resourceVersion": "1"}})).await, 409);
    assert_eq!(patch("merge-patch", json!(7)).await, 400);
    assert_eq!(platform.get(&format!("{routes}/r")).await.1["metadata"]["generation"], 1);
    let expired = platform.get(&format!("{routes}?watch=true&resourceVersion=999")).await;
    assert_eq!((expired.0, &expired.1["reason"]), (410, &json!("Expired")));
}

#[tokio::test]
async fn the_controller_api_shows_the_same_objects() {
    let platform = Platform::start().await;
    let (code, metadata) = platform.send("POST", "/v2/triggers/http", &route("r")).await;
    assert_eq!(code, 201);
    let (_, mut stored) = platform.get(&format!("{FISSION}/httptriggers/r")).await;
    assert_eq!(stored["metadata"], metadata);
    assert_eq!(platform.get("/v2/triggers/http").await.1, json!([stored]));
    assert_eq!(platform.get("/v2/triggers/http?namespace=other").await.1, json!([]));
    assert_eq!(platform.send("POST", "/v2/triggers/http", &route("twin")).await.0, 409);

    stored["spec"]["keepPrefix"] = true.into();
    assert_eq!(platform.send("PUT", "/v2/triggers/http/r", &stored).await.1["generation"], 2);
    assert_eq!(platform.send("DELETE", "/v2/triggers/http/r", &Value::Null).await, (200, json!("")));
    assert_eq!(platform.get("/v2/triggers/http/r").await, (404, json!("httptrigger \"r\" not found\n")));
    assert_eq!(platform.send("POST", "/v2/triggers/http", &route("")).await.0, 400);

    let spec = json!({"environment": {"name": "e"}, "deployment": {"literal": "aGk="}, "package": {"packageref": {"name": "p"}}});
    let object = json!({"metadata": {"name": "hello"}, "spec": spec});
    platform.send("POST", "/v2/packages", &object).await;
    platform.send("POST", "/v2/functions", &object).await;
    assert_eq!(platform.get("/v2/packages/hello?raw=1").await.1, "hi");
    assert_eq!(platform.get("/v2/packages/hello").await.1["status"]["buildstatus"], "none");
    assert_eq!(platform.get("/v2/functions/hello/pods").await.1[0]["metadata"]["name"], "python-1");
    assert_eq!(platform.get("/v2/secrets/none").await.0, 404);
    assert!(platform.get("/v2/apidocs.json").await.1["paths"]["/v2/watches/{name}"]["delete"].is_object());
}
