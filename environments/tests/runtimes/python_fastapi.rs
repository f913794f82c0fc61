//! The `python-fastapi` environment: Fission's handlers, and applications on its FastAPI.

use fissile_environments::Runtime::PythonFastApi;
use serde_json::json;

use crate::python_apps::{MOUNTED, parsed};
use crate::support::{Host, request};

#[tokio::test]
async fn a_handler_takes_fastapis_request_by_any_method() {
    let source = "
import datetime, logging
from fastapi import HTTPException, Request, Response
async def main(request: Request):
    logging.info('called')
    if request.url.path == '/refuse': raise HTTPException(418, 'tea')
    if request.url.path == '/raise': 1 / 0
    if request.url.path == '/plain': return Response('text', 201)
    return dict(method=request.method, url=str(request.url), body=await request.json(), day=datetime.date(2000, 1, 2))";
    let host = Host::running(PythonFastApi, source).await;
    for method in ["POST", "PATCH", "PROPFIND"] {
        let reply = parsed(host.send(request(method, "/docs?a=b", &MOUNTED, "[1]")).await);
        let url = "http://function.test/docs?a=b";
        assert_eq!(reply, json!({"method": method, "url": url, "body": [1], "day": "2000-01-02"}));
    }
    for (path, status) in [("/refuse", 418), ("/raise", 500), ("/plain", 201), ("/healthz", 200)] {
        assert_eq!(host.get(path).await.status, status, "{path}");
    }
    assert_eq!(host.log().matches(" - INFO - called\n").count(), 6, "{}", host.log());
}

#[tokio::test]
async fn a_plain_handler_does_not_hold_up_others() {
    let source =
        "import threading\nboth = threading.Barrier(2)\ndef main(request):\n    both.wait()\n    return 1";
    let host = Host::running(PythonFastApi, source).await;
    let (first, second) = tokio::join!(host.get("/"), host.get("/"));
    assert_eq!([first.ok(), second.ok()], ["1"; 2]);
}

#[tokio::test]
async fn handlers_can_share_a_host() {
    let host = Host::start_many(PythonFastApi).await;
    for name in ["1", "2"] {
        let source = format!("async def main(request): return {name}");
        host.load_folder(&[("main.py", &source)], "", name).await.ok();
    }
    for name in ["1", "2", "1"] {
        assert_eq!(host.select(name).await.ok(), name);
    }
    host.post_json("/v2/unload", &json!({"selector": "1"})).await.ok();
    assert_eq!(host.select("1").await.status, 500);
}

#[tokio::test]
async fn an_application_works_behind_a_prefix() {
    let source = "
import fastapi, uvicorn
app = fastapi.FastAPI()
@app.get('/items/')
def items(request: fastapi.Request): return str(request.url_for('items'))
uvicorn.run(app)";
    let host = Host::running(PythonFastApi, source).await;
    let mounted = [("x-forwarded-prefix", "/shop"), MOUNTED[1], MOUNTED[2]];
    let get = async |path| host.send(request("GET", path, &mounted, "")).await;
    assert_eq!(parsed(get("/items/").await), "https://shop.test/shop/items/");
    assert_eq!(get("/items").await.headers["location"], "https://shop.test/shop/items/");
    assert!(get("/docs").await.ok().contains("'/shop/openapi.json'"));
    assert!(host.log().contains("uvicorn.run() is skipped"), "{}", host.log());
}

#[tokio::test]
async fn a_failed_lifespan_names_its_cause() {
    let source = "
import contextlib, fastapi
@contextlib.asynccontextmanager
async def lifespan(app):
    raise ValueError('no database')
    yield
app = fastapi.FastAPI(lifespan=lifespan)";
    let host = Host::start(PythonFastApi).await;
    let expected = ["File \"main.py\", line 5", "ValueError: no database"];
    host.load_folder(&[("main.py", source)], "", "").await.failure(&expected);
}
