//! Turns the TOML of rules into values. Each error has the line of the key or value that is at fault.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ipnet::IpNet;
use itertools::Itertools;
use reconcilers::net::Family;
use reconcilers::role::Role;
use reconcilers::rules::{Attributes, Community, Rule, Rules, Selector};
use strum::VariantArray;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::Written;
use crate::config::ini::{Error, Origin, screen};
use crate::config::warnings::{did_you_mean, nearest};

const MAX_VALUES: usize = 1000;
const MAX_TEXT_BYTES: usize = 255;

type Value<'a> = Spanned<DeValue<'a>>;
/// The names of `[communities]`. A later file's wins.
type Names = BTreeMap<String, Community>;

/// Returns the rules of all files that are sound, and adds an error for each of the others.
pub(super) fn files<'a>(
    files: impl Iterator<Item = &'a (PathBuf, String)>,
    errors: &mut Vec<Error>,
) -> Vec<Written> {
    let mut documents = Vec::new();
    for (path, text) in files {
        let file = File { path, breaks: text.match_indices('\n').map(|(offset, _)| offset).collect() };
        match DeTable::parse(text) {
            Ok(document) => documents.push((file, document.into_inner())),
            Err(error) => errors.push(Origin::File(path.clone()).error(error.message())),
        }
    }
    let mut names = Names::new();
    for (file, document) in &documents {
        errors.extend(document.get("communities").and_then(|table| file.names(table, &mut names).err()));
    }
    let (mut written, mut count) = (Vec::new(), 0);
    for (file, list) in
        documents.iter().filter_map(|(file, document)| Some((file, document.get("announce")?)))
    {
        let Some(tables) = list.get_ref().as_array() else {
            errors.push(file.error(
                list,
                "announce",
                "start each rule with [[announce]], in two pairs of brackets",
            ));
            continue;
        };
        for table in tables.iter() {
            count += 1;
            if count > Rules::MAX {
                let cause = format!("there are over {} rules; give some of them several values", Rules::MAX);
                errors.push(file.error(table, "[[announce]]", cause));
                return written;
            }
            match file.rule(table, count, &names) {
                Ok(rule) => written.push(Written { rule, origin: file.origin(table) }),
                Err(error) => errors.push(error),
            }
        }
    }
    written
}

struct File<'a> {
    path: &'a Path,
    /// The offset of each line's end.
    breaks: Vec<usize>,
}

impl File<'_> {
    fn origin<T>(&self, at: &Spanned<T>) -> Origin {
        Origin::Line(self.path.to_owned(), self.breaks.partition_point(|&end| end < at.span().start) + 1)
    }

    fn error<T>(&self, at: &Spanned<T>, label: &str, cause: impl Display) -> Error {
        self.origin(at).error(format!("{label}: {cause}"))
    }

    /// Returns the values of a table's `keys`. It must have no other.
    fn table<'v, 'i, const N: usize>(
        &self,
        table: &'v Value<'i>,
        label: &str,
        keys: [&str; N],
    ) -> Result<[Option<&'v Value<'i>>; N], Error> {
        let expected =
            || self.error(table, label, format!("expected a table, such as {{ {} = … }}", keys[0]));
        let table = table.get_ref().as_table().ok_or_else(expected)?;
        if let Some(key) = table.keys().find(|key| !keys.contains(&&**key.get_ref())) {
            let cause = unknown("key", key.get_ref(), keys.map(String::from).into());
            return Err(self.error(key, label, cause));
        }
        Ok(keys.map(|key| table.get(key)))
    }

    fn text<'v>(&self, value: &'v Value, label: &str) -> Result<&'v str, Error> {
        let cause = match value.get_ref().as_str().map(str::trim) {
            None => "expected text in quotation marks",
            Some("") => "the text is empty; give a value",
            Some(text) if text.len() > MAX_TEXT_BYTES => "the text is too long to be a name",
            Some(text) if text.contains(char::REPLACEMENT_CHARACTER) => {
                "not valid UTF-8; save the file as UTF-8"
            }
            Some(text) if screen::refuse_secret(text).is_err() => {
                "this seems to be a key or a password; remove it"
            }
            Some(text) => return Ok(text),
        };
        Err(self.error(value, label, cause))
    }

    /// Parses a list, or a single value in its place.
    fn list<T: Ord>(
        &self,
        list: Option<&Value>,
        label: &str,
        parse: impl Fn(&str) -> Result<T, String>,
    ) -> Result<BTreeSet<T>, Error> {
        let Some(list) = list else { return Ok(BTreeSet::new()) };
        let items = list.get_ref().as_array().map_or(std::slice::from_ref(list), |items| items);
        if items.is_empty() || items.len() > MAX_VALUES {
            return Err(self.error(list, label, format!("give 1 to {MAX_VALUES} values, or remove the key")));
        }
        let parse = |item| parse(self.text(item, label)?).map_err(|cause| self.error(item, label, cause));
        items.iter().map(parse).collect()
    }

    fn number<T: TryFrom<i64> + Display + PartialOrd>(
        &self,
        value: Option<&Value>,
        label: &str,
        max: T,
    ) -> Result<Option<T>, Error> {
        let Some(value) = value else { return Ok(None) };
        let number =
            value.get_ref().as_integer().and_then(|it| i64::from_str_radix(it.as_str(), it.radix()).ok());
        let number = number.and_then(|it| T::try_from(it).ok()).filter(|it| *it <= max);
        let cause = || format!("expected a whole number from 0 to {max}, without quotation marks");
        number.map(Some).ok_or_else(|| self.error(value, label, cause()))
    }

    fn names(&self, table: &Value, names: &mut Names) -> Result<(), Error> {
        const LABEL: &str = "[communities]";
        let expected = || self.error(table, LABEL, "expected a table, in one pair of brackets");
        for (name, value) in table.get_ref().as_table().ok_or_else(expected)? {
            if name.get_ref().parse::<Community>().is_ok() {
                let cause = format!("{:?} is a community already; choose another name", name.get_ref());
                return Err(self.error(name, LABEL, cause));
            }
            let label = format!("{LABEL} {:.100}", name.get_ref());
            let community = community(self.text(value, &label)?, &Names::new());
            names.insert(
                name.get_ref().to_string(),
                community.map_err(|cause| self.error(value, &label, cause))?,
            );
        }
        Ok(())
    }

    /// Parses the rule that is `number` in the list. That number is its name if it has no other.
    fn rule(&self, table: &Value, number: usize, names: &Names) -> Result<Rule, Error> {
        let name =
            table.get_ref().get("name").map(|name| self.text(name, "[[announce]] name")).transpose()?;
        let name = name.map_or_else(|| format!("#{number}"), str::to_owned);
        let label = format!("rule {name:?}");
        let [_, selector, announce, set] = self.table(table, &label, ["name", "match", "announce", "set"])?;
        let is_on = |it: &Value| {
            let cause = "announce is true or false, without quotation marks";
            it.get_ref().as_bool().ok_or_else(|| self.error(it, &label, cause))
        };
        let announce = announce.map_or(Ok(true), is_on)?;
        if let Some(set) = set.filter(|_| !announce) {
            let cause = "what is not announced can have no attributes; remove set, or announce = false";
            return Err(self.error(set, &label, cause));
        }
        let selector = selector.map(|it| self.selector(it, &format!("{label}: match"))).transpose()?;
        let set = set.map(|it| self.attributes(it, &format!("{label}: set"), names)).transpose()?;
        Ok(Rule::new(&name, selector.unwrap_or_default(), announce, set.unwrap_or_default()))
    }

    fn selector(&self, table: &Value, label: &str) -> Result<Selector, Error> {
        let keys = ["role", "family", "prefix", "physnet", "network", "project", "address_scope"];
        let [role, family, prefix, physnet, network, project, address_scope] =
            self.table(table, label, keys)?;
        let names = |list, key: &str| self.list(list, &format!("{label}.{key}"), name);
        Ok(Selector {
            role: self.list(role, label, |text| one_of("role", text, Role::VARIANTS))?,
            family: self.list(family, label, |text| one_of("family", text, &Family::BOTH))?,
            prefix: self.list(prefix, &format!("{label}.prefix"), range)?,
            physnet: self.list(physnet, &format!("{label}.physnet"), physical_network)?,
            network: names(network, "network")?,
            project: names(project, "project")?,
            address_scope: names(address_scope, "address_scope")?,
        })
    }

    fn attributes(&self, table: &Value, label: &str, names: &Names) -> Result<Attributes, Error> {
        let keys = ["communities", "local_preference", "med", "prepend"];
        let [communities, local_preference, med, prepend] = self.table(table, label, keys)?;
        let communities =
            communities.filter(|it| it.get_ref().as_array().is_none_or(|items| !items.is_empty()));
        let communities = self.list(communities, label, |text| community(text, names))?;
        if communities.len() > Attributes::MAX_COMMUNITIES {
            return Err(self.error(
                table,
                label,
                format!("give at most {} communities", Attributes::MAX_COMMUNITIES),
            ));
        }
        Ok(Attributes {
            communities,
            local_preference: self.number(
                local_preference,
                &format!("{label}.local_preference"),
                u32::MAX,
            )?,
            med: self.number(med, &format!("{label}.med"), u32::MAX)?,
            prepend: self
                .number(prepend, &format!("{label}.prepend"), Attributes::MAX_PREPEND)?
                .filter(|it| *it > 0),
        })
    }
}

/// Says that a word is none of the `known` ones, and names the nearest of those, or else all.
fn unknown(what: &str, word: &str, known: Vec<String>) -> String {
    let guess = nearest(word, known.iter().map(|it| (it.as_str(), it)));
    let advice =
        if guess.is_some() { did_you_mean(guess) } else { format!("; use {}", known.iter().join(", ")) };
    format!("unknown {what} {:?}{advice}", word.chars().take(100).collect::<String>())
}

fn one_of<T: Copy + Display>(what: &str, text: &str, all: &[T]) -> Result<T, String> {
    let found = all.iter().copied().find(|it| it.to_string().eq_ignore_ascii_case(text));
    found.ok_or_else(|| unknown(what, text, all.iter().map(T::to_string).collect()))
}

/// Refuses a list that is written as one text, which would match nothing.
fn name(text: &str) -> Result<Arc<str>, String> {
    if text.contains(',') {
        return Err(format!(
            "{text:?} has a comma; put each value in quotation marks of its own, in one list"
        ));
    }
    Ok(text.into())
}

fn physical_network(text: &str) -> Result<Arc<str>, String> {
    match text.split_once(':') {
        Some((physnet, _)) => Err(format!("{text:?} is a bridge mapping; write only {physnet:?}")),
        None => name(text),
    }
}

fn range(text: &str) -> Result<IpNet, String> {
    match text.parse::<IpNet>().or_else(|_| text.parse::<IpAddr>().map(IpNet::from)) {
        Ok(range) if range == range.trunc() => Ok(range),
        Ok(range) => Err(format!(
            "{range} has host bits; write {} for the range, or {} alone",
            range.trunc(),
            range.addr()
        )),
        Err(_) => Err(format!("{text:?} is not an address, or a range such as 203.0.113.0/24")),
    }
}

fn community(text: &str, names: &Names) -> Result<Community, String> {
    names.get(text).copied().or_else(|| text.parse().ok()).ok_or_else(|| {
        let known = names.keys().map(String::as_str).chain(Community::WELL_KNOWN.map(|(name, _)| name));
        format!(
            "unknown community {text:?}: write AS:N with numbers up to 65535, a large one as AS:N:M, a well-known \
             name, or a name from [communities]{}",
            did_you_mean(nearest(text, known.map(|it| (it, it))))
        )
    })
}
