//! Lists of remotes as operators write them.

use ovn_reconciler::ovsdb::{Member, Remotes};

#[test]
fn lists_are_read_and_printed_in_one_form() {
    let cases = [
        ("tcp:192.0.2.1:6642", "tcp:192.0.2.1:6642", 1),
        (
            " ssl:db-1.example.org:6642 ,\tssl:[2001:db8::1]:6642, ",
            "ssl:db-1.example.org:6642,ssl:[2001:db8::1]:6642",
            2,
        ),
        ("tcp:[192.0.2.1]:6642,tcp:192.0.2.1:6642", "tcp:192.0.2.1:6642", 1),
        ("tcp:[fe80::1%eth0],tcp:db", "tcp:[fe80::1%eth0]:6640,tcp:db:6640", 2),
        ("ssl:2001:db8::9:6641,tcp:::1:6641", "ssl:[2001:db8::9]:6641,tcp:[::1]:6641", 2),
        ("tcp:2001:db8:0:0:0:0:0:9:6641", "tcp:[2001:db8:0:0:0:0:0:9]:6641", 1),
        (
            "cid:5a4a5b1f-7b12-4e9a-8c0c-2237917c0001, tcp:db:1",
            "tcp:db:1,cid:5a4a5b1f-7b12-4e9a-8c0c-2237917c0001",
            1,
        ),
        ("unix:/run/a,b.sock,unix:/run/c:d", "unix:/run/a,b.sock,unix:/run/c:d", 2),
    ];
    for (text, printed, count) in cases {
        let remotes: Remotes = text.parse().unwrap();
        assert_eq!((&*remotes.to_string(), remotes.members().len()), (printed, count));
        assert_eq!(printed.parse(), Ok(remotes));
    }
    let remotes: Remotes = "ssl:[2001:db8::1]:1".parse().unwrap();
    assert_eq!(remotes.members(), [Member::Ssl { host: "2001:db8::1".into(), port: 1 }]);
}

#[test]
fn a_bad_list_is_rejected_with_its_fault() {
    let cases = [
        (" , ", "names no server"),
        ("unix:", "path is missing"),
        ("/run/ovn/ovnsb_db.sock", "no known method"),
        ("tcp:192.0.2.1:6642,192.0.2.2:6642", "\"192.0.2.2:6642\" has no known method"),
        ("ptcp:6642", "how a server listens"),
        ("tcp:2001:db8::1", "not an IPv6 address and a port"),
        ("cid:5a4a5b1f-7b12-4e9a-8c0c-2237917c0001", "names no server"),
        ("tcp:db,cid:5a4a", "the whole UUID"),
        (
            "tcp:db,cid:5a4a5b1f-7b12-4e9a-8c0c-2237917c0001,cid:5a4a5b1f-7b12-4e9a-8c0c-2237917c0002",
            "two clusters",
        ),
        ("tcp:admin:hunter2@db:6642", "remote: it takes no user, password or parameter"),
        ("tcp::6642", "not a host name"),
        ("tcp://db:6642", "not a host name"),
        ("tcp:db:66420", "not a port"),
        ("tcp:db:0", "not a port"),
        ("tcp:db:6642 # south", "not a port"),
    ];
    for (text, expected) in cases {
        let error = text.parse::<Remotes>().unwrap_err().to_string();
        assert!(error.contains(expected) && error.contains("write unix:PATH"), "{text}: {error}");
    }
}
