//! The three forms of a connection string. tokio-postgres's parser refuses several of libpq's
//! parameters.

use percent_encoding::percent_decode_str;
use regex_lite::Regex;

use super::{SetupError, invalid};

/// Names and values, in the order in which they were written.
pub(super) type Pairs = Vec<(String, String)>;

/// Reads a URL, `key=value` pairs or a database's name.
/// No error quotes the text, since any part of a mistyped URL may be the password.
pub(super) fn parse(text: &str) -> Result<Pairs, SetupError> {
    let text: &str = text.trim();
    match text.split_once("://") {
        Some(("postgres" | "postgresql", rest)) => from_url(rest),
        Some((scheme, _)) if !scheme.contains('=') => {
            Err(invalid("a URL must start with postgres:// or postgresql://"))
        }
        _ if text.contains('=') => from_pairs(text),
        _ if text.contains(['@', ':', '/']) => {
            Err(invalid("it should look like postgres://user:password@host:5432/database"))
        }
        _ if text.is_empty() => Ok(Pairs::new()),
        _ => Ok(vec![("dbname".to_owned(), text.to_owned())]),
    }
}

fn from_url(rest: &str) -> Result<Pairs, SetupError> {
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
    let (hosts, ports): (String, String) = (hosts.join(","), ports.join(","));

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
    let pairs = parts.into_iter().filter(|(_, value)| !value.is_empty()).map(Ok).chain(query);
    pairs.map(|pair| pair.and_then(|(key, value)| Ok((decode(key)?, decode(value)?)))).collect()
}

fn from_pairs(mut text: &str) -> Result<Pairs, SetupError> {
    let pair = pattern(r"(?s)^(\w+)\s*=\s*(?:'((?:\\.|[^'\\])*)'|((?:\\.|[^\s\\])*))\s*");
    let mut parameters = Pairs::new();
    while !text.is_empty() {
        let found = pair.captures(text).ok_or_else(|| invalid("it is not a list of key=value"))?;
        let value = found.get(2).or(found.get(3)).map_or("", |value| value.as_str());
        if found.get(3).is_some() && value.starts_with('\'') {
            return Err(invalid("a quote in it is not closed"));
        }
        parameters.push((found[1].to_owned(), unescape(value)));
        text = &text[found[0].len()..];
    }
    Ok(parameters)
}

pub(super) fn unescape(text: &str) -> String {
    pattern(r"(?s)\\(.)").replace_all(text, "$1").into_owned()
}

pub(super) fn pattern(pattern: &str) -> Regex {
    Regex::new(pattern).expect("the pattern is valid")
}
