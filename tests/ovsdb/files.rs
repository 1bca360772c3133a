//! Database files, and dumps as JSON.

use std::path::Path;

use ovn_reconciler::ovsdb::{Cause, MAX_FILE_BYTES, fetch, read_file};
use reconcilers::db::{Column, Dump, Layout, Table};
use serde_json::{Value, json};
use testkit::fixtures::alpha;
use testkit::ovsdb::Server;

use crate::zoo::*;

/// Returns every column of a server's schema that is kept in its file.
fn whole_layout(server: &Server, database: &'static str, global: &'static str) -> &'static Layout {
    let schema: Value = serde_json::from_str(&server.client("get-schema", &[database])).unwrap();
    let table = |(name, table): (&String, &Value)| {
        let columns = table["columns"].as_object().unwrap().keys();
        let columns = columns.map(|name| Column::whole(name.clone().leak()));
        Table { name: name.clone().leak(), columns: Vec::from_iter(columns).leak() }
    };
    let tables = Vec::from_iter(schema["tables"].as_object().unwrap().iter().map(table)).leak();
    Box::leak(Box::new(Layout { database, global, tables }))
}

#[tokio::test]
async fn a_real_cloud_reads_the_same_from_its_file_its_server_and_its_json() {
    let databases = [
        ("nb.db", "OVN_Northbound", "NB_Global", "Logical_Switch_Port"),
        ("sb.db", "OVN_Southbound", "SB_Global", "Port_Binding"),
        ("ovs/gw-1.db", "Open_vSwitch", "Open_vSwitch", "Interface"),
    ];
    for (file, database, global, ports) in databases {
        let server = Server::copy_of(alpha(file));
        let layout = whole_layout(&server, database, global);
        let dump = read_file(alpha(file), layout).unwrap();
        assert!(dump.tables[ports].len() > 2 && dump.missing.is_empty(), "{file}");
        assert_eq!(dump, selected(&server, layout), "{file}");
        assert_eq!(dump, fetch(&options_for(&server), layout).await.unwrap(), "{file}");
        assert_eq!(dump, Dump::from_json(layout, &dump.to_json()).unwrap(), "{file}");
    }
}

fn read_bytes(dir: &Path, bytes: &[u8]) -> Result<String, Cause> {
    std::fs::write(dir.join("copy"), bytes).unwrap();
    read_file(dir.join("copy"), ZOO).map(|dump| names(&dump.view())).map_err(|error| error.cause)
}

#[test]
fn a_last_record_cut_anywhere_is_left_out() {
    let server = standalone();
    let before = std::fs::read(server.file()).unwrap().len();
    add(&server, "bee");
    let bytes = std::fs::read(server.file()).unwrap();
    for end in before..bytes.len() {
        assert_eq!(read_bytes(server.dir(), &bytes[..end]), Ok("ant".into()), "{end}");
    }
    assert_eq!(read_bytes(server.dir(), &bytes), Ok("ant bee".into()));
}

#[test]
fn a_raft_entry_counts_only_once_it_is_committed() {
    let mut server = cluster(1).remove(0);
    add(&server, "bee");
    server.kill();
    let text = std::fs::read_to_string(server.file()).unwrap();
    let entry = text.find("\"bee\"").unwrap();
    let end = entry + text[entry..].find('\n').unwrap() + 1;
    assert_eq!(read_bytes(server.dir(), &text.as_bytes()[..end]), Ok("ant".into()));
    assert_eq!(read_bytes(server.dir(), text.as_bytes()), Ok("ant bee".into()));
}

#[test]
fn files_are_read_after_conversion_compaction_and_without_differences() {
    let mut old_style = standalone();
    old_style.kill();
    old_style.add_args(["--disable-file-column-diff".into()]);
    old_style.start();
    for server in [standalone(), old_style, cluster(1).remove(0)] {
        let check = || assert_eq!(read_file(server.file(), ZOO).unwrap(), selected(&server, ZOO));
        update(&server, "ant", json!({"foods": ["set", ["a", "b"]], "legs": 6}));
        update(&server, "ant", json!({"foods": ["set", ["b", "c"]]}));
        check();
        convert(&server);
        check();
        update(&server, "ant", json!({"wings": 2, "foods": "c"}));
        server.control(&["ovsdb-server/compact"]);
        check();
    }
}

#[test]
fn a_wrong_file_is_rejected_with_the_cause_and_the_way_out() {
    let server = standalone();
    add(&server, "bee");
    let dir = server.dir();
    let text = std::fs::read_to_string(server.file()).unwrap();
    let backup = server.client("backup", &[]);
    let write = |name: &str, text: &str| std::fs::write(dir.join(name), text).unwrap();
    write("nothing", "");
    write("edited", &text.replace("\"ant\"", "\"asp\""));
    write("crlf", &text.replace('\n', "\r\n"));
    write("stray", &format!("{text}stray\n"));
    write("half", &backup[..backup.len() - 20]);
    write("long", &format!("{text}OVSDB JSON 99999999999 0\n"));
    write("length", &format!("{text}OVSDB JSON 999 0\n{{}}\n"));
    std::fs::File::create(dir.join("huge")).unwrap().set_len(MAX_FILE_BYTES + 1).unwrap();
    server.tool(&["create", "blank", SCHEMA]);
    server.tool(&["join-cluster", "joining", "Zoo", "unix:a", "unix:b"]);
    let cases = [
        (dir.join("absent"), "cannot read the file: No such file"),
        (dir.into(), "cannot read the file: Is a directory"),
        (dir.join("huge"), "larger than 64 GiB"),
        (dir.join("nothing"), "not an OVSDB database file: it is empty; make one with `ovsdb-client backup`"),
        (SCHEMA.into(), "not an OVSDB database file"),
        (dir.join("joining"), "has not joined"),
        (alpha("sb.db"), "holds OVN_Southbound, not Zoo"),
        (dir.join("blank"), "has no Global row"),
        (dir.join("edited"), "record 3 fails its checksum"),
        (dir.join("crlf"), "record 1 fails its checksum"),
        (dir.join("half"), "record 2 is cut short"),
        (dir.join("stray"), "record 5 has no header"),
        (dir.join("long"), "record 5 claims more than"),
        (dir.join("length"), "record 5 has a wrong length"),
    ];
    for (path, expected) in cases {
        let error = read_file(&path, ZOO).unwrap_err().to_string();
        assert!(error.starts_with(path.to_str().unwrap()) && error.contains(expected), "{error}");
    }
}

#[test]
fn a_dump_in_json_is_cut_down_to_the_layout_and_its_faults_are_located() {
    let id = "00000000-0000-0000-0000-000000000001";
    let animal = |row: Value| json!({"tables": {"Animal": {id: row}}, "missing": ["Keeper"]});
    let wide =
        animal(json!({"notes": "x", "foods": ["set", ["a"]], "tags": ["map", [["kept", "1"], ["x", "2"]]]}));
    let narrow = animal(json!({"foods": "a", "tags": ["map", [["kept", "1"]]]}));
    assert_eq!(Dump::from_json(ZOO, &wide).unwrap().to_json(), narrow);
    let cases = [
        (json!([]), "Zoo: no \"tables\" object".into()),
        (json!({"tables": {"Pen": []}}), "Zoo: Pen is not an object".into()),
        (json!({"tables": {"Pen": {"1": {}}}}), "Zoo: Pen row 1: that is not a UUID".into()),
        (
            animal(json!({"legs": 1.5})),
            format!("Zoo: Animal row {id}: column legs: 1.5 is not an OVSDB value"),
        ),
        (
            animal(json!({"foods": ["set", [1, "a"]]})),
            format!(r#"Zoo: Animal row {id}: column foods: ["set",[1,"a"]] is not an OVSDB value"#),
        ),
    ];
    for (json, expected) in cases {
        assert_eq!(Dump::from_json(ZOO, &json).unwrap_err().to_string(), expected);
    }
}
