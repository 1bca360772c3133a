//! The INI reader, against answers recorded from oslo.config and against damaged files.

use std::path::Path;

use serde_json::{Map, Value, json};

use super::*;

fn ini(text: &str) -> Ini {
    Ini::new(vec![parse(Path::new("octavia.conf"), text).unwrap()], &[])
}

impl Ini {
    fn string(&self, section: &str, key: &str) -> Result<Option<String>, Error> {
        self.entry(section, key).map(|entry| self.text(section, &entry, Shape::Secret)).transpose()
    }
}

/// The value before it is screened, which is all that oslo.config does.
fn read(
    ini: &Ini,
    section: &str,
    key: &str,
    convert: impl Fn(&str) -> Result<Value, String>,
) -> Result<Value, String> {
    ini.entry(section, key).map_or(Ok(Value::Null), |entry| convert(&expand::entry(ini, section, &entry)?))
}

/// What `tests/config/record_oslo.py` records, from our reader.
fn answers(case: &Value) -> Value {
    let env: BTreeMap<String, String> = serde_json::from_value(case["env"].clone()).unwrap();
    let parse_file = |file: &Value| parse(Path::new("f"), &files::decode(file.as_str().unwrap().as_bytes()));
    let Ok(layers) = case["files"].as_array().unwrap().iter().map(parse_file).collect() else {
        return Value::Null;
    };
    let mut ini = Ini::new(layers, &Vec::from_iter(env));
    for (section, key) in [(DEFAULT, "text"), ("ovn", "text"), ("ovn", "moved")] {
        ini.declared.insert((section.into(), key.into()), String::new());
    }
    ini.declared.insert((DEFAULT.into(), "other".into()), "default".into());
    ini.moved.insert("moved", "ovn");
    let text = |section, key| read(&ini, section, key, |text| Ok(json!(text)));
    let count = |text: &str| (!text.trim().is_empty()).then(|| types::integer::<i64>(text)).transpose();
    let read = [
        ("text", text(DEFAULT, "text")),
        ("other", text(DEFAULT, "other")),
        ("flag", read(&ini, DEFAULT, "flag", |text| types::boolean(text).map(|v| json!(v)))),
        ("count", read(&ini, DEFAULT, "count", |text| count(text).map(|v| json!(v)))),
        ("items", read(&ini, DEFAULT, "items", |text| Ok(json!(types::list(text))))),
        ("ovn.text", text("ovn", "text")),
        ("ovn.moved", text("ovn", "moved")),
    ];
    let read = read.into_iter().map(|(name, value)| (name.to_owned(), value.unwrap_or(json!("!"))));
    read.filter(|(name, value)| !(value.is_null() || name == "other" && value == "default"))
        .collect::<Map<_, _>>()
        .into()
}

#[test]
fn random_files_read_as_oslo_config_read_them() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/config/oslo.jsonl");
    let text = std::fs::read_to_string(path).unwrap();
    let cases: Vec<Value> = text.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(cases.len() >= 300);
    let differing = cases.iter().filter(|case| answers(case) != case["values"]);
    let differing: Vec<_> = differing.map(|case| format!("{case}\n  ours: {}", answers(case))).collect();
    assert!(
        differing.is_empty(),
        "{} differ:\n{}",
        differing.len(),
        differing[..differing.len().min(9)].join("\n")
    );
}

#[test]
fn a_dollar_in_a_password_is_doubled_or_escaped() {
    let ini = ini("[service_auth]\na = x$$y\nb = x\\$y\nc = x$\nd = x$1\nunread = $nothing\n");
    let read = ["a", "b", "c", "d"].map(|key| ini.string("service_auth", key).unwrap().unwrap());
    assert_eq!(read, ["x$y", "x$y", "x$", "x$1"]);
}

#[test]
fn no_error_quotes_a_password() {
    let error =
        ini("[service_auth]\npassword = top$secret\n").string("service_auth", "password").unwrap_err();
    assert_eq!(
        error.to_string(),
        "octavia.conf:2: [service_auth] password: a '$' in the value refers to no known option; \
         write '$$' for a dollar sign"
    );
    for text in ["[a]\npassword secret", "password = secret", "[a]\n password = secret", "[a]\n= secret"] {
        let error = parse(Path::new("f"), text).err().unwrap();
        assert!(!error.to_string().contains("secret"), "{error}");
    }
}

#[test]
fn an_undeclared_option_that_is_set_can_be_referred_to() {
    let ini = ini("[DEFAULT]\nhost = h\n[a]\nuser = u\n[b]\nuser = ${a.user}@$host\n");
    assert_eq!(ini.string("b", "user").unwrap().unwrap(), "u@h");
}

#[test]
fn references_that_loop_or_multiply_end_in_an_error() {
    let doubling: String = (0..60).map(|n| format!("v{n} = $v{0}$v{0}\n", n + 1)).collect();
    let ini = ini(&format!("[DEFAULT]\na = $b\nb = $a\n{doubling}v60 =\n"));
    for key in ["a", "v0"] {
        assert!(ini.string(DEFAULT, key).unwrap_err().cause.contains("form a loop, or are too many"));
    }
}
