//! The routes that a server lists as it starts, named as its /openapi.json names them.

use std::collections::BTreeSet;

use super::wording::events::listed_route;

const MAX_ROUTES: usize = 1000;
/// FastAPI serves these pages itself, and leaves them out of its document.
const PAGES: [&str; 4] = ["/openapi.json", "/docs", "/docs/oauth2-redirect", "/redoc"];
/// A list without these is not whole: it shows only what was not added through a router.
const ALWAYS_SERVED: [&str; 2] = ["/health", "/v1/models"];

#[derive(Clone, Default)]
pub struct Routes(BTreeSet<String>);

impl Routes {
    pub fn note(&mut self, text: &str) {
        if let Some(path) = listed_route(text).filter(|path| !PAGES.contains(path))
            && self.0.len() < MAX_ROUTES
        {
            self.0.insert(path.replace(":path}", "}"));
        }
    }

    pub fn whole(&self) -> Option<&BTreeSet<String>> {
        Some(&self.0).filter(|routes| ALWAYS_SERVED.iter().all(|path| routes.contains(*path)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_whole_list_is_given_and_only_what_the_document_would_hold() {
        let mut routes = Routes::default();
        for line in [
            "Route: /docs, Methods: HEAD, GET",
            "Route: /health, Methods: GET",
            "Route: /files/{name:path}, Methods: GET",
            "Route: /v1/realtime, Endpoint: realtime_endpoint",
        ] {
            routes.note(line);
        }
        assert_eq!(routes.whole(), None);
        routes.note("Route: /v1/models, Methods: GET");
        assert_eq!(
            Vec::from_iter(routes.whole().unwrap()),
            ["/files/{name}", "/health", "/v1/models"]
        );
    }
}
