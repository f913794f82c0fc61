//! Works out the path and headers that a function receives for one request.

use http::{HeaderMap, HeaderName, HeaderValue, Uri, header, request::Parts};

use super::{caller::CallingFunction, peer::Peer, request_id::RequestId};
use crate::{
    admission::{endpoint::Endpoint, lease::Lease, matched::Match},
    shared::{
        headers::{is_hop_by_hop, list_contains, request_host},
        reserved::{self, AllowedSender},
    },
};

const USUAL_ADDED_HEADERS: usize = 12;

/// The changes that turn a caller's request into the one that its function expects.
///
/// Framing and upgrades stay the proxy's job: these edits remove `Transfer-Encoding`,
/// `Connection` and `Upgrade`, and leave `Content-Length`.
#[derive(Debug)]
pub struct Edits<'a> {
    matched: &'a Match,
    /// `None` for a request that is to be queued.
    endpoint: Option<&'a Endpoint>,
    request: &'a Parts,
    peer: Option<&'a Peer>,
    id: &'a RequestId,
    /// Whether `Connection` may name more headers to remove.
    connection_names_headers: bool,
    /// Whether the caller is a trusted proxy that has sent forwarding headers.
    is_from_trusted_proxy: bool,
    /// Whether it is an attempt at a queued call, whose headers describe the request that was queued.
    is_delivery: bool,
    /// Whether it is a delivery that has forwarding headers. A call that the platform queued has none.
    has_stored_forwarding_headers: bool,
}

impl Lease {
    /// What to change in the caller's request before sending it on.
    pub fn edits<'a>(&'a self, request: &'a Parts, peer: Option<&'a Peer>, id: &'a RequestId) -> Edits<'a> {
        Edits { endpoint: Some(&self.endpoint), ..self.matched().edits(request, peer, id) }
    }
}

impl Match {
    /// Like [`Lease::edits`], for a request that is to be stored and sent later. They add what describes the
    /// request, but neither `Host` nor `X-Fission-Function-*`.
    ///
    /// Send the stored request to the [internal route](crate::Router::route_internal) with the header
    /// `X-Fission-Invocation-Id`. Its parameters, full URL, caller and forwarding headers are then
    /// passed on as they are.
    #[inline]
    pub fn edits<'a>(&'a self, request: &'a Parts, peer: Option<&'a Peer>, id: &'a RequestId) -> Edits<'a> {
        let mut connection_names_headers = false;
        let mut has_forwarding_headers = false;
        let mut is_delivery = false;
        for (name, value) in &request.headers {
            match name.as_str() {
                "connection" => {
                    connection_names_headers |= !value.as_bytes().eq_ignore_ascii_case(b"keep-alive")
                }
                "forwarded" | "x-forwarded-for" | "x-forwarded-host" | "x-forwarded-prefix"
                | "x-forwarded-proto" => {
                    has_forwarding_headers = true;
                }
                // `set_calling_function` has removed this from a function's call.
                "x-fission-invocation-id" => is_delivery = self.route().is_internal(),
                _ => {}
            }
        }

        Edits {
            matched: self,
            endpoint: None,
            request,
            peer,
            id,
            connection_names_headers,
            is_from_trusted_proxy: has_forwarding_headers && peer.is_some_and(|peer| peer.is_trusted),
            is_delivery,
            has_stored_forwarding_headers: is_delivery && has_forwarding_headers,
        }
    }
}

impl<'a> Edits<'a> {
    /// The path that the function sees. Escapes stay as the caller wrote them.
    pub fn path(&self) -> &'a str {
        self.matched.route().rewrite_path(self.request.uri.path())
    }

    /// [`path`](Self::path) with the caller's query.
    pub fn uri(&self) -> Uri {
        let target = match self.request.uri.query() {
            Some(query) => format!("{}?{query}", self.path()),
            None => self.path().to_owned(),
        };
        // Both pieces were cut from a valid URI.
        Uri::try_from(target).unwrap_or_default()
    }

    /// Whether to remove this header of the caller's.
    pub fn removes(&self, name: &HeaderName) -> bool {
        match name.as_str() {
            // These are among the added headers, with any part of their values that is kept.
            "host" => true,
            "forwarded" | "x-forwarded-for" => !self.has_stored_forwarding_headers,
            "x-forwarded-prefix" if self.stripped_prefix().is_some() => true,
            // A caller must not be able to remove the body's framing by naming it in `Connection`.
            "content-length" => false,
            text => is_hop_by_hop(text) || self.is_forged(name) || self.is_named_by_connection(text),
        }
    }

    fn is_forged(&self, name: &HeaderName) -> bool {
        match reserved::allowed_sender(name.as_str()) {
            None => false,
            Some(AllowedSender::Router) => !(self.is_delivery && reserved::describes_request(name.as_str())),
            Some(AllowedSender::Trigger) => !self.matched.route().is_internal(),
            Some(AllowedSender::Proxy) if self.has_stored_forwarding_headers => false,
            Some(AllowedSender::Proxy) => self.peer.is_none_or(|peer| peer.forges(name)),
        }
    }

    fn is_named_by_connection(&self, name: &str) -> bool {
        if !self.connection_names_headers {
            return false;
        }
        let lists = self.request.headers.get_all(header::CONNECTION);
        lists.iter().any(|list| list_contains(list, name.as_bytes()))
    }

    /// The headers to add once the removals are done, `Host` among them. Names are in the
    /// Title-Case that functions expect.
    pub fn added_headers(&self) -> Vec<(String, HeaderValue)> {
        let mut added = Vec::with_capacity(USUAL_ADDED_HEADERS);
        self.for_each_added_header(|name, pieces| {
            if let Some(value) = header_value(pieces) {
                added.push((name.to_owned(), value));
            }
        });
        added
    }

    /// All the headers that the function is to see.
    pub fn headers(&self) -> HeaderMap {
        // `try_append` fails on a map that is full, where `append` would panic.
        let mut headers = HeaderMap::try_with_capacity(self.request.headers.len() + USUAL_ADDED_HEADERS)
            .unwrap_or_default();
        for (name, value) in &self.request.headers {
            if !self.removes(name) {
                _ = headers.try_append(name.clone(), value.clone());
            }
        }
        self.for_each_added_header(|name, pieces| {
            if let Ok(name) = name.parse::<HeaderName>()
                && let Some(value) = header_value(pieces)
            {
                _ = headers.try_append(name, value);
            }
        });
        headers
    }

    /// Passes each added header as its name and the pieces of its value, without allocating.
    #[inline]
    pub(crate) fn for_each_added_header(&self, mut add: impl FnMut(&str, &[&[u8]])) {
        let uri = &self.request.uri;
        if let Some(endpoint) = self.endpoint {
            self.add_instance_headers(endpoint, &mut add);
        }

        let has_stored_url = self.is_delivery && self.request.headers.contains_key("x-fission-full-url");
        if !has_stored_url {
            let full_url = uri.path_and_query().map_or("/", |target| target.as_str());
            add("X-Fission-Full-Url", &[full_url.as_bytes()]);
        }
        add("X-Fission-Request-Id", &[self.id.as_bytes()]);
        if let Some(CallingFunction(caller)) = self.request.extensions.get() {
            add("X-Fissile-Caller", &[caller.name().as_bytes()]);
        }
        if let Some(identity) = self.matched.identity() {
            add("X-Fission-Auth-Subject", &[identity.subject().as_bytes()]);
            add("X-Fission-Auth-Method", &[identity.method().as_bytes()]);
            if let Some(claims) = identity.claims() {
                add("X-Fission-Auth-Claims", &[claims.as_bytes()]);
            }
        }
        if !self.has_stored_forwarding_headers {
            self.add_forwarding_headers(&mut add);
        }
        self.matched.route().for_each_parameter(uri.path(), |name, value| add(name, &[value]));
    }

    #[inline]
    fn add_instance_headers(&self, endpoint: &Endpoint, add: &mut impl FnMut(&str, &[&[u8]])) {
        let view = self.matched.target_function().view();
        add("Host", &[endpoint.authority.as_bytes()]);
        add("X-Fission-Function-Name", &[view.spec.name.unqualified_name().as_bytes()]);
        add("X-Fission-Function-Namespace", &[view.spec.name.namespace().as_bytes()]);
        add("X-Fission-Function-Uid", &[view.spec.uid.as_bytes()]);
        add("X-Fission-Function-Resourceversion", &[view.spec.resource_version.as_bytes()]);
        if !endpoint.selector.is_empty() {
            add("X-Fission-Function-Selector", &[endpoint.selector.as_bytes()]);
        }
    }

    #[inline]
    fn add_forwarding_headers(&self, add: &mut impl FnMut(&str, &[&[u8]])) {
        let host_header = request_host(self.request);
        let earlier_hops = self.earlier_hops("forwarded");
        if needs_no_quotes(host_header) {
            add("Forwarded", &[&earlier_hops, b"host=", host_header.as_bytes(), b";"]);
        } else {
            let escaped = host_header.replace('\\', "\\\\").replace('"', "\\\"");
            add("Forwarded", &[&earlier_hops, b"host=\"", escaped.as_bytes(), b"\";"]);
        }

        let proxy_gave_hostname = self.proxy_sent("x-forwarded-host") || self.proxy_sent("forwarded");
        if !proxy_gave_hostname {
            add("X-Forwarded-Host", &[host_header.as_bytes()]);
        }

        if let Some(prefix) = self.stripped_prefix() {
            add("X-Forwarded-Prefix", &[self.prefix_of_proxy(), prefix.as_bytes()]);
        }

        let Some(peer) = self.peer else { return };
        add("X-Forwarded-For", &[&self.earlier_hops("x-forwarded-for"), peer.address_text()]);
        if peer.uses_tls && !self.proxy_sent("x-forwarded-proto") {
            add("X-Forwarded-Proto", &[b"https"]);
        }
    }

    #[inline]
    fn stripped_prefix(&self) -> Option<&'a str> {
        self.matched.route().stripped_prefix(self.request.uri.path())
    }

    /// What a trusted proxy has stripped before us, without a trailing slash. It is empty if there is none.
    fn prefix_of_proxy(&self) -> &'a [u8] {
        if !self.is_from_trusted_proxy {
            return &[];
        }
        // A proxy may add its header after one that its own caller sent, so only the last one counts.
        let last_value = self.request.headers.get_all("x-forwarded-prefix").into_iter().next_back();
        let mut prefix = last_value.map(HeaderValue::as_bytes).unwrap_or_default();
        while let Some(shorter) = prefix.strip_suffix(b"/") {
            prefix = shorter;
        }
        prefix
    }

    /// Whether a trusted proxy has sent this header.
    #[inline]
    fn proxy_sent(&self, name: &str) -> bool {
        self.is_from_trusted_proxy && self.request.headers.contains_key(name)
    }

    /// What trusted proxies wrote in this header, ending in a separator for our own entry.
    #[inline]
    fn earlier_hops(&self, name: &str) -> Vec<u8> {
        let mut hops = Vec::new();
        if self.is_from_trusted_proxy {
            for value in self.request.headers.get_all(name) {
                hops.reserve(value.len() + b", ".len());
                hops.extend_from_slice(value.as_bytes());
                hops.extend_from_slice(b", ");
            }
        }
        hops
    }
}

fn header_value(pieces: &[&[u8]]) -> Option<HeaderValue> {
    match pieces {
        [only] => HeaderValue::from_bytes(only).ok(),
        _ => HeaderValue::from_bytes(&pieces.concat()).ok(),
    }
}

/// Whether text can stand as it is in a `Forwarded` header.
#[inline]
fn needs_no_quotes(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'.' | b'-' | b':' | b'_'))
}
