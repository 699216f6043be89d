//! Gives a container this machine's way to the hub: its proxies and its certificate authorities.

use model::support::places;
use suite::Mount;

use super::container::Spec;
use crate::support::http;

const PROXY_VARIABLES: [&str; 4] = ["http_proxy", "https_proxy", "all_proxy", "no_proxy"];
const AUTHORITY_VARIABLES: [&str; 3] = ["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"];

/// Adds the settings that `spec` does not have already.
pub fn add_network_settings(spec: &mut Spec) {
    for (name, value) in places::variables() {
        let lower = name.to_lowercase();
        // On any other network, loopback is the container's own and the proxy is not there.
        let is_reachable =
            lower == "no_proxy" || spec.shares_host_network() || !is_on_loopback(&value);
        if PROXY_VARIABLES.contains(&lower.as_str()) && !value.is_empty() && is_reachable {
            spec.env.entry(name).or_insert(value);
        }
    }
    for name in AUTHORITY_VARIABLES {
        if let Some(file) = places::from_env(name).filter(|file| file.is_file())
            && !spec.env.contains_key(name)
        {
            let container = format!("/opt/warmcheck/{name}.pem");
            spec.env.insert(name.to_owned(), container.clone());
            let host = file.display().to_string();
            spec.mounts.push(Mount { host, container, read_only: true });
        }
    }
}

fn is_on_loopback(proxy: &str) -> bool {
    let address = proxy.split_once("://").map_or(proxy, |(_, address)| address);
    http::leads_to_this_machine(&format!("http://{address}"))
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_proxy_on_loopback_is_known_in_every_spelling() {
        for local in ["http://127.0.0.1:3128", "localhost:3128", "socks5://a:b@[::1]:1080"] {
            assert!(super::is_on_loopback(local), "{local}");
        }
        for remote in ["http://proxy.example:3128", "http://localhost:pw@proxy.example"] {
            assert!(!super::is_on_loopback(remote), "{remote}");
        }
    }
}
