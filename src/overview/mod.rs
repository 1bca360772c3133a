//! Reads what an overview is made from, OVN's databases and the fabric's tables, and prints it in each format.

pub mod html;
pub mod inputs;
pub mod json;
pub mod tables;
pub mod text;
mod wording;
