//! The setting that says what stands for an image on one machine.

use std::str::FromStr;

use fissile_environments::Runtime;

/// The bundled runtimes that a mapping can name.
const RUNTIMES: [Runtime; 6] =
    [Runtime::Python, Runtime::PythonFastApi, Runtime::Node, Runtime::Go, Runtime::Binary, Runtime::Server];

/// Runs something else in place of a runtime or builder image. It parses from `IMAGE=RUNTIME`, where
/// the runtime is `python`, `node`, `go`, `binary` or `server`, and from `IMAGE=COMMAND`.
///
/// An image that is given without a tag or a digest matches with any.
#[derive(Clone, Debug)]
pub struct ImageMapping {
    image: String,
    substitute: ImageSubstitute,
}

/// What runs in place of an image.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum ImageSubstitute {
    Bundled(Runtime),
    /// The words of a command line. There is at least one.
    Command(Vec<String>),
}

impl FromStr for ImageMapping {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (image, target) = match text.split_once('=') {
            Some((image, target)) if !image.trim().is_empty() => (image.trim(), target),
            _ => return Err("expected IMAGE=RUNTIME or IMAGE=COMMAND".into()),
        };

        let runtime = RUNTIMES.into_iter().find(|runtime| runtime.name() == target.trim());
        let substitute = if let Some(runtime) = runtime {
            ImageSubstitute::Bundled(runtime)
        } else if let Some(words) = split_command(target) {
            ImageSubstitute::Command(words)
        } else {
            return Err(format!("{target:?} is not python, node, go, binary, server or a command line"));
        };
        Ok(Self { image: image.to_owned(), substitute })
    }
}

impl ImageMapping {
    fn matches(&self, image: &str) -> bool {
        let Some(rest) = image.trim().strip_prefix(&self.image) else { return false };
        // A colon before a slash begins a registry's port, and not a tag.
        let is_tag_or_digest = rest.starts_with([':', '@']) && !rest.contains('/');
        rest.is_empty() || is_tag_or_digest
    }
}

/// Splits a command line as a shell would. It is `None` if that is empty or has a quote left open.
pub(super) fn split_command(line: &str) -> Option<Vec<String>> {
    shlex::split(line).filter(|words| !words.is_empty())
}

/// What the most exact mapping gives for this image.
pub(super) fn find(mappings: &[ImageMapping], image: &str) -> Option<ImageSubstitute> {
    let matching = mappings.iter().filter(|mapping| mapping.matches(image));
    let most_exact = matching.max_by_key(|mapping| mapping.image.len())?;
    Some(most_exact.substitute.clone())
}

#[cfg(test)]
mod tests {
    use fissile_environments::Runtime;

    use super::{ImageMapping, ImageSubstitute, find};

    #[test]
    fn the_most_exact_name_wins() {
        let texts = ["acme/py:2=python2 'my server.py' a=b", "acme/py=python", "host=node"];
        let mappings = texts.map(|text| text.parse::<ImageMapping>().unwrap());
        for image in ["acme/py", "acme/py:3", "acme/py:22", "acme/py@sha256:0a"] {
            assert_eq!(find(&mappings, image), Some(ImageSubstitute::Bundled(Runtime::Python)), "{image}");
        }
        let command = ["python2", "my server.py", "a=b"].map(String::from);
        assert_eq!(find(&mappings, "acme/py:2"), Some(ImageSubstitute::Command(command.into())));
        for image in ["acme/python", "other/acme/py", "host:5000/env"] {
            assert_eq!(find(&mappings, image), None, "{image}");
        }
        for text in ["acme/py", "=python", "acme/py=", "acme/py='open"] {
            assert!(text.parse::<ImageMapping>().is_err(), "{text}");
        }
    }
}
