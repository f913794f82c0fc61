//! A compiled route: what it matches, how it ranks, and which path and parameters its function gets.

use std::{
    cmp::{Ordering, Reverse},
    sync::Arc,
};

use smallvec::SmallVec;

use super::{
    expression::ExpressionCache,
    path,
    pattern::{Extent, Pattern},
    segments,
};
use crate::shared::{
    fault::Fault,
    method::{METHODS, is_any_method, method_index},
    spec::RouteSpec,
};

#[derive(Debug)]
pub(crate) struct Route {
    /// Empty on a function's internal route.
    pub(crate) id: Arc<str>,
    /// The path as written. Empty on a function's internal route.
    pub(crate) template: Box<str>,
    /// Lower case, without a port. Empty matches every hostname.
    pub(super) hostname: Box<str>,
    /// One bit for each [`method_index`].
    methods: u16,
    created: i64,
    /// A prefix with no trailing slash has two: the path itself, and everything under it.
    pub(super) patterns: SmallVec<[Pattern; 1]>,
    /// The name of the header for each of the template's parameters.
    parameter_headers: Box<[Box<str>]>,
    rewrite: PathRewrite,
    pub(crate) is_asynchronous: bool,
    pub(crate) starts_workflow: bool,
    /// The id of its access policy.
    pub(crate) policy: Option<Box<str>>,
}

/// The path that the function sees.
#[derive(Clone, Copy, Debug)]
enum PathRewrite {
    Root,
    Keep,
    /// Without the first `segments`, and without the slash after them if the prefix ends in one.
    StripPrefix {
        segments: u8,
        ends_in_slash: bool,
    },
}

/// Fission's precedence among matches. Fields are compared in order, and the lesser value wins.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Precedence {
    matches_every_hostname: bool,
    /// A match of the whole path has `None`, which comes first. Longer prefixes come next.
    prefix_length: Option<Reverse<usize>>,
    created: i64,
}

impl Route {
    /// Compiles all of `spec` but its targets and its CORS headers.
    pub(crate) fn compile(spec: &RouteSpec, expressions: &mut ExpressionCache) -> Result<Self, Fault> {
        let mut segments = segments::parse(&spec.path)?;
        let parameter_headers: Box<[_]> =
            segments::parameter_names(&segments).map(parameter_header).collect();

        // A trailing slash parses as an empty last segment. In a prefix, `Extent::Prefix` stands for it.
        let ends_in_slash = spec.prefix && segments.last().is_some_and(|last| last.is_empty());
        if ends_in_slash {
            segments.pop();
        }

        let mut patterns = SmallVec::new();
        if !ends_in_slash {
            patterns.push(Pattern::compile(&segments, Extent::Whole, expressions)?);
        }
        if spec.prefix {
            patterns.push(Pattern::compile(&segments, Extent::Prefix, expressions)?);
        }

        let rewrite = if !spec.prefix {
            PathRewrite::Root
        } else if spec.keep_prefix || !parameter_headers.is_empty() {
            PathRewrite::Keep
        } else {
            PathRewrite::StripPrefix { segments: segments.len() as u8, ends_in_slash }
        };

        Ok(Self {
            id: spec.id.as_str().into(),
            template: spec.path.as_str().into(),
            hostname: hostname(&spec.host).to_ascii_lowercase().into(),
            methods: method_bits(spec)?,
            created: spec.created,
            patterns,
            parameter_headers,
            rewrite,
            is_asynchronous: spec.asynchronous,
            starts_workflow: spec.starts_workflow,
            policy: spec.policy.as_deref().map(Into::into),
        })
    }

    /// A function's route under `/fission-function/`. The first `segments` of a path name the function.
    pub(super) fn internal(segments: u8) -> Self {
        Self {
            id: Arc::default(),
            template: Box::default(),
            hostname: Box::default(),
            methods: u16::MAX,
            created: 0,
            patterns: SmallVec::new(),
            parameter_headers: Box::default(),
            rewrite: PathRewrite::StripPrefix { segments, ends_in_slash: false },
            is_asynchronous: false,
            starts_workflow: false,
            policy: None,
        }
    }

    pub(crate) fn is_internal(&self) -> bool {
        self.patterns.is_empty()
    }

    pub(super) fn allows(&self, method_index: usize) -> bool {
        self.methods & (1 << method_index) != 0
    }

    /// Orders two routes that both match a request, each with a pattern of this extent. The lesser wins.
    pub(super) fn rank(&self, extent: Extent, other: &Self, other_extent: Extent) -> Ordering {
        let by_precedence = self.precedence(extent).cmp(&other.precedence(other_extent));
        // The daemon's ids are `<namespace>/<name>`, and the namespace is compared first.
        by_precedence.then_with(|| self.id.split('/').cmp(other.id.split('/')))
    }

    fn precedence(&self, extent: Extent) -> Precedence {
        let prefix_length = match extent {
            Extent::Whole => None,
            // The slash after a prefix counts, whether or not it was written.
            Extent::Prefix if self.template.ends_with('/') => Some(Reverse(self.template.len())),
            Extent::Prefix => Some(Reverse(self.template.len() + 1)),
        };
        Precedence { matches_every_hostname: self.hostname.is_empty(), prefix_length, created: self.created }
    }

    /// The path that the function sees, still encoded as the caller sent it.
    pub(crate) fn rewrite_path<'a>(&self, path: &'a str) -> &'a str {
        match self.rewrite {
            PathRewrite::Root => "/",
            PathRewrite::Keep => path,
            PathRewrite::StripPrefix { segments, ends_in_slash } => {
                match path::skip_segments(path, segments.into()) {
                    "" => "/",
                    rest if ends_in_slash && rest.starts_with("//") => &rest[1..],
                    rest => rest,
                }
            }
        }
    }

    /// What a prefix route takes off the front of `path`, as the caller sent it, without a trailing slash.
    ///
    /// The internal route gives `None`. Its prefix is no address that a browser could be sent to.
    #[inline]
    pub(crate) fn stripped_prefix<'a>(&self, path: &'a str) -> Option<&'a str> {
        let PathRewrite::StripPrefix { segments, .. } = self.rewrite else { return None };
        if self.is_internal() {
            return None;
        }
        let rest = path::skip_segments(path, segments.into());
        let prefix = path[..path.len() - rest.len()].trim_end_matches('/');
        (!prefix.is_empty()).then_some(prefix)
    }

    /// Passes the header name and the decoded value of each parameter in a path that this route matched.
    #[inline]
    pub(crate) fn for_each_parameter(&self, path: &str, mut visit: impl FnMut(&str, &[u8])) {
        if self.parameter_headers.is_empty() {
            return;
        }
        let path = path::normalize(path);
        let Some(pattern) = self.patterns.iter().find(|pattern| pattern.matches(&path)) else { return };

        let mut header_names = self.parameter_headers.iter();
        pattern.capture(&path, |value| {
            if let Some(name) = header_names.next() {
                visit(name, &path::decode_for_header(value));
            }
        });
    }
}

fn method_bits(spec: &RouteSpec) -> Result<u16, Fault> {
    let mut bits = 0;
    // A route with a CORS policy answers preflights.
    if spec.cors.is_some() {
        bits |= 1 << method_index("OPTIONS");
    }
    for method in &spec.methods {
        if !METHODS.contains(&method.as_str()) {
            return Err(Fault::Method(method.clone()));
        }
        bits |= 1 << method_index(method);
    }
    if is_any_method(&spec.methods) { Ok(u16::MAX) } else { Ok(bits) }
}

/// A `Host` header without its port or a trailing dot.
pub(super) fn hostname(host_header: &str) -> &str {
    let end = if host_header.starts_with('[') {
        // An IPv6 address has colons of its own.
        host_header.find(']').map(|bracket| bracket + 1)
    } else {
        host_header.bytes().position(|byte| byte == b':')
    };
    let name = &host_header[..end.unwrap_or(host_header.len())];
    name.strip_suffix('.').unwrap_or(name)
}

/// In Title-Case, as Go spells a header: `item-id` gives `X-Fission-Params-Item-Id`.
fn parameter_header(name: &str) -> Box<str> {
    let mut header = String::from("X-Fission-Params-");
    for character in name.chars() {
        let starts_word = header.ends_with('-');
        if starts_word {
            header.push(character.to_ascii_uppercase());
        } else {
            header.push(character.to_ascii_lowercase());
        }
    }
    header.into()
}
