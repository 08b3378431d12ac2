//! Connection strings as `psql` reads them. tokio-postgres refuses several of libpq's parameters,
//! and reads neither the `PG*` variables nor the password file.

use std::{collections::BTreeMap, env, fs, path::PathBuf};

use percent_encoding::percent_decode_str;
use regex_lite::Regex;

use super::SetupError;

pub(super) type Parameters = BTreeMap<String, String>;

/// The parameters that are used, each with the variable that stands in for it.
const USED: [(&str, &str); 22] = [
    ("host", "PGHOST"),
    ("hostaddr", "PGHOSTADDR"),
    ("port", "PGPORT"),
    ("dbname", "PGDATABASE"),
    ("user", "PGUSER"),
    ("password", "PGPASSWORD"),
    ("passfile", "PGPASSFILE"),
    ("options", "PGOPTIONS"),
    ("application_name", "PGAPPNAME"),
    ("connect_timeout", "PGCONNECT_TIMEOUT"),
    ("channel_binding", "PGCHANNELBINDING"),
    ("sslmode", "PGSSLMODE"),
    ("sslnegotiation", "PGSSLNEGOTIATION"),
    ("sslrootcert", "PGSSLROOTCERT"),
    ("sslcert", "PGSSLCERT"),
    ("sslkey", "PGSSLKEY"),
    ("target_session_attrs", "PGTARGETSESSIONATTRS"),
    ("keepalives", ""),
    ("keepalives_idle", ""),
    ("keepalives_interval", ""),
    ("keepalives_count", ""),
    ("tcp_user_timeout", ""),
];

/// Parameters that make no difference here: text is always UTF-8, and only the primary will do.
const IGNORED: [&str; 6] = [
    "client_encoding",
    "fallback_application_name",
    "gssencmode",
    "load_balance_hosts",
    "sslcompression",
    "sslsni",
];

pub(super) fn invalid(problem: impl Into<String>) -> SetupError {
    SetupError::setting("database_url", problem)
}

/// Reads a URL, `key=value` pairs or a database's name, and adds what the environment says.
/// No error quotes the text, since any part of a mistyped URL may be the password.
pub(super) fn parse(text: &str) -> Result<Parameters, SetupError> {
    let text = text.trim();
    let mut parameters = match text.split_once("://") {
        Some(("postgres" | "postgresql", rest)) => from_url(rest)?,
        Some((scheme, _)) if !scheme.contains('=') => {
            return Err(invalid("a URL must start with postgres:// or postgresql://"));
        }
        _ if text.contains('=') => from_pairs(text)?,
        _ if text.contains(['@', ':', '/']) => {
            return Err(invalid("it should look like postgres://user:password@host:5432/database"));
        }
        _ => Parameters::from([("dbname".to_owned(), text.to_owned())]),
    };
    parameters.retain(|key, value| !value.is_empty() && !IGNORED.contains(&key.as_str()));
    if let Some(key) = parameters.keys().find(|key| USED.iter().all(|(used, _)| used != key)) {
        let is_word = key.chars().all(|c| c.is_ascii_alphabetic() || c == '_');
        let name = if is_word { key } else { "one of them" };
        return Err(invalid(format!("among its parameters, {name} is not supported")));
    }
    for (key, variable) in USED {
        if let Some(value) = env::var(variable).ok().filter(|value| !value.is_empty()) {
            parameters.entry(key.to_owned()).or_insert(value);
        }
    }
    Ok(parameters)
}

fn from_url(rest: &str) -> Result<Parameters, SetupError> {
    let (authority, rest) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
    let (login, authority) = authority.rsplit_once('@').unwrap_or(("", authority));
    let located = format!("{authority}{rest}");
    let (located, query) = located.split_once('?').unwrap_or((&located, ""));
    let (authority, dbname) = located.split_once('/').unwrap_or((located, ""));
    if dbname.contains('@') {
        return Err(invalid("write a / in the password as %2F, and an @ in the database as %40"));
    }
    let (user, password) = login.split_once(':').unwrap_or((login, ""));
    let (hosts, ports): (Vec<_>, Vec<_>) = authority
        .split(',')
        .map(|host| {
            host.rsplit_once(':').filter(|(_, port)| !port.contains(']')).unwrap_or((host, ""))
        })
        .map(|(host, port)| (host.trim_matches(['[', ']']), port))
        .unzip();
    let ports = if ports.concat().is_empty() { String::new() } else { ports.join(",") };
    let hosts = hosts.join(",");

    let decode = |text| {
        let decoded = percent_decode_str(text).decode_utf8();
        decoded.map(String::from).map_err(|_| invalid("a % escape in it is not UTF-8"))
    };
    let parts = [
        ("user", user),
        ("password", password),
        ("host", &hosts),
        ("port", &ports),
        ("dbname", dbname),
    ];
    let query = query.split('&').filter(|pair| !pair.is_empty()).map(|pair| match pair {
        "ssl=true" => Ok(("sslmode", "require")),
        _ => pair.split_once('=').ok_or_else(|| invalid("a parameter in it has no =")),
    });
    let pairs = parts.into_iter().map(Ok).chain(query);
    pairs.map(|pair| pair.and_then(|(key, value)| Ok((decode(key)?, decode(value)?)))).collect()
}

fn from_pairs(mut text: &str) -> Result<Parameters, SetupError> {
    let pair = pattern(r"(?s)^(\w+)\s*=\s*(?:'((?:\\.|[^'\\])*)'|((?:\\.|[^\s\\])*))\s*");
    let mut parameters = Parameters::new();
    while !text.is_empty() {
        let found = pair.captures(text).ok_or_else(|| invalid("it is not a list of key=value"))?;
        let value = found.get(2).or(found.get(3)).map_or("", |value| value.as_str());
        parameters.insert(found[1].to_owned(), unescape(value));
        text = &text[found[0].len()..];
    }
    Ok(parameters)
}

/// The password for `[host, port, database, user]` in the password file, `~/.pgpass` by default.
pub(super) fn saved_password(file: Option<&str>, wanted: [&str; 4]) -> Option<String> {
    let file = file.map(PathBuf::from).or_else(|| Some(env::home_dir()?.join(".pgpass")))?;
    let entry = pattern(&format!("^{}(.*)$", r"((?:\\.|[^:\\])*):".repeat(4)));
    fs::read_to_string(file).ok()?.lines().filter_map(|line| entry.captures(line)).find_map(
        |found| {
            let fits = |(i, value): (usize, &str)| &found[i] == "*" || unescape(&found[i]) == value;
            (1..).zip(wanted).all(fits).then(|| unescape(&found[5]))
        },
    )
}

fn unescape(text: &str) -> String {
    pattern(r"(?s)\\(.)").replace_all(text, "$1").into_owned()
}

fn pattern(pattern: &str) -> Regex {
    Regex::new(pattern).expect("the pattern is valid")
}
