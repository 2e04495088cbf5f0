//! The proxy for a request, chosen from the environment as the hub's Python client chooses it.

use ureq::http::Uri;

/// `HTTP_PROXY`, `HTTPS_PROXY`, `ALL_PROXY` and `NO_PROXY`.
pub(super) struct Proxies {
    http: Option<String>,
    https: Option<String>,
    bypassed: Vec<String>,
}

impl Proxies {
    /// `variable` gives an environment variable, even an empty one.
    pub fn new(variable: impl Fn(&str) -> Option<String>) -> Self {
        // The name in lower case goes first, and if it is empty it turns the other off.
        let read =
            |name: &str| variable(name).or_else(|| variable(&name.to_uppercase())).filter(|text| !text.is_empty());
        let bypassed = read("no_proxy").unwrap_or_default();
        Self {
            http: read("http_proxy").or_else(|| read("all_proxy")),
            https: read("https_proxy").or_else(|| read("all_proxy")),
            bypassed: bypassed.split(',').map(|entry| entry.trim().to_lowercase()).collect(),
        }
    }

    pub fn of(&self, uri: &Uri) -> Option<&str> {
        let proxy = if uri.scheme_str() == Some("https") { &self.https } else { &self.http };
        proxy.as_deref().filter(|_| !self.bypassed.iter().any(|entry| covers(entry, uri)))
    }
}

/// Whether an entry of `NO_PROXY` covers an address. A name covers those below it too, and `.name` only those.
fn covers(entry: &str, uri: &Uri) -> bool {
    let entry = match entry.split_once("://") {
        Some((scheme, rest)) if scheme == "all" || uri.scheme_str() == Some(scheme) => rest,
        Some(_) => return false,
        None => entry,
    };
    let host = uri.host().unwrap_or_default().to_lowercase();
    let with_port = uri.port_u16().map(|port| format!("{host}:{port}"));
    let bare = host.trim_matches(['[', ']']);
    let is_covered = |name: &str| name == entry || name.ends_with(&format!(".{}", entry.trim_start_matches('.')));
    entry == "*" || !entry.is_empty() && (is_covered(bare) || with_port.is_some_and(|name| is_covered(&name)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn proxy(variables: &[(&str, &str)], url: &str) -> Option<String> {
        let variable = |name: &str| variables.iter().find(|(key, _)| *key == name).map(|(_, value)| value.to_string());
        Proxies::new(variable).of(&url.parse().unwrap()).map(String::from)
    }

    #[test]
    fn each_scheme_has_its_own_proxy_before_the_common_one() {
        let variables = [("HTTPS_PROXY", "secure"), ("ALL_PROXY", "common")];
        assert_eq!(proxy(&variables, "https://hub.test").unwrap(), "secure");
        assert_eq!(proxy(&variables, "http://hub.test").unwrap(), "common");
        assert_eq!(proxy(&variables[..1], "http://hub.test"), None);
        assert_eq!(proxy(&[("HTTP_PROXY", "upper"), ("http_proxy", "lower")], "http://hub.test").unwrap(), "lower");
        assert_eq!(proxy(&[("HTTP_PROXY", "upper"), ("http_proxy", "")], "http://hub.test"), None);
    }

    #[test]
    fn a_bypassed_name_covers_those_below_it() {
        let is_bypassed = |list, url| proxy(&[("ALL_PROXY", "proxy"), ("NO_PROXY", list)], url).is_none();
        for list in ["*", "other, HUB.test ", ".hub.test", "cdn.hub.test:8", "http://cdn.hub.test"] {
            assert!(is_bypassed(list, "http://cdn.hub.test:8/file"), "{list}");
        }
        for list in [",", "b.test", ".cdn.hub.test", "cdn.hub.test:9", "https://cdn.hub.test"] {
            assert!(!is_bypassed(list, "http://cdn.hub.test:8/file"), "{list}");
        }
        assert!(is_bypassed("::1", "http://[::1]:8"));
    }
}
