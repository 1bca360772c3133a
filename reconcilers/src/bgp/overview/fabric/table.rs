//! Parses what a router of the fabric has: FRR's `show bgp ipv4 unicast json`, or a list of prefixes.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use ipnet::IpNet;
use itertools::Itertools;
use serde::Deserialize;

use crate::net::Family;

/// One table of one router.
#[derive(Debug, Default, PartialEq)]
pub struct Table {
    /// The prefixes that have a usable path, with those paths.
    pub(super) routes: BTreeMap<IpNet, Vec<Path>>,
    pub(super) sources: Vec<Source>,
    /// The families that it has routes of, usable or not. An empty table does not say which it is for.
    pub(super) families: BTreeSet<Family>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Path {
    /// Its position among the table's sources.
    pub source: usize,
    /// Its session is down, and graceful restart keeps it in use for a while.
    pub is_stale: bool,
}

/// What a path shows of where it comes from.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Source {
    pub reach: Reach,
    pub next_hop: Option<IpAddr>,
    /// The host name that the peer has given in its session.
    pub hostname: Option<String>,
    /// The last AS of the path.
    pub origin_as: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Reach {
    /// The router has made the route itself.
    Local,
    /// The route began in the AS of the external peer that it comes from.
    External,
    /// It began in the router's own AS, and the internal peer that it comes from is its next hop.
    Internal,
    /// The peer has passed it on, or nothing is known of it.
    #[default]
    Relayed,
}

/// Says what is wrong with a file. Each variant but the first has the number of a line.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum TableError {
    #[error("it has neither a table nor a prefix; check the command that wrote it")]
    Empty,
    #[error(
        "line {0}: {1:?} is not a prefix or an address; give one on each line, \
         or the output of \"show bgp ipv4 unicast json\""
    )]
    NotPrefix(usize, String),
    #[error("line {0}: {1} has bits set beyond its length; write {subnet}, or {host}", subnet = .1.trunc(), host = .1.addr())]
    HostBits(usize, IpNet),
    #[error("line {0}: the JSON that starts here is cut short; save the table again")]
    CutShort(usize),
    #[error("line {0}: this is part of a table whose start is missing; save the table again")]
    Headless(usize),
    #[error(
        "line {0}: the JSON is not that of a BGP table: {1}; \
         save the output of \"show bgp ipv4 unicast json\" as it is, with no pager"
    )]
    NotTable(usize, String),
    #[error(
        "line {0}: FRR gave no table, but said {1:?}; check the VRF and the address family in the command"
    )]
    Refused(usize, String),
}

#[derive(Deserialize)]
struct ShownTable {
    routes: Option<BTreeMap<String, Vec<ShownPath>>>,
    warning: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ShownPath {
    valid: bool,
    removed: bool,
    damped: bool,
    stale: bool,
    path_from: String,
    peer_id: String,
    path: Option<String>,
    nexthops: Vec<ShownHop>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ShownHop {
    ip: String,
    hostname: Option<String>,
}

impl Table {
    /// Reads a file. That is a list of prefixes, or any number of FRR's tables in the log of the session that printed them.
    pub fn parse(text: &str) -> Result<Vec<Self>, TableError> {
        let (mut tables, mut listed) = (Vec::new(), Vec::new());
        let (mut not_listed, mut remnant) = (None, None);
        let (mut rest, mut number) = (text, 1);
        while !rest.is_empty() {
            let line = rest.split_inclusive('\n').next().unwrap_or(rest);
            let (words, mut length) = (line.trim(), line.len());
            if words.starts_with('{') {
                let table;
                (table, length) = Self::of_json(rest, number)?;
                tables.push(table);
            } else if words.starts_with('%') && words != "%" {
                // A percent sign alone is what zsh prints before its prompt.
                return Err(TableError::Refused(number, shorten(words)));
            } else {
                match prefix_on(words, number) {
                    Ok(prefix) => listed.extend(prefix),
                    Err(error) => {
                        not_listed.get_or_insert(error);
                        remnant = remnant.or(is_json(words).then_some(TableError::Headless(number)));
                    }
                }
            }
            number += rest[..length].matches('\n').count();
            rest = &rest[length..];
        }
        if !tables.is_empty() {
            return remnant.map_or(Ok(tables), Err);
        }
        match not_listed {
            Some(error) => Err(error),
            None if listed.is_empty() => Err(TableError::Empty),
            None => Ok(vec![Self::of_list(listed)]),
        }
    }

    fn of_list(prefixes: Vec<IpNet>) -> Self {
        Self {
            families: prefixes.iter().map(|it| Family::of(it.addr())).collect(),
            routes: prefixes.into_iter().map(|it| (it, vec![Path { source: 0, is_stale: false }])).collect(),
            sources: vec![Source::default()],
        }
    }

    /// Reads the document at the start of `text`, which is on this line. Returns its length too.
    fn of_json(text: &str, line: usize) -> Result<(Self, usize), TableError> {
        let mut documents = serde_json::Deserializer::from_str(text).into_iter::<ShownTable>();
        let shown = documents.next().ok_or(TableError::CutShort(line))?.map_err(|error| {
            // The parser counts its lines from the start of the document.
            let cause = error.to_string();
            let cause = cause.rsplit_once(" at line ").map_or(&*cause, |(cause, _)| cause);
            let at = line + error.line().saturating_sub(1);
            if error.is_eof() { TableError::CutShort(line) } else { TableError::NotTable(at, shorten(cause)) }
        })?;
        let routes = shown.routes.ok_or_else(|| match &shown.warning {
            Some(warning) => TableError::Refused(line, shorten(warning)),
            None => TableError::NotTable(line, "it has no \"routes\"".to_owned()),
        })?;
        let (mut table, mut positions) = (Self::default(), BTreeMap::new());
        for (key, paths) in routes {
            let not_prefix = |_| TableError::NotTable(line, format!("{:?} is not a prefix", shorten(&key)));
            let prefix = key.parse::<IpNet>().map_err(not_prefix)?.trunc();
            table.families.insert(Family::of(prefix.addr()));
            for path in paths.into_iter().filter(|it| it.valid && !it.removed && !it.damped) {
                let is_stale = path.stale;
                let source = *positions.entry(path.into_source()).or_insert_with_key(|source: &Source| {
                    table.sources.push(source.clone());
                    table.sources.len() - 1
                });
                table.routes.entry(prefix).or_default().push(Path { source, is_stale });
            }
        }
        Ok((table, documents.byte_offset()))
    }
}

impl ShownPath {
    fn into_source(self) -> Source {
        let systems = self.path.iter().flat_map(|path| path.split_whitespace()).dedup().collect_vec();
        let reach = match (&*self.path_from, systems.len()) {
            _ if self.peer_id == "(unspec)" => Reach::Local,
            ("external", 1) => Reach::External,
            ("internal", 0) if self.nexthops.iter().any(|hop| hop.ip == self.peer_id) => Reach::Internal,
            _ => Reach::Relayed,
        };
        let origin_as = systems.last().map(|it| (*it).to_owned());
        let ShownHop { ip, hostname } = self.nexthops.into_iter().next().unwrap_or_default();
        Source { reach, next_hop: ip.parse().ok(), hostname, origin_as }
    }
}

/// Returns the prefix on a line of a list, or `None` if the line is empty, a comment or a prompt.
fn prefix_on(line: &str, number: usize) -> Result<Option<IpNet>, TableError> {
    let word = line.split(['#', '!']).next().and_then(|it| it.split("//").next()).unwrap_or(line).trim_end();
    match word.parse::<IpNet>().or_else(|_| word.parse::<IpAddr>().map(IpNet::from)) {
        Ok(prefix) if prefix != prefix.trunc() => Err(TableError::HostBits(number, prefix)),
        Ok(prefix) => Ok(Some(prefix)),
        Err(_) if word.is_empty() || is_prompt(line) => Ok(None),
        Err(_) => Err(TableError::NotPrefix(number, shorten(line))),
    }
}

/// Tells whether a line looks like the middle or the end of a JSON document.
fn is_json(line: &str) -> bool {
    line.starts_with(['}', ']']) || line.contains("\":")
}

/// Tells whether a line is the prompt of vtysh or of a shell: alone, or with a command that shows a table or leaves.
fn is_prompt(line: &str) -> bool {
    let Some((prompt, command)) = line.split_once(['#', '>', '$']) else { return false };
    let is_ours = |word| ["sh", "show", "vtysh", "exit", "quit", "terminal"].contains(&word);
    // A mistyped prefix must not pass for the name of a router.
    let is_numeric = prompt.starts_with(|c: char| c.is_ascii_digit()) && prompt.contains(['.', ':']);
    !is_numeric
        && !prompt.contains("::")
        && (command.is_empty() || command.split([' ', '"', '\'']).any(is_ours))
}

fn shorten(text: &str) -> String {
    format!("{text:.80}")
}
