//! Finds the files in `fixtures`.

use std::path::{Path, PathBuf};

/// Returns the root of the checkout.
pub fn checkout() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).unwrap()
}

/// Returns the full path of a file or folder in `fixtures`.
pub fn fixture(name: &str) -> PathBuf {
    checkout().join("fixtures").join(name)
}

/// Returns the path of a file of the recorded cloud alpha, such as `sb.db` or `ovs/cmp-1.db`.
pub fn alpha(name: &str) -> PathBuf {
    fixture("clouds/alpha").join(name)
}

/// Lists the files of a folder that have this extension, in order. There must be at least one.
pub fn files_in(folder: impl AsRef<Path>, extension: &str) -> Vec<PathBuf> {
    let paths = folder.as_ref().read_dir().unwrap().map(|entry| entry.unwrap().path());
    let mut paths: Vec<_> = paths.filter(|path| path.extension().is_some_and(|it| it == extension)).collect();
    assert!(!paths.is_empty(), "{} has no .{extension} file", folder.as_ref().display());
    paths.sort();
    paths
}
