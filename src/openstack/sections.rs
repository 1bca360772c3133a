//! Reads an option from the first of several sections of `octavia.conf` that sets it.

use std::fmt::Display;

use anyhow::{Context, Result};
use reqwest::Url;

use crate::config::ini::{Ini, Shape};

pub(super) struct Sections<'a> {
    ini: &'a Ini,
    names: Vec<String>,
}

impl<'a> Sections<'a> {
    pub fn new(ini: &'a Ini, names: &[&str]) -> Self {
        Self { ini, names: names.iter().map(ToString::to_string).collect() }
    }

    /// These, and after them one more.
    pub fn then(&self, name: &str) -> Self {
        Self { ini: self.ini, names: self.names.iter().cloned().chain([name.to_owned()]).collect() }
    }

    /// `names` are an option's present and former names. An empty value counts as none.
    pub fn get<T, E: Display>(
        &self,
        names: &[&str],
        shape: Shape,
        parse: impl Fn(&str) -> Result<T, E>,
    ) -> Result<Option<T>> {
        let parse = |text: &str| (!text.is_empty()).then(|| parse(text)).transpose();
        for section in &self.names {
            for name in names {
                if let Some(value) = self.ini.get(section, name, shape, parse)?.flatten() {
                    return Ok(Some(value));
                }
            }
        }
        Ok(None)
    }

    pub fn text(&self, names: &[&str]) -> Result<Option<String>> {
        self.get(names, Shape::One, str::parse)
    }

    pub fn required(&self, name: &str, shape: Shape) -> Result<String> {
        self.get(&[name], shape, str::parse)?.with_context(|| format!("{name} is not set"))
    }

    pub fn url(&self, names: &[&str]) -> Result<Option<Url>> {
        self.get(names, Shape::Confidential, url)
    }
}

pub(super) fn url(text: &str) -> Result<Url, &'static str> {
    // An unescaped slash in a password moves the rest of it into the path.
    let is_usable = |url: &Url| {
        ["http", "https"].contains(&url.scheme()) && url.password().is_none() && !url.path().contains('@')
    };
    let url = Url::parse(text).ok().filter(is_usable);
    let url = url.ok_or("it must be an http or https URL with no password in it")?;
    if text.contains(char::is_whitespace) || url.path().contains('=') {
        return Err("something follows the URL; give each option and comment a line of its own");
    }
    Ok(url)
}
