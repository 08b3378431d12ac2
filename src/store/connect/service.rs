//! Service files, which give a name to a set of parameters.

use std::{
    env, fs,
    path::{Path, PathBuf},
};

use super::{SetupError, invalid, syntax::Pairs, variable};
use crate::model::Shown;

/// libpq has one of these compiled in: Debian's, the PostgreSQL project's RPMs', Red Hat's,
/// Homebrew's, and that of a build from source.
const SYSTEM_FOLDERS: [&str; 5] = [
    "/etc/postgresql-common",
    "/etc/sysconfig/pgsql",
    "/etc",
    "/opt/homebrew/etc/postgresql",
    "/usr/local/pgsql/etc",
];

/// The parameters of a service, from the user's file or else from the system's.
pub(super) fn find(name: &str) -> Result<Pairs, SetupError> {
    let users: Option<PathBuf> = match variable("PGSERVICEFILE")? {
        Some(path) => Some(path.into()),
        None => env::home_dir().map(|home| home.join(".pg_service.conf")).filter(|it| it.exists()),
    };
    let file_in =
        |folder: &str| Some(Path::new(folder).join("pg_service.conf")).filter(|it| it.exists());
    let systems: Option<PathBuf> = match variable("PGSYSCONFDIR")? {
        Some(folder) => file_in(&folder),
        None => SYSTEM_FOLDERS.into_iter().find_map(file_in),
    };
    for path in users.into_iter().chain(systems) {
        let found: Result<Option<Pairs>, String> = fs::read(&path)
            .map_err(|error| error.to_string())
            .and_then(|bytes| section(&String::from_utf8_lossy(&bytes), name));
        let unusable = |why| invalid(format!("service file {}: {why}", path.display()));
        if let Some(pairs) = found.map_err(unusable)? {
            return Ok(pairs);
        }
    }
    Err(invalid(format!("no service file defines the service \"{}\"", Shown(name))))
}

/// No error quotes a line, since it may hold a password.
fn section(file: &str, name: &str) -> Result<Option<Pairs>, String> {
    let heading: String = format!("[{name}]");
    let mut lines = (1..).zip(file.lines().map(str::trim));
    if !lines.any(|(_, line)| line.starts_with(&heading)) {
        return Ok(None);
    }
    let mut pairs: Pairs = Pairs::new();
    for (number, line) in lines.take_while(|(_, line)| !line.starts_with('[')) {
        if line.is_empty() || line.starts_with('#') {
            continue;
        }
        if line.starts_with("ldap") {
            return Err(format!("line {number} asks for LDAP, which is not supported"));
        }
        match line.split_once('=') {
            Some(("service", _)) => return Err(format!("line {number} names another service")),
            Some((key, value)) if !key.contains(char::is_whitespace) => {
                pairs.push((key.to_owned(), value.to_owned()));
            }
            _ => return Err(format!("line {number} is not key=value, without spaces")),
        }
    }
    Ok(Some(pairs))
}
