//! The function that `fissile up --demo` deploys. It is a shell script, so it needs no download.

use anyhow::Result;
use base64::{Engine, engine::general_purpose::STANDARD};
use fissile_resources::{Environment, Function, HttpTrigger, Package, Resource, Store};
use serde_json::{Value, json};

const NAME: &str = "fissile-demo";
const SCRIPT: &str = "#!/bin/sh\necho 'Hello from Fissile!'\n";

pub(crate) async fn deploy(store: &Store) -> Result<()> {
    let own = json!({"namespace": "default", "name": NAME});
    let environment = json!({"version": 3, "runtime": {"image": "fission/binary-env"}, "poolsize": 1});
    create::<Environment>(store, environment).await?;
    let deployment = json!({"type": "literal", "literal": STANDARD.encode(SCRIPT)});
    create::<Package>(store, json!({"environment": own, "deployment": deployment})).await?;
    let strategy = json!({"StrategyType": "execution", "ExecutionStrategy": {"ExecutorType": "poolmgr"}});
    let function = json!({"environment": own, "package": {"packageref": own}, "InvokeStrategy": strategy});
    create::<Function>(store, function).await?;
    let target = json!({"type": "name", "name": NAME});
    create::<HttpTrigger>(store, json!({"relativeurl": "/hello", "methods": ["GET"], "functionref": target}))
        .await
}

/// Leaves an object from an earlier run as it is, since the user may have edited it.
async fn create<T: Resource>(store: &Store, spec: Value) -> Result<()> {
    if store.find::<T>("default", NAME).await?.is_none() {
        let object = json!({"metadata": {"namespace": "default", "name": NAME}, "spec": spec});
        store.create::<T>(&serde_json::from_value(object)?).await?;
    }
    Ok(())
}
