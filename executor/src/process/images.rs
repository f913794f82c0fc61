//! The setting that says what stands for an image on one machine.

use std::str::FromStr;

use fissile_environments::Runtime;

const RUNTIMES: [Runtime; 4] = [Runtime::Python, Runtime::Node, Runtime::Go, Runtime::Binary];

/// Runs something else in place of a runtime or builder image. It parses from `IMAGE=RUNTIME`, where
/// the runtime is `python`, `node`, `go` or `binary`, and from `IMAGE=COMMAND`.
///
/// An image that is given without a tag or a digest matches with any.
#[derive(Clone, Debug)]
pub struct ImageMapping {
    image: String,
    target: Target,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Target {
    Bundled(Runtime),
    /// Never empty.
    Command(Vec<String>),
}

impl FromStr for ImageMapping {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parts = text.split_once('=').filter(|(image, _)| !image.trim().is_empty());
        let (image, target) = parts.ok_or("expected IMAGE=RUNTIME or IMAGE=COMMAND")?;
        let target = match RUNTIMES.into_iter().find(|runtime| runtime.name() == target.trim()) {
            Some(runtime) => Target::Bundled(runtime),
            None => shlex::split(target)
                .filter(|words| !words.is_empty())
                .map(Target::Command)
                .ok_or_else(|| format!("{target:?} is not python, node, go, binary or a command line"))?,
        };
        Ok(Self { image: image.trim().to_owned(), target })
    }
}

/// The target of the most exact mapping for this image.
pub(super) fn find(mappings: &[ImageMapping], image: &str) -> Option<Target> {
    let matches = |mapping: &&ImageMapping| {
        // A colon before a slash is a registry's port.
        let is_version = |rest: &str| rest.starts_with([':', '@']) && !rest.contains('/');
        image.trim().strip_prefix(&mapping.image).is_some_and(|rest| rest.is_empty() || is_version(rest))
    };
    mappings.iter().filter(matches).max_by_key(|it| it.image.len()).map(|it| it.target.clone())
}

#[cfg(test)]
mod tests {
    use fissile_environments::Runtime;

    use super::{ImageMapping, Target, find};

    #[test]
    fn the_most_exact_name_wins() {
        let texts = ["acme/py:2=python2 'my server.py' a=b", "acme/py=python", "host=node"];
        let mappings = texts.map(|text| text.parse::<ImageMapping>().unwrap());
        for image in ["acme/py", "acme/py:3", "acme/py:22", "acme/py@sha256:0a"] {
            assert_eq!(find(&mappings, image), Some(Target::Bundled(Runtime::Python)), "{image}");
        }
        let command = ["python2", "my server.py", "a=b"].map(String::from);
        assert_eq!(find(&mappings, "acme/py:2"), Some(Target::Command(command.into())));
        for image in ["acme/python", "other/acme/py", "host:5000/env"] {
            assert_eq!(find(&mappings, image), None, "{image}");
        }
        for text in ["acme/py", "=python", "acme/py=", "acme/py='open"] {
            assert!(text.parse::<ImageMapping>().is_err(), "{text}");
        }
    }
}
