//! libFuzzer on the target that `FUZZ_TARGET` names. `fuzz/run` builds and starts it.

#![no_main]

#[allow(dead_code, reason = "only the seeded runs use the names and rounds of parsers")]
mod targets;

use std::path::PathBuf;
use std::sync::OnceLock;
use std::{env, fs, io, process};

use targets::{TARGETS, Target};

static TARGET: OnceLock<&Target> = OnceLock::new();

impl Target {
    fn seeds(&self) -> impl Iterator<Item = Vec<u8>> {
        let seeds = self.parsers.iter().zip(0..).map(|(parser, choice)| (choice, (parser.seeds)()));
        seeds.flat_map(|(choice, seeds)| seeds.into_iter().map(move |seed| [vec![choice], seed].concat()))
    }

    fn run(&self, input: &[u8]) {
        if let [choice, input @ ..] = input {
            (self.parsers[usize::from(*choice) % self.parsers.len()].accepts)(input);
        }
    }
}

/// Writes the target's seeds to `FUZZ_CORPUS`, before libFuzzer reads it.
fn prepare() -> io::Result<()> {
    let name = env::var("FUZZ_TARGET").unwrap_or_default();
    let Some(target) = TARGETS.iter().find(|target| target.name == name) else {
        let names = TARGETS.each_ref().map(|target| target.name).join(" ");
        if name == "list" {
            println!("{names}");
            process::exit(0);
        }
        return Err(io::Error::other(format!("FUZZ_TARGET must be one of: {names}")));
    };
    TARGET.get_or_init(|| target);
    let Some(corpus) = env::var_os("FUZZ_CORPUS").map(PathBuf::from) else { return Ok(()) };
    fs::create_dir_all(&corpus)?;
    let mut seeds = target.seeds().enumerate();
    seeds.try_for_each(|(at, seed)| fs::write(corpus.join(format!("seed-{at}")), seed))
}

libfuzzer_sys::fuzz_target!(
    init: if let Err(error) = prepare() {
        eprintln!("{error}");
        process::exit(2);
    },
    |input: &[u8]| {
        TARGET.get().inspect(|target| target.run(input));
    }
);
