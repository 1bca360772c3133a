//! The command line of `ovn-bgp-agent`, taken when the program is started under that name.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::{Arg, ArgAction, ArgMatches, Command, value_parser};

use crate::config::{self, ConfigSource, ConfigSources};

/// Each row has the flag, its opposite, the option that both set, and the help.
const SWITCHES: [(&str, &str, &str, &str); 4] = [
    ("debug", "nodebug", "debug", "Log in detail"),
    ("use-journal", "nouse-journal", "use_journal", "Log to the systemd journal"),
    ("use-json", "nouse-json", "use_json", "Log one JSON object a line"),
    ("use-syslog", "nouse-syslog", "use_syslog", "Log to syslog as well"),
];

/// Each row has the flag, the option that it sets, its value's name, and the help.
const SETTINGS: [(&str, &str, &str, &str); 5] = [
    ("log-file", "log_file", "FILE", "Log to this file"),
    ("log-dir", "log_dir", "DIR", "Log to a file in this directory"),
    ("syslog-log-facility", "syslog_log_facility", "FACILITY", "Such as LOG_USER or LOG_LOCAL0"),
    ("log-config-append", "log_config_append", "FILE", "Accepted and ignored"),
    ("log-date-format", "log_date_format", "FORMAT", "Accepted and ignored"),
];

/// Parses `args`, which starts with the program's name. The sources also hold this process's environment.
pub fn parse(args: Vec<OsString>) -> Result<ConfigSources, clap::Error> {
    let matches = command().try_get_matches_from(args)?;
    let mut paths = Vec::new();
    paths.extend(occurrences(&matches, "config-file", ConfigSource::File));
    paths.extend(occurrences(&matches, "config-dir", ConfigSource::Dir));
    let switches = SWITCHES.iter().flat_map(|&(on, off, option, _)| [(on, option), (off, option)]);
    for (flag, option) in switches.chain(SETTINGS.iter().map(|&(flag, option, ..)| (flag, option))) {
        paths.extend(occurrences(&matches, flag, |value| ConfigSource::Flag { option, value }));
    }
    paths.sort_by_key(|(position, _)| *position);
    let paths = paths.into_iter().map(|(_, source)| source).collect();
    Ok(ConfigSources { paths, legacy: true, env: config::environment() })
}

/// Lists each use of a flag, with its position on the command line.
fn occurrences<T: Clone + Send + Sync + 'static>(
    matches: &ArgMatches,
    flag: &str,
    source: impl Fn(T) -> ConfigSource,
) -> Vec<(usize, ConfigSource)> {
    let values = matches.get_many::<T>(flag).into_iter().flatten().cloned();
    matches.indices_of(flag).into_iter().flatten().zip(values.map(source)).collect()
}

fn command() -> Command {
    let flag = |name: &'static str| Arg::new(name).long(name).action(ArgAction::Append);
    let path = |name, value| flag(name).value_name(value).value_parser(value_parser!(PathBuf));
    let switch = |name, value: &'static str| flag(name).num_args(0).default_missing_value(value);
    Command::new("ovn-bgp-agent")
        .about("Runs `ovn-reconciler run` with ovn-bgp-agent's command line and configuration files.")
        .after_help(
            "Flags and files apply in order; the last one wins. For more, see `ovn-reconciler --help`.",
        )
        .infer_long_args(true)
        .arg(path("config-file", "FILE").help("Read this file; may be repeated"))
        .arg(path("config-dir", "DIR").help("Read this directory's *.conf files; may be repeated"))
        .args(SWITCHES.iter().flat_map(|&(on, off, _, help)| {
            [switch(on, "true").help(help), switch(off, "false").help(format!("The opposite of --{on}"))]
        }))
        .args(SETTINGS.iter().map(|&(name, _, value, help)| flag(name).value_name(value).help(help)))
        .mut_arg("debug", |arg| arg.short('d'))
        .mut_arg("log-file", |arg| arg.alias("logfile"))
        .mut_arg("log-dir", |arg| arg.alias("logdir"))
        .mut_arg("log-config-append", |arg| arg.aliases(["log-config", "log_config"]))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse_line(line: &str) -> Result<ConfigSources, clap::Error> {
        parse(["ovn-bgp-agent"].into_iter().chain(line.split_whitespace()).map(Into::into).collect())
    }

    fn paths(line: &str) -> Vec<ConfigSource> {
        let sources = parse_line(line).unwrap();
        assert!(sources.legacy);
        sources.paths
    }

    fn flag(option: &'static str, value: &str) -> ConfigSource {
        ConfigSource::Flag { option, value: value.into() }
    }

    #[test]
    fn files_directories_and_flags_keep_their_order() {
        assert_eq!(paths(""), []);
        assert_eq!(
            paths("-d --config-dir=d --config-file a --nodebug --log-file x --config-file=b --debug"),
            [
                flag("debug", "true"),
                ConfigSource::Dir("d".into()),
                ConfigSource::File("a".into()),
                flag("debug", "false"),
                flag("log_file", "x"),
                ConfigSource::File("b".into()),
                flag("debug", "true"),
            ]
        );
    }

    #[test]
    fn unique_prefixes_and_old_spellings_are_accepted() {
        assert_eq!(
            paths(
                "--config-f a --deb --nouse-sys --use-jo --logfile x --logdir y --log_config z --sys local0"
            ),
            paths(
                "--config-file a --debug --nouse-syslog --use-journal --log-file x --log-dir y \
                 --log-config-append z --syslog-log-facility local0"
            )
        );
    }

    #[test]
    fn what_the_old_agent_refused_is_refused_by_name() {
        for line in ["--config", "--use-j", "--version", "--driver", "--config-file", "stray"] {
            let error = parse_line(line).err().unwrap().to_string();
            assert!(error.contains(line) && error.contains("--help"), "{error}");
        }
        assert!(parse_line("--debug=true").is_err());
    }

    #[test]
    fn help_lists_every_flag() {
        for line in ["-h", "--help", "--he"] {
            let help = parse_line(line).err().unwrap();
            assert_eq!(help.exit_code(), 0);
            let text = help.to_string();
            assert!(text.contains("--config-dir <DIR>") && text.contains("--nouse-json"), "{text}");
        }
    }
}
