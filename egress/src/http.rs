//! An HTTP client that connects only where the rules allow.

use std::{net::SocketAddr, sync::Arc};

use reqwest::{
    Client, ClientBuilder, Method, RequestBuilder, Url,
    dns::{Addrs, Name, Resolve, Resolving},
    redirect,
};

use crate::{EgressError, EgressRules};

/// Checks the address of each connection that it makes, after a redirect too. Clones share their connections.
///
/// Through a proxy, it checks the proxy's name and any address in a URL. Other names are left to the proxy.
#[derive(Clone, Debug)]
pub struct GuardedClient {
    client: Client,
    rules: Arc<EgressRules>,
}

impl GuardedClient {
    /// Finishes `builder`. With `max_redirects` of 0, a redirect is given as the response.
    pub fn new(builder: ClientBuilder, rules: EgressRules, max_redirects: usize) -> reqwest::Result<Self> {
        let rules = Arc::new(rules);
        let client = builder
            .dns_resolver(GuardedResolver(rules.clone()))
            .redirect(guarded_redirects(rules.clone(), max_redirects))
            .build()?;
        Ok(Self { client, rules })
    }

    /// The rules that it keeps to.
    pub fn rules(&self) -> &EgressRules {
        &self.rules
    }

    /// Starts a request.
    pub fn request(&self, method: Method, url: Url) -> Result<RequestBuilder, EgressError> {
        check_address_in(&url, &self.rules)?;
        Ok(self.client.request(method, url))
    }
}

/// reqwest doesn't ask its resolver about a host that is an address already.
fn check_address_in(url: &Url, rules: &EgressRules) -> Result<(), EgressError> {
    let host = url.host_str().unwrap_or_default();
    match host.trim_matches(['[', ']']).parse() {
        Ok(address) => rules.check(address),
        Err(_) => Ok(()),
    }
}

fn guarded_redirects(rules: Arc<EgressRules>, max_redirects: usize) -> redirect::Policy {
    if max_redirects == 0 {
        return redirect::Policy::none();
    }
    let limited = redirect::Policy::limited(max_redirects);
    redirect::Policy::custom(move |attempt| match check_address_in(attempt.url(), &rules) {
        Ok(()) => limited.redirect(attempt),
        Err(error) => attempt.error(error),
    })
}

struct GuardedResolver(Arc<EgressRules>);

impl Resolve for GuardedResolver {
    fn resolve(&self, name: Name) -> Resolving {
        let rules = self.0.clone();
        Box::pin(async move {
            let allowed = rules.resolve(name.as_str()).await?;
            // reqwest puts the URL's port in place of 0.
            let addresses: Addrs = Box::new(allowed.into_iter().map(|address| SocketAddr::new(address, 0)));
            Ok(addresses)
        })
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

    use axum::{extract::RawQuery, response::Redirect, routing::get, serve::ListenerExt};
    use tokio::net::TcpListener;

    use super::*;
    use crate::parse_range;

    /// A server that redirects `/?URL` to that URL, and the count of the connections to it.
    async fn server(ip: &str) -> (u16, Arc<AtomicUsize>) {
        let listener = TcpListener::bind((ip, 0)).await.unwrap();
        let port = listener.local_addr().unwrap().port();
        let connections = Arc::<AtomicUsize>::default();
        let counted = connections.clone();
        let listener = listener.tap_io(move |_| _ = counted.fetch_add(1, Relaxed));
        let routes = axum::Router::new()
            .route("/", get(async |RawQuery(to)| Redirect::to(&to.unwrap())))
            .route("/end", get(async || "end"));
        tokio::spawn(async { axum::serve(listener, routes).await });
        (port, connections)
    }

    #[cfg(target_os = "linux")]
    #[tokio::test]
    async fn a_refused_address_gets_no_connection_by_number_by_name_or_by_redirect() {
        #[allow(deprecated, reason = "it is the provider that the platform uses")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let (open_port, _) = server("127.0.0.2").await;
        let (closed_port, connections) = server("127.0.0.1").await;
        let rules = EgressRules { allow: vec![parse_range("127.0.0.2").unwrap()], deny: Vec::new() };
        let client = GuardedClient::new(Client::builder().no_proxy(), rules, 5).unwrap();
        let fetch = async |url: &str| {
            let request = client.request(Method::GET, url.parse().unwrap());
            let sent = request.map_err(|error| format!("{error:?}"))?.send().await;
            sent.map_err(|error| format!("{error:?}"))
        };

        let open = format!("http://127.0.0.2:{open_port}");
        assert_eq!(fetch(&format!("{open}/?/end")).await.unwrap().text().await.unwrap(), "end");
        for host in ["127.0.0.1", "localhost", "2130706433", "0x7f.1", "[::ffff:127.0.0.1]"] {
            let closed = format!("http://{host}:{closed_port}/end");
            for url in [format!("{open}/?{closed}"), closed] {
                assert!(fetch(&url).await.unwrap_err().contains("Refused("), "{url}");
            }
        }
        assert_eq!(connections.load(Relaxed), 0);
    }
}
