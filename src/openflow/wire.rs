//! The building blocks of OpenFlow messages: port numbers, and big-endian fields with checked bounds.

use std::io;

/// Converts a port number from Open vSwitch's `ofport` column, which has 16 bits, to OpenFlow's 32 bits. The
/// reserved ports are at the top of both ranges.
pub fn encode_port(port: u32) -> Result<[u8; 4], String> {
    match port {
        ..0xff00 => Ok(port.to_be_bytes()),
        0xff00..=0xffff => Ok((port | 0xffff_0000).to_be_bytes()),
        _ => Err(format!("{port} is not an OpenFlow port number")),
    }
}

/// Reverses [`encode_port`].
pub fn decode_port(bytes: [u8; 4]) -> u32 {
    match u32::from_be_bytes(bytes) {
        reserved @ 0xffff_ff00.. => reserved & 0xffff,
        port => port,
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("its answer is not well-formed OpenFlow: check that this is a bridge's management socket")]
pub struct Malformed;

impl From<Malformed> for io::Error {
    fn from(error: Malformed) -> Self {
        Self::new(io::ErrorKind::InvalidData, error)
    }
}

/// Holds the bytes that are still to be read.
#[derive(Clone, Copy)]
pub struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    pub fn take(&mut self, count: usize) -> Result<&'a [u8], Malformed> {
        self.0.split_off(..count).ok_or(Malformed)
    }

    pub fn array<const N: usize>(&mut self) -> Result<[u8; N], Malformed> {
        self.take(N)?.try_into().map_err(|_| Malformed)
    }

    pub fn u8(&mut self) -> Result<u8, Malformed> {
        self.array().map(u8::from_be_bytes)
    }

    pub fn u16(&mut self) -> Result<u16, Malformed> {
        self.array().map(u16::from_be_bytes)
    }

    pub fn u32(&mut self) -> Result<u32, Malformed> {
        self.array().map(u32::from_be_bytes)
    }

    /// Reads what [`tlv`] writes, and returns its type and its value.
    pub fn tlv(&mut self) -> Result<(u16, &'a [u8]), Malformed> {
        let (kind, length) = (self.u16()?, usize::from(self.u16()?));
        let value = self.take(length.checked_sub(4).ok_or(Malformed)?)?;
        self.take(length.next_multiple_of(8) - length)?;
        Ok((kind, value))
    }
}

/// Encodes a length field. What is too long for the field is also too long for a message, and so is never sent.
pub fn length(count: usize) -> [u8; 2] {
    u16::try_from(count).unwrap_or(u16::MAX).to_be_bytes()
}

/// Encodes a type, a length and a value, padded to 8 bytes. Matches, instructions and actions have this form.
pub fn tlv(kind: u16, value: &[u8]) -> Vec<u8> {
    let mut bytes = [&kind.to_be_bytes(), &length(value.len() + 4), value].concat();
    bytes.resize(bytes.len().next_multiple_of(8), 0);
    bytes
}
