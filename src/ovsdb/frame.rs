//! Cuts a byte stream into JSON-RPC messages, looking at each byte once.

use std::ops::Range;

use serde::Deserialize;

use super::Cause;

/// A whole table arrives as one message. 500,000 ports take about a tenth of this.
pub const MAX_MESSAGE_BYTES: usize = u32::MAX as usize;
/// The protocol's own structures nest less than 12 deep.
pub const MAX_DEPTH: usize = 64;
/// This limits all JSON but rows, such as a schema or a transaction's results. Parsed into a tree, it takes many
/// times its size.
const MAX_TREE_BYTES: usize = 64 << 20;
/// A message may have this many members. JSON-RPC defines five.
const MAX_MEMBERS: usize = 16;
/// A message longer than this takes the buffer with it, so that the memory is given back.
const KEPT_BYTES: usize = 64 << 10;
/// The buffer has this much room before each read.
const ROOM: usize = KEPT_BYTES / 2;

/// Returns the JSON text, unless it is too long to be parsed into a tree.
pub(super) fn for_tree(json: &[u8]) -> Result<&[u8], Cause> {
    if json.len() > MAX_TREE_BYTES {
        let limit = MAX_TREE_BYTES >> 20;
        return Err(Cause::TooLarge(format!("a schema or a reply is longer than {limit} MiB")));
    }
    Ok(json)
}

/// One JSON object, with the positions of its members. Their content has not been checked.
pub(super) struct Message {
    bytes: Vec<u8>,
    members: Vec<(Range<usize>, Range<usize>)>,
}

impl Message {
    /// Returns the JSON text of a member, or `null` if there is no such member.
    pub fn raw(&self, name: &str) -> &[u8] {
        let text = |range: &Range<usize>| self.bytes.get(range.clone()).unwrap_or_default().trim_ascii();
        let named = |key: &[u8]| matches!(key, [b'"', inner @ .., b'"'] if inner == name.as_bytes());
        self.members.iter().find(|(key, _)| named(text(key))).map_or(b"null", |(_, value)| text(value))
    }

    pub fn get<'a, T: Deserialize<'a>>(&'a self, name: &str) -> Result<T, Cause> {
        serde_json::from_slice(for_tree(self.raw(name))?).map_err(Cause::protocol)
    }

    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    /// Returns the method of a request or notification. That of a reply is empty.
    pub fn method(&self) -> &str {
        self.get("method").unwrap_or_default()
    }

    pub fn answers(&self, id: u64) -> bool {
        self.method().is_empty() && self.get("id") == Ok(id)
    }

    /// Returns the JSON text of a reply's result, or the reply's error.
    pub fn result(&self) -> Result<&[u8], Cause> {
        match self.raw("error") {
            b"null" => Ok(self.raw("result")),
            error => Err(Cause::Refused(String::from_utf8_lossy(error.get(..400).unwrap_or(error)).into())),
        }
    }
}

/// Gives the JSON text of a reply's result, or of a notification's parameters.
impl AsRef<[u8]> for Message {
    fn as_ref(&self) -> &[u8] {
        self.raw(if self.method().is_empty() { "result" } else { "params" })
    }
}

#[derive(Default)]
pub(super) struct Framer {
    buffer: Vec<u8>,
    /// The current message starts here in `buffer`. The other positions count from this one.
    start: usize,
    scanned: usize,
    depth: usize,
    in_string: bool,
    /// These are the positions of the current member's start and of its colon.
    member: (usize, usize),
    members: Vec<(Range<usize>, Range<usize>)>,
}

impl Framer {
    /// Returns the buffer, with room to append to.
    pub fn space(&mut self) -> &mut Vec<u8> {
        self.buffer.drain(..std::mem::take(&mut self.start));
        self.buffer.reserve(ROOM);
        &mut self.buffer
    }

    /// Returns the next message, once all of it is there. It may be `limit` bytes long.
    pub fn next(&mut self, limit: usize) -> Result<Option<Message>, Cause> {
        let complete = self.scan()?;
        if self.scanned > limit {
            return Err(Cause::TooLarge(format!("a message is longer than {limit} bytes")));
        }
        if complete {
            return Ok(Some(self.take()));
        }
        // Here, and not in `space`, a lack of memory can end the connection instead of the process.
        self.buffer.drain(..std::mem::take(&mut self.start));
        let refusal = |_| Cause::TooLarge("a message does not fit in memory".into());
        self.buffer.try_reserve(ROOM).map(|()| None).map_err(refusal)
    }

    fn scan(&mut self) -> Result<bool, Cause> {
        if self.depth == 0 {
            let unread = &self.buffer[self.start..];
            self.start += unread.len() - unread.trim_ascii_start().len();
            if self.buffer.get(self.start).is_some_and(|first| *first != b'{') {
                return Err(Cause::protocol("it is not JSON-RPC"));
            }
        }
        let bytes = &self.buffer[self.start..];
        while let Some(rest @ [byte, ..]) = bytes.get(self.scanned..) {
            if self.in_string {
                let plain = rest.iter().position(|byte| matches!(byte, b'"' | b'\\'));
                self.in_string = plain.is_none_or(|at| rest[at] == b'\\');
                // After a backslash, this may step over a byte that has yet to arrive.
                self.scanned += plain.map_or(rest.len(), |at| at + 1 + usize::from(self.in_string));
                continue;
            }
            let at = self.scanned;
            self.scanned += 1;
            match (byte, self.depth) {
                (b'"', _) => self.in_string = true,
                (b'{' | b'[', MAX_DEPTH) => {
                    return Err(Cause::protocol(format_args!("a message nests more than {MAX_DEPTH} deep")));
                }
                (b'{' | b'[', _) => self.depth += 1,
                (b':', 1) => self.member.1 = at,
                (b',' | b'}', 1) if self.members.len() < MAX_MEMBERS => {
                    let (before, colon) = std::mem::replace(&mut self.member, (at, at));
                    self.members.push((before + 1..colon, colon + 1..at));
                    if *byte == b'}' {
                        return Ok(true);
                    }
                }
                (b',' | b'}' | b']', 1) => return Err(Cause::protocol("it is not JSON-RPC")),
                (b'}' | b']', _) => self.depth -= 1,
                _ => {}
            }
        }
        Ok(false)
    }

    fn take(&mut self) -> Message {
        let Self { mut buffer, start, scanned, members, .. } = std::mem::take(self);
        let end = start + scanned;
        if start == 0 && scanned > KEPT_BYTES {
            self.buffer = buffer.split_off(end);
            return Message { bytes: buffer, members };
        }
        let bytes = buffer[start..end].to_vec();
        (self.buffer, self.start) = (buffer, end);
        Message { bytes, members }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn framer(bytes: &[u8]) -> Framer {
        let mut framer = Framer::default();
        framer.space().extend(bytes);
        framer
    }

    #[test]
    fn messages_are_the_same_however_the_stream_is_divided() {
        let stream = br#" {"id":1,"result":["}\"\\",{"a":","}]} {}{ "params" : "\\" , "id" : 2 }"#;
        for size in 1..stream.len() {
            let (mut framer, mut seen) = (Framer::default(), Vec::new());
            for chunk in stream.chunks(size) {
                framer.space().extend(chunk);
                while let Some(message) = framer.next(MAX_MESSAGE_BYTES).unwrap() {
                    let members = ["id", "result", "params"].map(|name| message.raw(name));
                    seen.push(String::from_utf8(members.join(&b' ')).unwrap());
                }
            }
            assert_eq!(seen, [r#"1 ["}\"\\",{"a":","}] null"#, "null null null", r#"2 null "\\""#], "{size}");
        }
    }

    #[test]
    fn a_large_message_takes_its_memory_with_it() {
        let mut framer = framer(format!(r#"{{"result":"{}"}}{{"id":7}}"#, "x".repeat(1 << 20)).as_bytes());
        assert_eq!(framer.next(MAX_MESSAGE_BYTES).unwrap().unwrap().raw("result").len(), (1 << 20) + 2);
        assert!(framer.next(MAX_MESSAGE_BYTES).unwrap().unwrap().answers(7));
        assert!(framer.space().capacity() <= KEPT_BYTES);
    }

    #[test]
    fn endless_deep_and_foreign_input_is_rejected() {
        let cases = [
            (format!(r#"{{"a":"{}"#, "x".repeat(200)), "longer than 200 bytes"),
            (format!(r#"{{"a":{}"#, "[".repeat(MAX_DEPTH)), "nests more than 64 deep"),
            (format!("{{{}", r#""a":1,"#.repeat(MAX_MEMBERS + 1)), "not JSON-RPC"),
            ("HTTP/1.1 400 Bad Request".into(), "not JSON-RPC"),
            ("{]".into(), "not JSON-RPC"),
        ];
        for (text, expected) in cases {
            let error = framer(text.as_bytes()).next(200).err().unwrap();
            assert!(error.to_string().contains(expected), "{error}");
        }
    }
}
