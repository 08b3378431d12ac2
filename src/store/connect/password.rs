//! The password file, `~/.pgpass` by default.

use std::{fs, os::unix::fs::MetadataExt, path::Path};

use regex_lite::Regex;

use super::{
    socket::USUAL_FOLDERS,
    syntax::{pattern, unescape},
};

/// The password on the first line that fits, or why the file may not be used.
pub(super) fn saved(
    file: &Path,
    [host, port, database, user]: [&str; 4],
) -> Result<Option<String>, String> {
    let Ok(metadata) = fs::metadata(file) else { return Ok(None) };
    if !metadata.is_file() || metadata.mode() & 0o077 != 0 {
        let file = file.display();
        return Err(format!(
            "the password file {file} is ignored unless it is a file of mode 0600"
        ));
    }
    let bytes: Vec<u8> = fs::read(file)
        .map_err(|error| format!("cannot read the password file {}: {error}", file.display()))?;
    let field: &str = r"((?:\\.|[^:\\])*)";
    let entry: Regex = pattern(&format!(r"^{field}:{field}:{field}:{field}:((?:\\.|[^:])*)"));
    let text = String::from_utf8_lossy(&bytes);
    for found in text.lines().filter_map(|line| entry.captures(line)) {
        let fits = |i: usize, value: &str| &found[i] == "*" || unescape(&found[i]) == value;
        let fits_host: bool =
            fits(1, host) || USUAL_FOLDERS.contains(&host) && fits(1, "localhost");
        if fits_host && fits(2, port) && fits(3, database) && fits(4, user) {
            return Ok(Some(unescape(&found[5])).filter(|password| !password.is_empty()));
        }
    }
    Ok(None)
}
