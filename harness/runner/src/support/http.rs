//! HTTP clients.

use std::time::Duration;

use suite::Headers;

/// vLLM closes a connection that has been idle for five seconds, which a request must not run into.
pub const MAX_IDLE_TIME: Duration = Duration::from_secs(2);

fn builder() -> reqwest::ClientBuilder {
    super::tls::install();
    reqwest::Client::builder().user_agent(concat!("warmcheck/", env!("CARGO_PKG_VERSION")))
}

/// Makes a client for package indexes and model hubs. It honours the proxy variables.
pub fn download_client() -> reqwest::Result<reqwest::Client> {
    builder()
        .connect_timeout(Duration::from_secs(30))
        .read_timeout(Duration::from_secs(300))
        .build()
}

/// Makes a client for the server under test. It uses no proxy for this machine, and keeps no
/// connection, because vLLM does not exit while one is open.
pub fn server_client(base_url: &str, headers: &Headers) -> reqwest::Result<reqwest::Client> {
    for_server(builder().pool_max_idle_per_host(0), base_url, headers)
}

/// Makes a client for the server under test that keeps its connections until it is dropped.
pub fn load_client(base_url: &str, headers: &Headers) -> reqwest::Result<reqwest::Client> {
    for_server(builder().pool_idle_timeout(MAX_IDLE_TIME), base_url, headers)
}

fn for_server(
    mut builder: reqwest::ClientBuilder,
    base_url: &str,
    headers: &Headers,
) -> reqwest::Result<reqwest::Client> {
    if !headers.is_empty() {
        // A redirect would take the headers to another host, and they may hold credentials.
        builder = builder
            .default_headers(headers.for_request())
            .redirect(reqwest::redirect::Policy::none());
    }
    if base_url.starts_with("http://") {
        // Reading the system's certificates is slow, and fails on a host that has none.
        builder = builder.tls_certs_only([]);
    }
    if leads_to_this_machine(base_url) {
        builder = builder.no_proxy();
    }
    builder.build()
}

pub fn leads_to_this_machine(url: &str) -> bool {
    reqwest::Url::parse(url).is_ok_and(|url| url.host_str().is_some_and(is_this_machine))
}

pub fn is_this_machine(host: &str) -> bool {
    let address = host.trim_matches(['[', ']']).parse::<std::net::IpAddr>();
    host == "localhost" || address.is_ok_and(|ip| ip.is_loopback() || ip.is_unspecified())
}

/// Returns a server's address without the `/v1` that OpenAI clients are given.
pub fn root_url(url: &str) -> &str {
    let url = url.trim_end_matches('/');
    url.strip_suffix("/v1").unwrap_or(url)
}
