//! The bundled runtimes, and the image names that select them.

use std::fmt;

use crate::image_name::ImageName;

/// Words that may follow `-env` or `-builder` in a stock image's name, to say what it is based on.
const BASE_IMAGES: [&str; 8] =
    ["alpine", "bookworm", "bullseye", "buster", "debian", "slim", "trixie", "ubuntu"];

/// Fission's Node.js images have Express 5 from this Node.js and this tag on.
const FIRST_NODE_WITH_EXPRESS_5: u32 = 22;
const FIRST_TAG_WITH_EXPRESS_5: (u32, u32) = (1, 33);

/// One of Fissile's own runtimes. All but [`Wasm`](Self::Wasm) ship inside the binary.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Runtime {
    /// Python, with Flask.
    Python,
    /// Python, with FastAPI.
    PythonFastApi,
    /// Node.js, with Express.
    Node,
    /// Go plugins.
    Go,
    /// Scripts and native executables, run once per request.
    Binary,
    /// Any HTTP server, which the package's own command starts.
    Server,
    /// WebAssembly: `wasi:http` components and WASI commands.
    Wasm,
}

impl Runtime {
    /// The runtime that stands in for a stock image, such as `ghcr.io/fission/node-env-22:tag`, or
    /// for one of Fissile's own. Other images give `None`, since they may hold anything.
    pub fn for_image(image: &str) -> Option<Self> {
        Self::for_stock_image(image, "-env")
    }

    /// The runtime whose build script stands in for a builder image, such as `fission/go-builder`.
    pub fn for_builder_image(image: &str) -> Option<Self> {
        Self::for_stock_image(image, "-builder")
    }

    /// What comes before `-env` in its image names, such as `python` or `node`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Python => "python",
            Self::PythonFastApi => "python-fastapi",
            Self::Node => "node",
            Self::Go => "go",
            Self::Binary => "binary",
            Self::Server => "server",
            Self::Wasm => "wasm",
        }
    }

    /// Whether its interpreter is Python.
    pub fn is_python(self) -> bool {
        matches!(self, Self::Python | Self::PythonFastApi)
    }

    /// Whether it keeps the functions on one host apart, and enforces their limits itself.
    pub fn is_sandboxed(self) -> bool {
        self == Self::Wasm
    }

    /// A stock image's repository is `<language>[version]<role>[-variant]`, as in `python3-env-3.11-slim`.
    fn for_stock_image(image: &str, role: &str) -> Option<Self> {
        let name = ImageName::parse(image)?;
        if !matches!(name.owner.as_str(), "fission" | "fissile") {
            return None;
        }

        let (versioned_language, after_role) = name.repository.split_once(role)?;
        let variant = if after_role.is_empty() { "" } else { after_role.strip_prefix('-')? };
        // A server's image always holds more than the runtime, and may say what, as `server-env-ruby` does.
        if versioned_language == "server" {
            return Some(Self::Server);
        }
        // Any other word, such as `tensorflow`, means that the image holds more than the runtime.
        if !variant.split_terminator('-').all(is_version_or_base_image) {
            return None;
        }

        let is_part_of_version = |character: char| matches!(character, '0'..='9' | '.' | '-');
        match versioned_language.trim_end_matches(is_part_of_version) {
            // Python 2 code would fail on Python 3 in ways that don't name the cause.
            "python" if versioned_language.starts_with("python2") || variant.starts_with('2') => None,
            "python" => Some(Self::Python),
            "python-fastapi" => Some(Self::PythonFastApi),
            "node" | "nodejs" => Some(Self::Node),
            "go" | "golang" => Some(Self::Go),
            "binary" => Some(Self::Binary),
            "wasm" => Some(Self::Wasm),
            _ => None,
        }
    }
}

/// Whether this names one of Fission's Node.js images from before Express 5.
pub(crate) fn has_express_4(image: &str) -> bool {
    let Some(name) = ImageName::parse(image) else { return false };
    if name.owner != "fission" || Runtime::for_image(image) != Some(Runtime::Node) {
        return false;
    }

    let has_old_node = match numbers_in(&name.repository)[..] {
        [node_major, ..] => node_major < FIRST_NODE_WITH_EXPRESS_5,
        [] => false,
    };
    let has_old_tag = match numbers_in(&name.tag)[..] {
        [major, minor, ..] => (major, minor) < FIRST_TAG_WITH_EXPRESS_5,
        _ => false,
    };
    has_old_node || has_old_tag
}

fn numbers_in(text: &str) -> Vec<u32> {
    let runs_of_digits = text.split(|character: char| !character.is_ascii_digit());
    runs_of_digits.filter_map(|digits| digits.parse().ok()).collect()
}

fn is_version_or_base_image(word: &str) -> bool {
    let is_version = word.trim_start_matches('v').starts_with(|character: char| character.is_ascii_digit());
    is_version || BASE_IMAGES.contains(&word)
}

impl fmt::Display for Runtime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Python => "Python",
            Self::PythonFastApi => "FastAPI",
            Self::Node => "Node.js",
            Self::Go => "Go",
            Self::Binary => "binary",
            Self::Server => "server",
            Self::Wasm => "WebAssembly",
        })
    }
}

#[cfg(test)]
mod tests {
    use super::Runtime::{self, Binary, Go, Node, Python, PythonFastApi, Server, Wasm};

    #[test]
    fn stock_names_select_a_runtime() {
        for (image, runtime) in [
            ("fission/python-env", Python),
            ("fission/python3-env:0.4.0", Python),
            ("docker.io/fission/python-env-3.11", Python),
            ("localhost:5000/fissile/python-env:test", Python),
            ("ghcr.io/fission/node-env-22:1.32.5", Node),
            ("ghcr.io/fission/node-env-debian@sha256:0a1b", Node),
            ("mirror.test/hub/fission/nodejs-env:v1@sha256:0a1b", Node),
            ("ghcr.io/fission/python-fastapi-env:1.0", PythonFastApi),
            ("fission/go-env-1.12:1.5.0", Go),
            ("fission/binary-env:latest", Binary),
            ("fissile/server-env", Server),
            ("registry.test/fissile/server-env-ruby:3", Server),
            ("fissile/wasm-env", Wasm),
        ] {
            assert_eq!(Runtime::for_image(image), Some(runtime), "{image}");
            assert_eq!(Runtime::for_builder_image(image), None, "{image}");
            assert_eq!(Runtime::for_builder_image(&image.replace("-env", "-builder")), Some(runtime));
        }
    }

    #[test]
    fn only_fissions_old_node_images_have_express_4() {
        for image in
            ["fission/node-env-16", "ghcr.io/fission/node-env:1.32.4", "fission/node-env-12.16:latest"]
        {
            assert!(super::has_express_4(image), "{image}");
        }
        for image in [
            "localhost:5000/fission/node-env",
            "fission/node-env-22:1.34.2@sha256:0a1",
            "fissile/node-env:0.1.0",
            "fission/go-env-1.12:1.5.0",
        ] {
            assert!(!super::has_express_4(image), "{image}");
        }
    }

    #[test]
    fn other_images_select_none() {
        for image in [
            "",
            "python-env",
            "acme/python-env",
            "fission/python-env-2.7",
            "fission/python-env-tensorflow",
            "fission/python-environment",
            "fission/jvm-env",
        ] {
            assert_eq!(Runtime::for_image(image), None, "{image}");
        }
    }
}
