//! Takes the objects of a list out of an answer as it arrives, so that the answer is never held whole.

use serde_json::Value;

use super::Cause;

/// Limits one object, and all of an answer but its list. Parsed into a tree, JSON takes many times its size.
pub(super) const MAX_OBJECT_BYTES: usize = 4 << 20;

pub(super) type Take<'a> = &'a mut dyn FnMut(Value) -> Result<(), Cause>;

pub(super) fn too_large(what: &str, limit: usize) -> Cause {
    Cause::Unusable(format!(
        "{what} is over the limit of {} MiB; check the endpoint and any proxy",
        limit >> 20
    ))
}

pub(super) fn append(object: &mut Vec<u8>, bytes: &[u8]) -> Result<(), Cause> {
    if object.len() + bytes.len() > MAX_OBJECT_BYTES {
        return Err(too_large("an object", MAX_OBJECT_BYTES));
    }
    object.extend_from_slice(bytes);
    Ok(())
}

/// Only finds where objects end. Whether they are JSON is left to the parser, which sees every byte but the commas.
#[derive(Default)]
pub(super) struct Splitter {
    /// The name of the list, in its quotes.
    key: String,
    /// The answer so far, without the content of the list.
    rest: Vec<u8>,
    /// This holds the present object while the list is being read.
    object: Option<Vec<u8>>,
    follows_comma: bool,
    depth: usize,
    in_string: bool,
    is_escaped: bool,
}

impl Splitter {
    pub fn new(collection: &str) -> Self {
        Self { key: format!("\"{collection}\""), ..Self::default() }
    }

    /// Reads the next bytes, and gives `take` each object that they complete.
    pub fn feed(&mut self, bytes: &[u8], take: Take<'_>) -> Result<(), Cause> {
        let mut start = 0;
        for (at, &byte) in bytes.iter().enumerate() {
            if self.in_string {
                self.in_string = self.is_escaped || byte != b'"';
                self.is_escaped = !self.is_escaped && byte == b'\\';
                continue;
            }
            match (byte, self.depth, &mut self.object) {
                (b'"', ..) => self.in_string = true,
                (b'[', 1, _) => {
                    append(&mut self.rest, &bytes[start..=at])?;
                    (start, self.depth, self.object) = (at + 1, 2, self.opens_list().then(Vec::new));
                }
                (b',' | b']' | b'}', 2, Some(object)) => {
                    append(object, &bytes[start..at])?;
                    if byte == b',' || self.follows_comma || !object.trim_ascii().is_empty() {
                        take(serde_json::from_slice(object).map_err(Cause::malformed)?)?;
                    }
                    object.clear();
                    (start, self.follows_comma) = (at + 1, byte == b',');
                    if byte != b',' {
                        (start, self.depth, self.object) = (at, 1, None);
                    }
                }
                (b'{' | b'[', ..) => self.depth += 1,
                (b'}' | b']', ..) => self.depth = self.depth.saturating_sub(1),
                _ => {}
            }
        }
        append(self.object.as_mut().unwrap_or(&mut self.rest), &bytes[start..])
    }

    /// Tells whether the bracket that was just read follows the list's name.
    fn opens_list(&self) -> bool {
        let mut parts = [b"[", b":", self.key.as_bytes()].into_iter();
        let before =
            parts.try_fold(&self.rest[..], |text, end| Some(text.strip_suffix(end)?.trim_ascii_end()));
        matches!(before, Some([.., b'{' | b',']))
    }

    /// Returns the answer without the objects that were taken. It fails if the answer was cut short.
    pub fn finish(self) -> Result<Value, Cause> {
        serde_json::from_slice(&self.rest).map_err(Cause::malformed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the answer as it is when the objects are put back, and how many were taken out.
    fn split(text: &[u8], size: usize) -> Result<(Value, usize), Cause> {
        let (mut splitter, mut taken) = (Splitter::new("ports"), Vec::new());
        let mut take = |object| {
            taken.push(object);
            Ok(())
        };
        text.chunks(size).try_for_each(|bytes| splitter.feed(bytes, &mut take))?;
        let (mut answer, count) = (splitter.finish()?, taken.len());
        if let Some(Value::Array(list)) = answer.get_mut("ports") {
            list.extend(taken);
        }
        Ok((answer, count))
    }

    #[test]
    fn an_answer_means_what_it_does_to_the_parser_however_it_is_divided_or_damaged() {
        let whole = br#"{"b":{"f":[2]}, "ports" : [ {"c":"]\"\\","d":[{},[]]} ,3,"," ],"e":[4]}"#;
        let with_decoys = [br#"{"a,\"ports":[1], "g":{"ports":[2]},"#, &whole[1..]].concat();
        for size in 1..=with_decoys.len() {
            assert_eq!(split(&with_decoys, size), Ok((serde_json::from_slice(&with_decoys).unwrap(), 3)));
        }
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..5000 {
            let mut text = whole.to_vec();
            for _ in 0..random.usize(1..3) {
                let at = random.usize(..text.len());
                let end = text.len().min(at + random.usize(..3).pow(random.u32(1..6)));
                text.splice(at..end, random.choice(*b"[]{},:\"\\ ").filter(|_| random.bool()));
                text.push(b' ');
            }
            let found = split(&text, random.usize(1..20)).ok().map(|(answer, _)| answer);
            assert_eq!(found, serde_json::from_slice(&text).ok(), "{}", String::from_utf8_lossy(&text));
        }
    }

    #[test]
    fn a_list_may_be_longer_than_an_object() {
        let list =
            |size, count| format!(r#"{{"ports":["{}"]}}"#, vec!["x".repeat(size); count].join(r#"",""#));
        assert_eq!(split(list(MAX_OBJECT_BYTES / 4, 5).as_bytes(), 9999).unwrap().1, 5);
        let refusal = split(list(MAX_OBJECT_BYTES, 1).as_bytes(), 9999).unwrap_err();
        assert!(refusal.to_string().starts_with("an object is over the limit of 4 MiB"), "{refusal}");
    }
}
