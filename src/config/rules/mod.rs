//! The tables `[[announce]]` and `[communities]`. The rules of all files form one list, in the order of the files.

mod advice;
mod parse;
mod print;

pub(super) use print::to_toml;

use reconcilers::bgp::profile;
use reconcilers::rules::{Rule, Rules};
use reconcilers::settings::Settings;

use super::ini::{Error, Layer, Origin};
use super::warnings::Warning;

pub(super) const TABLES: [&str; 2] = ["announce", "communities"];
/// A file that is no list of rules at all could have any number of faults.
const MAX_ERRORS: usize = 20;

/// A rule, with the place at which it was written.
struct Written {
    rule: Rule,
    origin: Origin,
}

impl Written {
    fn error(&self, cause: impl std::fmt::Display) -> Error {
        self.origin.error(format!("{}: {cause}", self.rule))
    }
}

/// Returns the rules of these files, or an error for each bad one. `settings` has the other options.
pub(super) fn read(
    layers: &[Layer],
    settings: &Settings,
    warnings: &mut Vec<Warning>,
) -> Result<Rules, Vec<Error>> {
    let mut errors = Vec::from_iter(layers.iter().flat_map(misplaced));
    let written = parse::files(layers.iter().filter_map(|layer| layer.rules.as_ref()), &mut errors);
    let rules = Rules::new(written.iter().map(|it| it.rule.clone()).collect());
    for (at, it) in written.iter().enumerate() {
        let twin = written[..at].iter().find(|earlier| earlier.rule.name == it.rule.name);
        errors.extend(
            twin.map(|twin| it.error(format!("the rule at {} has this name too; rename one", twin.origin))),
        );
    }
    if let Some(last) = written.last().filter(|_| rules.classes().len() > Rules::MAX_CLASSES) {
        let limit = Rules::MAX_CLASSES;
        errors.push(
            last.error(format!("the rules have over {limit} different values of set; let some share one")),
        );
    }
    if let Some(first) = written.first().filter(|_| !profile(settings).announces_prefixes) {
        errors.push(first.error(
            "exposing_method = l2vni bridges whole networks, and announces no prefix that a rule could choose; \
             remove the rules, or use vrf",
        ));
    }
    if !errors.is_empty() {
        errors.truncate(MAX_ERRORS);
        return Err(errors);
    }
    warnings.extend(advice::warnings(&written, settings).into_iter().map(Warning::from));
    Ok(rules)
}

/// Finds rules that have ended up among the options. Ignoring one would announce what it is meant to keep out.
fn misplaced(layer: &Layer) -> impl Iterator<Item = Error> {
    let sections = layer.sections.iter();
    let is_of_rules = |name: &str| TABLES.contains(&name.trim_matches(['[', ']', ' ']));
    sections.filter(move |(name, _)| is_of_rules(name)).take(1).map(|(_, origin)| {
        origin.error(
            "rules are read only as [[announce]] and [communities], in lower case, from a file whose name ends in \
             .toml; put them in such a file, and add it with another --config-file",
        )
    })
}
