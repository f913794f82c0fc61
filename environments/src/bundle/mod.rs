//! The runtimes' files, embedded in the binary.

mod files;
mod node;
mod python;

pub(crate) use files::Bundle;
use files::bundle;
pub(crate) use node::*;
pub(crate) use python::*;

use crate::runtime::Runtime;

pub(crate) const GO: Bundle =
    bundle!("go": "go.mod", "host.go", "load.go", "main.go", "slots.go", "variables.go");

pub(crate) fn build_script(runtime: Runtime) -> &'static str {
    match runtime {
        Runtime::Python | Runtime::PythonFastApi => include_str!("../../build/python.py"),
        Runtime::Node => include_str!("../../build/node.sh"),
        Runtime::Go => include_str!("../../build/go.sh"),
        Runtime::Binary | Runtime::Server | Runtime::Wasm => include_str!("../../build/binary.sh"),
    }
}
