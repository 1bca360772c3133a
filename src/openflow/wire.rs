//! Protocol versions, port numbers, and big-endian fields with checked bounds.

use std::io;

/// 1.1 is missing because it has no extensible matches, and so no IPv6.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Version {
    /// With the Nicira extensions for matches, table numbers and cookies.
    V10 = 1,
    V12 = 3,
    V13 = 4,
    V14 = 5,
    V15 = 6,
}

impl Version {
    /// 1.0 comes first: before Open vSwitch 3.0, no other version has a flow monitor.
    pub const PREFERRED: [Self; 5] = [Self::V10, Self::V13, Self::V14, Self::V15, Self::V12];

    /// Ports are numbered as in Open vSwitch's `ofport` column, in 16 bits. After 1.0, the wire has 32
    /// bits, with the reserved ports at the top.
    pub fn encode_port(self, port: u32) -> Result<Vec<u8>, String> {
        let short = u16::try_from(port).map_err(|_| format!("{port} is not an OpenFlow port number"))?;
        Ok(match (self, short) {
            (Self::V10, _) => short.to_be_bytes().to_vec(),
            (_, 0xff00..) => (port | 0xffff_0000).to_be_bytes().to_vec(),
            _ => port.to_be_bytes().to_vec(),
        })
    }

    pub fn decode_port(self, bytes: &mut Reader) -> Result<u32, Malformed> {
        match if self == Self::V10 { bytes.u16()?.into() } else { bytes.u32()? } {
            reserved @ 0xffff_ff00.. => Ok(reserved & 0xffff),
            port => Ok(port),
        }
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

/// The bytes that are still to be read.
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

    pub fn u64(&mut self) -> Result<u64, Malformed> {
        self.array().map(u64::from_be_bytes)
    }

    /// The type and the body of what [`element`] writes.
    pub fn element(&mut self) -> Result<(u16, &'a [u8]), Malformed> {
        let (kind, length) = (self.u16()?, usize::from(self.u16()?));
        let body = self.take(length.checked_sub(4).ok_or(Malformed)?)?;
        self.take(length.next_multiple_of(8) - length)?;
        Ok((kind, body))
    }
}

/// A length field. What is too long for it is too long for a message, which is refused when framed.
pub fn length(count: usize) -> [u8; 2] {
    u16::try_from(count).unwrap_or(u16::MAX).to_be_bytes()
}

pub fn padded(mut bytes: Vec<u8>) -> Vec<u8> {
    bytes.resize(bytes.len().next_multiple_of(8), 0);
    bytes
}

/// A type, a length and a body, padded to 8 bytes: the shape of matches, instructions and actions.
pub fn element(kind: u16, body: &[u8]) -> Vec<u8> {
    padded([&kind.to_be_bytes(), &length(body.len() + 4), body].concat())
}
