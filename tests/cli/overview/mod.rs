//! `overview`, on real databases.

mod clouds;
mod compare;
mod files;
mod findings;
mod page;
mod preview;
mod site;
