//! What reaches each destination, and what happens when one fails.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::os::unix::net::UnixDatagram;
use std::time::UNIX_EPOCH;

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use serde_json::{Value, json};
use tempfile::TempDir;
use testkit::wait::eventually;

use super::*;
use crate::config::Facility;

const TIMEOUT: Duration = Duration::from_secs(60);
const T: &str = "1970-01-01T00:00:00.000000Z";

fn record(message: &str) -> LogLine {
    LogLine { time: UNIX_EPOCH, target: "t", ..LogLine::new(Level::WARN, message) }
}

fn written(message: &str) -> String {
    format!("{T} WARN  {message}\n")
}

fn deliver(sink: &Sink, record: LogLine) {
    sink.send(&record);
    assert!(sink.backlog().flush(Instant::now() + TIMEOUT));
}

fn receive(socket: &UnixDatagram) -> String {
    let mut buffer = [0; 1024];
    socket.set_read_timeout(Some(TIMEOUT)).unwrap();
    let length = socket.recv(&mut buffer).unwrap();
    String::from_utf8_lossy(&buffer[..length]).into_owned()
}

#[test]
fn a_tenants_text_cannot_forge_a_line_or_move_the_cursor() {
    let hostile = "a\n\u{1b}[2J\u{9b}\u{202e}";
    let record = record(hostile).with("name", "x level=\"y\"\r").with("message", hostile).with("count", 2);
    let escaped = r"a\n\u{1b}[2J\u{9b}\u{202e}";
    assert_eq!(
        record.text(),
        format!(r#"{T} WARN  {escaped} name="x level=\"y\"\r" message={escaped} count=2"#)
    );
    assert!(record.json().bytes().all(|byte| (b' '..=b'~').contains(&byte)));
    assert_eq!(
        serde_json::from_str::<Value>(&record.json()).unwrap(),
        json!({"format": 1, "time": T, "level": "WARN", "target": "t", "message": hostile,
               "name": "x level=\"y\"\r", "message_": hostile, "count": 2})
    );
}

#[test]
fn a_rotated_file_is_made_anew_and_a_truncated_one_has_no_hole() {
    let dir = TempDir::new().unwrap();
    let (path, rotated) = (dir.path().join("log"), dir.path().join("log.1"));
    let sink = Sink::start(Destination::file(&path).unwrap(), false).unwrap();
    deliver(&sink, record("one"));
    fs::rename(&path, &rotated).unwrap();
    deliver(&sink, record("two"));
    assert_eq!([&rotated, &path].map(|p| fs::read_to_string(p).unwrap()), ["one", "two"].map(written));
    fs::write(&path, "").unwrap();
    deliver(&sink, record("three"));
    assert_eq!(fs::read_to_string(&path).unwrap(), written("three"));
}

#[test]
fn lines_lost_to_a_full_disk_are_counted_once_there_is_room() {
    let dir = TempDir::new().unwrap();
    let path = dir.path().join("log");
    std::os::unix::fs::symlink("/dev/full", &path).unwrap();
    let sink = Sink::start(Destination::file(&path).unwrap(), false).unwrap();
    (0..3).for_each(|_| deliver(&sink, record("lost")));
    fs::remove_file(&path).unwrap();
    deliver(&sink, record("kept"));
    let text = fs::read_to_string(&path).unwrap();
    assert!(text.ends_with(&format!("slow, full or away lost=3\n{}", written("kept"))), "{text}");
}

/// No line is read before the last is sent, which is the worst that a destination which keeps up can do.
#[test]
fn every_line_of_a_failover_reaches_a_file_a_pipe_and_the_journal_in_order() {
    const LINES: usize = 40_000;
    let dir = TempDir::new().unwrap();
    let (file, socket) = (dir.path().join("log"), dir.path().join("journal"));
    let ((reader, writer), journal) = (io::pipe().unwrap(), UnixDatagram::bind(&socket).unwrap());
    fcntl(&writer, FcntlArg::F_SETFL(OFlag::O_NONBLOCK)).unwrap();
    let to_journal = Datagrams::new(&socket, Facility::default(), "p").map(Destination::Journal);
    let sinks = [Destination::file(&file), Destination::stream(writer), to_journal]
        .map(|destination| Sink::start(destination.unwrap(), false).unwrap());
    let message = |number| format!("{number:0200}");
    for number in 0..LINES {
        sinks.iter().for_each(|sink| sink.send(&record(&message(number))));
    }
    assert!(sinks[0].backlog().flush(Instant::now() + TIMEOUT));
    let expected: String = (0..LINES).map(|number| written(&message(number))).collect();
    assert!(fs::read_to_string(&file).unwrap() == expected);
    assert!(io::read_to_string(io::Read::take(reader, expected.len() as u64)).unwrap() == expected);
    for number in 0..LINES {
        assert!(receive(&journal).starts_with(&format!("MESSAGE={}\n", message(number))), "{number}");
    }
}

/// Returns a sink with far more lines than its pipe holds, and the pipe's other end.
fn sink_with_backlog(lines: usize) -> (Sink, io::PipeReader) {
    let (reader, writer) = io::pipe().unwrap();
    let sink = Sink::start(Destination::stream(writer).unwrap(), false).unwrap();
    (0..lines).for_each(|_| sink.send(&record(&"x".repeat(4000))));
    (sink, reader)
}

#[test]
fn the_exit_waits_for_a_slow_destination_that_a_reload_has_replaced() {
    const LINES: usize = 300;
    let (sink, reader) = sink_with_backlog(LINES);
    let backlog = [sink.backlog()];
    drop(sink);
    // In all, this takes longer than the exit waits for one write.
    let slowly = |_: &_| thread::sleep(Duration::from_millis(10));
    let read = thread::spawn(move || BufReader::new(reader).lines().inspect(slowly).count());
    assert!(flush_or_report(&[], &backlog, Instant::now() + TIMEOUT).is_none());
    assert_eq!(backlog[0].abandon(), 0);
    assert_eq!(read.join().unwrap(), LINES);
}

#[test]
fn the_exit_gives_up_on_a_stuck_destination_and_says_how_many_lines_are_lost() {
    const LINES: usize = 300;
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("log");
    let file = Arc::new(Sink::start(Destination::file(&path).unwrap(), false).unwrap());
    let (stuck, reader) = sink_with_backlog(LINES);
    let unreported = flush_or_report(&[file], &[stuck.backlog()], Instant::now() + TIMEOUT);
    drop(stuck);
    // The write that hung counts as lost, and goes through now.
    let lost = LINES + 1 - io::read_to_string(reader).unwrap().lines().count();
    eventually("the file has the count", || {
        fs::read_to_string(&path).unwrap().ends_with(&format!("too slow lost={lost}\n"))
    });
    assert!(unreported.is_none_or(|notice| notice.body().ends_with(&format!("lost={lost}"))));

    let (stuck, _reader) = sink_with_backlog(LINES);
    let backlog = [stuck.backlog()];
    assert!(flush_or_report(&[Arc::new(stuck)], &backlog, Instant::now()).is_some());
}

#[test]
fn a_pipe_that_is_not_read_holds_nobody_up_and_has_a_bounded_queue_whose_losses_are_counted() {
    const PIPE_BYTES: usize = 1 << 20;
    let message = "x".repeat(4000);
    let (line, sent) = (record(&message), (sink::MAX_QUEUE_BYTES + 2 * PIPE_BYTES) / message.len());
    for (waited, limit) in
        [(Duration::ZERO, sink::MAX_QUEUE_BYTES), (sink::STUCK_AFTER, sink::STUCK_QUEUE_BYTES)]
    {
        let (reader, writer) = io::pipe().unwrap();
        let (sink, began) =
            (Sink::start(Destination::stream(writer).unwrap(), false).unwrap(), Instant::now());
        (0..sent).for_each(|_| sink.send(&line));
        assert!(!sink.backlog().flush(Instant::now() + Duration::from_millis(50)));
        sink.shed(if waited.is_zero() { began } else { Instant::now() + waited });
        drop(sink);
        let text = io::read_to_string(reader).unwrap();
        assert!(text.len() < limit + PIPE_BYTES, "{}", text.len());
        let count =
            |line: &str| line.rsplit_once("or away lost=").map_or(1, |(_, lost)| lost.parse().unwrap());
        assert_eq!(text.lines().map(count).sum::<usize>(), sent);
    }
}

#[test]
fn a_closed_pipe_holds_nobody_up() {
    let (_, writer) = io::pipe().unwrap();
    deliver(&Sink::start(Destination::stream(writer).unwrap(), false).unwrap(), record("to a closed pipe"));
}

#[test]
fn syslog_gets_the_facility_and_is_found_again_after_a_restart() {
    let dir = TempDir::new().unwrap();
    let path = dir.path().join("syslog");
    let sink = Sink::start(
        Destination::Syslog(Datagrams::new(&path, Facility("local3".parse().unwrap()), "p").unwrap()),
        false,
    )
    .unwrap();
    for _ in 0..2 {
        let server = UnixDatagram::bind(&path).unwrap();
        deliver(&sink, record("a\nb"));
        assert_eq!(receive(&server), format!(r"<156>p[{}]: a\nb", std::process::id()));
        fs::remove_file(&path).unwrap();
    }
}

#[test]
fn the_journal_gets_each_field_by_name() {
    let dir = TempDir::new().unwrap();
    let path = dir.path().join("journal");
    let server = UnixDatagram::bind(&path).unwrap();
    let sink =
        Sink::start(Destination::Journal(Datagrams::new(&path, Facility::default(), "p").unwrap()), false)
            .unwrap();
    deliver(&sink, record("m").with("port.name", "a\nb"));
    assert_eq!(
        receive(&server),
        "MESSAGE=m port.name=a\\nb\nPRIORITY=4\nSYSLOG_FACILITY=1\nSYSLOG_IDENTIFIER=p\nOVN_PORT_NAME=a\\nb\n"
    );
}

#[test]
fn an_error_that_comes_every_second_ends_up_hourly_and_every_one_is_counted() {
    let (mut repeats, start) = (Repeats::new(), Instant::now());
    let mut minutes = Vec::new();
    let mut counted = 0;
    for second in 0..=3 * 3600 {
        let at = start + Duration::from_secs(second);
        if let Some(shown) = repeats.admit(record("down").with("retry_in", second), at) {
            minutes.push(second / 60);
            counted += 1 + shown.fields.get(1).map_or(0, |(_, count)| count.as_u64().unwrap());
        }
    }
    assert_eq!(minutes, [0, 1, 3, 7, 15, 31, 63, 123]);
    assert_eq!(counted, 123 * 60 + 1);
    assert_eq!(repeats.drain()[0].body(), "repeated earlier: down retry_in=10800 suppressed=3420");
}

#[test]
fn an_error_that_stops_is_counted_and_then_forgotten() {
    let (mut repeats, start) = (Repeats::new(), Instant::now());
    let after = |seconds| start + Duration::from_secs(seconds);
    assert_eq!((0..4).filter_map(|_| repeats.admit(record("down"), start)).count(), 1);
    assert!(repeats.due(after(59)).is_empty());
    assert_eq!(repeats.due(after(60))[0].body(), "repeated earlier: down suppressed=3");
    assert!(repeats.due(after(3600)).is_empty());
    assert!([3601, 3661].iter().all(|&at| repeats.admit(record("down"), after(at)).is_some()));
}

#[test]
fn a_problem_that_returns_after_its_end_is_shown_again() {
    let news = |message| LogLine { level: Level::INFO, ..record(message) };
    for (problem, end) in [
        (record("needs attention").with("problem", "a"), news("no longer holds").with("problem", "a")),
        (
            record("a change failed").with("object", "a").with("error", "busy"),
            news("changed").with("action", "add").with("object", "a"),
        ),
        (record("not converged").with("id", "a").with("why", "b"), news("changed").with("id", "a")),
        (
            record("waiting").with("database", "northbound"),
            news("current").with("database", "OVN_Northbound"),
        ),
        (record("reload refused").with("error", "a"), news("reloaded")),
    ] {
        let other = news("no longer holds").with("problem", "b");
        let (mut repeats, at) = (Repeats::new(), Instant::now());
        let events = [&problem, &other, &problem, &end, &problem, &problem];
        let written = events.into_iter().flat_map(|event| repeats.filter(event.clone(), at));
        let count = format!("repeated earlier: {} suppressed=1", problem.body());
        assert_eq!(
            written.map(|line| line.body()).collect::<Vec<_>>(),
            [problem.body(), other.body(), count, end.body(), problem.body()]
        );
    }
}

#[test]
fn changes_and_errors_about_other_objects_are_never_held_back() {
    let (mut repeats, at) = (Repeats::new(), Instant::now());
    for port in 0..5000 {
        assert!(repeats.admit(record("failed").with("port", port), at).is_some());
        assert!(repeats.admit(LogLine::new(Level::INFO, "added"), at).is_some());
    }
}

/// The only test that uses the process's logger. Other tests' events may reach its files too.
#[test]
fn a_reload_changes_level_and_destination_and_a_bad_one_changes_nothing() {
    let dir = TempDir::new().unwrap();
    let say = |step: u8| {
        tracing::debug!(step, "reload test: detail");
        tracing::info!(step, "reload test: change");
        tracing::info!(target: "hyper", "reload test: a library's detail");
    };
    let first = Logging { log_dir: Some(dir.path().into()), ..Logging::default() };
    init(&first).unwrap();
    say(1);
    let error =
        init(&Logging { log_file: Some("no/such".into()), debug: true, ..first.clone() }).unwrap_err();
    assert!(error.to_string().ends_with("no/such; correct log_file or log_dir"), "{error}");
    say(2);
    init(&Logging { log_file: Some("second".into()), debug: true, ..first }).unwrap();
    say(3);
    let ours = |name: &str| {
        let lines = BufReader::new(File::open(dir.path().join(name)).unwrap()).lines();
        lines
            .filter_map(|line| Some(line.unwrap().split_once("reload test: ")?.1.to_owned()))
            .collect::<Vec<_>>()
    };
    let deadline = Instant::now() + TIMEOUT;
    while ["ovn-reconciler.log", "second"].iter().any(|name| ours(name).len() < 2)
        && Instant::now() < deadline
    {
        flush();
    }
    assert_eq!(ours("ovn-reconciler.log"), ["change step=1", "change step=2"]);
    assert_eq!(ours("second"), ["detail step=3", "change step=3"]);
}
