//! Reads a service's answer, or the pages of a list, up to stated limits.

use std::collections::BTreeSet;

use reqwest::{Response, Url};
use serde_json::Value;

use super::Cause;
use super::splitter::{MAX_OBJECT_BYTES, Splitter, Take, append, too_large};

/// Limits all the pages of one list together.
const MAX_LIST_BYTES: usize = 256 << 20;
const MAX_PAGES: usize = 10_000;

/// Reads an answer that is not a list.
pub(super) async fn body(mut reply: Response) -> Result<Vec<u8>, Cause> {
    if reply.content_length().is_some_and(|length| length > MAX_OBJECT_BYTES as u64) {
        return Err(too_large("the answer", MAX_OBJECT_BYTES));
    }
    let mut body = Vec::new();
    while let Some(chunk) = reply.chunk().await.map_err(Cause::transport)? {
        append(&mut body, &chunk)?;
    }
    Ok(body)
}

/// One list while it is read. It holds none of the objects.
pub(super) struct Pages<'a> {
    collection: &'a str,
    take: Take<'a>,
    /// This many more bytes may come.
    room: u64,
    markers: BTreeSet<String>,
}

impl<'a> Pages<'a> {
    pub fn new(collection: &'a str, take: Take<'a>) -> Self {
        Self { collection, take, room: MAX_LIST_BYTES as u64, markers: BTreeSet::new() }
    }

    fn room_after(&self, bytes: u64) -> Result<u64, Cause> {
        self.room.checked_sub(bytes).ok_or_else(|| too_large("the answer", MAX_LIST_BYTES))
    }

    /// Gives out the objects of a page as they arrive, and returns what else it has.
    pub async fn read(&mut self, mut reply: Response) -> Result<Value, Cause> {
        self.room_after(reply.content_length().unwrap_or(0))?;
        let mut splitter = Splitter::new(self.collection);
        while let Some(chunk) = reply.chunk().await.map_err(Cause::transport)? {
            self.room = self.room_after(chunk.len() as u64)?;
            splitter.feed(&chunk, self.take)?;
        }
        splitter.finish()
    }

    /// Ends a page, and returns the marker of the next, if there is one. Nothing else of the link is used: Octavia's
    /// lose the filters, and behind a proxy they can name a host that the token should not go to.
    pub fn end(&mut self, mut page: Value) -> Result<Option<String>, Cause> {
        let collection = self.collection;
        match page.get_mut(collection).map(Value::take) {
            // Objects are left here only if the list's name was written with escapes.
            Some(Value::Array(left)) => left.into_iter().try_for_each(&mut self.take)?,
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
    let mut count = 0;
    let mut take = |_| {
        count += 1;
        Ok(())
    };
    let mut pages = Pages::new("ports", &mut take);
    let page = |n| serde_json::json!({"ports": [n], "ports_links": [{"rel": "next", "href": format!("?marker={n}")}]});
    let refusal = (0..20_000).find_map(|n| pages.end(page(n)).err()).map(|cause| cause.to_string());
    assert!(refusal.is_some_and(|text| text.contains("the limit of 10000 pages")));
    assert_eq!(count, 10_000);
}
