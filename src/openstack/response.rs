//! Reads a service's answer, or the pages of a list, up to stated limits.

use std::collections::BTreeSet;

use reqwest::{Response, Url};
use serde_json::Value;

use super::Cause;

/// Limits the size of one answer, and of all the pages of one list together.
const MAX_BYTES: usize = 256 << 20;
const MAX_PAGES: usize = 10_000;

fn too_large() -> Cause {
    let limit = MAX_BYTES >> 20;
    Cause::Unusable(format!("the answer is over the limit of {limit} MiB; check the endpoint and any proxy"))
}

/// Reads the body. `taken` is the number of bytes that earlier pages of the same list have used up.
pub(super) async fn body(mut reply: Response, taken: usize) -> Result<Vec<u8>, Cause> {
    let room = MAX_BYTES.saturating_sub(taken);
    if reply.content_length().is_some_and(|length| length > room as u64) {
        return Err(too_large());
    }
    let mut body = Vec::new();
    while let Some(chunk) = reply.chunk().await.map_err(Cause::transport)? {
        if body.len() + chunk.len() > room {
            return Err(too_large());
        }
        body.extend_from_slice(&chunk);
    }
    Ok(body)
}

#[derive(Default)]
pub(super) struct Pages {
    pub items: Vec<Value>,
    markers: BTreeSet<String>,
}

impl Pages {
    /// Adds a page, and returns the marker of the next page, if there is one. Nothing else of the link is used: Octavia's
    /// lose the filters, and behind a proxy they can name a host that the token should not go to.
    pub fn add(&mut self, collection: &str, mut page: Value) -> Result<Option<String>, Cause> {
        match page.get_mut(collection).map(Value::take) {
            Some(Value::Array(found)) => self.items.extend(found),
            _ => return Err(Cause::malformed(format_args!("no list of {collection}"))),
        }
        let links = page[format!("{collection}_links")].as_array();
        let Some(next) = links.into_iter().flatten().find(|link| link["rel"] == "next") else {
            return Ok(None);
        };
        // The base only makes a relative link parse.
        let href = next["href"].as_str().and_then(|href| Url::parse("http://base").ok()?.join(href).ok());
        let marker = href.iter().flat_map(Url::query_pairs).find(|(name, _)| name == "marker");
        let marker = marker.map(|(_, value)| value.into_owned());
        let Some(marker) = marker.filter(|marker| self.markers.insert(marker.clone())) else {
            return Err(Cause::malformed("the link to the next page leads nowhere new"));
        };
        if self.markers.len() >= MAX_PAGES {
            return Err(Cause::Unusable(format!(
                "the list is over the limit of {MAX_PAGES} pages; raise the service's pagination_max_limit"
            )));
        }
        Ok(Some(marker))
    }
}

#[test]
fn a_list_that_never_ends_is_refused_at_the_last_page_allowed() {
    let mut pages = Pages::default();
    let page = |n| serde_json::json!({"ports": [n], "ports_links": [{"rel": "next", "href": format!("?marker={n}")}]});
    let refusal = (0..20_000).find_map(|n| pages.add("ports", page(n)).err()).map(|cause| cause.to_string());
    assert!(refusal.is_some_and(|text| text.contains("the limit of 10000 pages")));
    assert_eq!(pages.items.len(), 10_000);
}
