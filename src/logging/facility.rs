//! Syslog's facilities.

use std::fmt;
use std::str::FromStr;

use reconcilers::net::Invalid;

const FACILITIES: [(&str, u8); 20] = [
    ("KERN", 0),
    ("USER", 1),
    ("MAIL", 2),
    ("DAEMON", 3),
    ("AUTH", 4),
    ("SYSLOG", 5),
    ("LPR", 6),
    ("NEWS", 7),
    ("UUCP", 8),
    ("CRON", 9),
    ("AUTHPRIV", 10),
    ("FTP", 11),
    ("LOCAL0", 16),
    ("LOCAL1", 17),
    ("LOCAL2", 18),
    ("LOCAL3", 19),
    ("LOCAL4", 20),
    ("LOCAL5", 21),
    ("LOCAL6", 22),
    ("LOCAL7", 23),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Facility {
    name: &'static str,
    pub(super) number: u8,
}

impl Default for Facility {
    fn default() -> Self {
        Self { name: "USER", number: 1 }
    }
}

/// In any case, with or without `LOG_`.
impl FromStr for Facility {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let upper = text.to_uppercase();
        let wanted = upper.strip_prefix("LOG_").unwrap_or(&upper);
        let found = FACILITIES.into_iter().find(|(name, _)| *name == wanted);
        found.map(|(name, number)| Self { name, number }).ok_or_else(|| {
            Invalid::new(text, "a syslog facility, such as LOG_USER, LOG_DAEMON or LOG_LOCAL0")
        })
    }
}

impl fmt::Display for Facility {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "LOG_{}", self.name)
    }
}
