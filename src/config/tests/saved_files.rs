//! Files as editors save them, and as accidents leave them.

use super::*;

fn samples() -> [(&'static str, String); 2] {
    [("a.conf", EVERYTHING.to_owned()), ("a.toml", everything().to_toml())]
}

#[test]
fn line_ends_marks_and_encodings_change_nothing() {
    let expected = everything();
    for (name, text) in samples() {
        let utf16 =
            |unit: fn(u16) -> [u8; 2]| format!("\u{feff}{text}").encode_utf16().flat_map(unit).collect();
        let forms: [Vec<u8>; 12] = [
            text.replace('\n', "\r\n").into(),
            text.replace('\n', "\r").into(),
            text.replace('\n', " \t\n\n").into(),
            text.replace(" = ", "\t=\t").into(),
            text.trim_end().into(),
            format!("\u{feff}{text}").into(),
            format!("\u{feff}\u{feff}{text}").into(),
            format!("\u{feff}# Zürich 東京\n{text}").into(),
            format!("# joined\n\u{feff}{text}").into(),
            [b"# Z\xfcrich\n", text.as_bytes()].concat(),
            utf16(u16::to_le_bytes),
            utf16(u16::to_be_bytes),
        ];
        for bytes in forms {
            assert_eq!(clean(load_files(&[(name, &bytes)], &[])), expected);
        }
    }
}

#[test]
fn one_pair_of_quotes_is_removed_and_others_are_pointed_out() {
    assert_eq!(clean(load_ini("bgp_AS = \"7\"\nbgp_nic: 'a'")), clean(load_ini("bgp_AS=7\nbgp_nic=a")));
    for value in ["“/a”", "\"/a", "'/a\""] {
        assert!(load_ini(&format!("state_dir = {value}")).unwrap().warnings[0].contains("quotation marks"));
    }
}

#[test]
fn a_value_in_another_encoding_is_refused() {
    for file in [("a.conf", &b"[DEFAULT]\nstate_dir = /\xfc"[..]), ("a.toml", b"\nstate_dir = '/\xfc'")] {
        let error = load_files(&[file], &[]).unwrap_err();
        assert!(error.starts_with(&format!("{}:2: ", file.0)) && error.ends_with("as UTF-8"), "{error}");
    }
    assert_eq!(
        load_files(&[("a.conf", b"[\0D\0")], &[]).unwrap_err(),
        "a.conf: this is not a text file; save it as UTF-8"
    );
}

#[test]
fn an_empty_file_does_not_pass_for_a_default_configuration() {
    assert_eq!(load_toml("\n").unwrap().warnings, ["a.toml: the file is empty, so it sets nothing"]);
}

#[test]
fn toml_is_known_by_its_name_in_any_case() {
    assert_eq!(clean(load_files(&[("A.TOML", b"bgp_AS = 7")], &[])).bgp_as.0, 7);
}

#[test]
fn what_was_pasted_from_a_web_page_is_refused_by_line_and_column() {
    for (text, column) in [
        ("bgp_nic\u{a0}= 'a'", 8),
        ("bgp_nic =\u{a0}'a'", 10),
        ("bgp_nic = “a”", 11),
        ("```toml\nbgp_AS = 7\n```\n", 8),
    ] {
        let error = load_toml(text).unwrap_err();
        assert!(error.starts_with("a.toml:1: not valid TOML: "), "{error}");
        assert!(error.ends_with(&format!("(column {column})")), "{error}");
    }
}

fn damage(rng: &mut fastrand::Rng, bytes: &mut Vec<u8>) {
    const PIECES: [&str; 16] = [
        "\n",
        "\n ",
        "\r",
        "$",
        "${",
        "$log_dir",
        "[",
        "]",
        "\"",
        "'",
        "=",
        " #",
        ",",
        "\u{1b}",
        "é",
        "99999999999",
    ];
    let at = rng.usize(..bytes.len());
    match rng.u8(..4) {
        0 => bytes[at] = rng.u8(..),
        1 => drop(bytes.drain(at..bytes.len().min(at + rng.usize(1..30)))),
        _ => drop(bytes.splice(at..at, PIECES[rng.usize(..PIECES.len())].bytes())),
    }
}

#[test]
fn a_damaged_file_is_refused_in_printable_words_or_read_into_a_valid_configuration() {
    let mut rng = fastrand::Rng::with_seed(1);
    for (name, text) in samples() {
        let mut accepted = 0;
        for _ in 0..400 {
            let mut bytes = text.clone().into_bytes();
            (0..rng.u8(1..4)).for_each(|_| damage(&mut rng, &mut bytes));
            let messages = match load_files(&[(name, &bytes)], &[]) {
                Ok(Loaded { config, warnings, .. }) => {
                    accepted += 1;
                    assert_eq!(load_toml(&config.to_toml()).unwrap().config, config);
                    warnings
                }
                Err(error) => error.lines().map(str::to_owned).collect(),
            };
            for message in messages {
                assert!(
                    message.starts_with(name) || message.starts_with("[local_ovn_cluster] peer_ips"),
                    "{message}"
                );
                assert!(!message.contains(char::is_control), "{message:?}");
            }
        }
        assert!((20..380).contains(&accepted), "{accepted} of 400 were accepted");
    }
}
