//! Every parameter of libpq, up to PostgreSQL 18, and where its value comes from: the string, then
//! the service file, then the environment.

use std::{collections::BTreeMap, str::FromStr};

use super::{SetupError, invalid, service, syntax, variable};

/// What rowlock does with a parameter.
#[derive(Clone, Copy)]
enum Support {
    /// It means what it means to libpq.
    Honoured,
    /// No value changes what is connected to, or how safely.
    NoEffect,
    /// These values ask for nothing that rowlock does not do anyway. Any other is refused.
    Only(&'static [&'static str]),
    Refused,
}

use Support::{Honoured, NoEffect, Only, Refused};

/// Each parameter, with the variable that stands in for it.
const KNOWN: &[(&str, Option<&str>, Support)] = &[
    ("service", Some("PGSERVICE"), Honoured),
    ("host", Some("PGHOST"), Honoured),
    ("hostaddr", Some("PGHOSTADDR"), Honoured),
    ("port", Some("PGPORT"), Honoured),
    ("dbname", Some("PGDATABASE"), Honoured),
    ("user", Some("PGUSER"), Honoured),
    ("password", Some("PGPASSWORD"), Honoured),
    ("passfile", Some("PGPASSFILE"), Honoured),
    ("require_auth", Some("PGREQUIREAUTH"), Honoured),
    ("requirepeer", Some("PGREQUIREPEER"), Honoured),
    ("channel_binding", Some("PGCHANNELBINDING"), Honoured),
    ("options", Some("PGOPTIONS"), Honoured),
    ("application_name", Some("PGAPPNAME"), Honoured),
    ("fallback_application_name", None, Honoured),
    ("connect_timeout", Some("PGCONNECT_TIMEOUT"), Honoured),
    ("keepalives", None, Honoured),
    ("keepalives_idle", None, Honoured),
    ("keepalives_interval", None, Honoured),
    ("keepalives_count", None, Honoured),
    ("tcp_user_timeout", None, Honoured),
    ("sslmode", Some("PGSSLMODE"), Honoured),
    ("sslnegotiation", Some("PGSSLNEGOTIATION"), Honoured),
    ("sslrootcert", Some("PGSSLROOTCERT"), Honoured),
    ("sslcrl", Some("PGSSLCRL"), Honoured),
    ("sslcrldir", Some("PGSSLCRLDIR"), Honoured),
    ("sslcert", Some("PGSSLCERT"), Honoured),
    ("sslkey", Some("PGSSLKEY"), Honoured),
    ("sslpassword", None, Honoured),
    ("sslsni", Some("PGSSLSNI"), Honoured),
    ("ssl_min_protocol_version", Some("PGSSLMINPROTOCOLVERSION"), Honoured),
    ("ssl_max_protocol_version", Some("PGSSLMAXPROTOCOLVERSION"), Honoured),
    ("sslcertmode", Some("PGSSLCERTMODE"), Only(&["allow", "disable"])),
    ("gssencmode", Some("PGGSSENCMODE"), Only(&["disable", "prefer"])),
    ("min_protocol_version", Some("PGMINPROTOCOLVERSION"), Only(&["3.0"])),
    ("max_protocol_version", Some("PGMAXPROTOCOLVERSION"), Only(&["3.0", "3.2", "latest"])),
    ("replication", None, Only(&["0", "false", "no", "off"])),
    // Locks need the primary, so there is only one host to choose.
    ("target_session_attrs", Some("PGTARGETSESSIONATTRS"), Only(&["any", "primary", "read-write"])),
    ("load_balance_hosts", Some("PGLOADBALANCEHOSTS"), Only(&["disable", "random"])),
    // Text always travels as UTF-8.
    ("client_encoding", Some("PGCLIENTENCODING"), NoEffect),
    // PostgreSQL 14 and later never compress.
    ("sslcompression", Some("PGSSLCOMPRESSION"), NoEffect),
    // These apply only once a server asks for GSSAPI or OAuth, and that server is refused.
    ("krbsrvname", Some("PGKRBSRVNAME"), NoEffect),
    ("gsslib", Some("PGGSSLIB"), NoEffect),
    ("gssdelegation", Some("PGGSSDELEGATION"), NoEffect),
    ("oauth_issuer", None, NoEffect),
    ("oauth_client_id", None, NoEffect),
    ("oauth_client_secret", None, NoEffect),
    ("oauth_scope", None, NoEffect),
    ("scram_client_key", None, Refused),
    ("scram_server_key", None, Refused),
    ("sslkeylogfile", None, Refused),
];

/// A value that is written as empty is kept, because it hides the service's and the variable's.
pub(super) struct Parameters(BTreeMap<String, String>);

impl Parameters {
    pub fn gather(text: &str) -> Result<Self, SetupError> {
        let mut values: BTreeMap<String, String> = BTreeMap::new();
        for (key, value) in syntax::parse(text)? {
            // `requiressl` is the old spelling of two modes.
            match key.as_str() {
                "requiressl" if value.starts_with('1') => {
                    values.insert("sslmode".to_owned(), "require".to_owned())
                }
                "requiressl" => values.insert("sslmode".to_owned(), "prefer".to_owned()),
                _ => values.insert(key, value),
            };
        }
        let service: Option<String> = match values.get("service") {
            Some(name) => Some(name.clone()),
            None => variable("PGSERVICE")?,
        };
        if let Some(name) = service.filter(|name| !name.is_empty()) {
            for (key, value) in service::find(&name)? {
                values.entry(key).or_insert(value);
            }
        }
        for (key, name, _) in KNOWN {
            if let Some(name) = name
                && !values.contains_key(*key)
                && let Some(value) = variable(name)?
            {
                values.insert((*key).to_owned(), value);
            }
        }
        if variable("PGREQUIRESSL")?.is_some_and(|value| value.starts_with('1')) {
            values.entry("sslmode".to_owned()).or_insert("require".to_owned());
        }
        for (key, value) in &values {
            require_support(key, value)?;
        }
        Ok(Self(values))
    }

    pub fn text(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(String::as_str).filter(|value| !value.is_empty())
    }

    /// The items of a value with commas. An empty item stands for the default.
    pub fn list(&self, key: &str) -> Vec<&str> {
        self.text(key).map_or(Vec::new(), |all| all.split(',').map(str::trim).collect())
    }

    pub fn number<T: FromStr>(&self, key: &str) -> Result<Option<T>, SetupError> {
        let parsed = self.text(key).map(|value| value.trim().parse()).transpose();
        parsed.map_err(|_| invalid(format!("{} is not a whole number", label(key))))
    }

    /// What the value stands for among `choices`. An empty value is none of them.
    pub fn choice<T: Copy>(
        &self,
        key: &str,
        choices: &[(&str, T)],
    ) -> Result<Option<T>, SetupError> {
        let Some(value) = self.0.get(key) else { return Ok(None) };
        match choices.iter().find(|(name, _)| name == value) {
            Some((_, meaning)) => Ok(Some(*meaning)),
            None => {
                let names: Vec<&str> = choices.iter().map(|(name, _)| *name).collect();
                Err(invalid(format!("{} must be one of {}", label(key), names.join(", "))))
            }
        }
    }
}

/// A parameter's name with its variable's, since the user may have set either.
pub(super) fn label(key: &str) -> String {
    match KNOWN.iter().find(|(known, ..)| *known == key) {
        Some((_, Some(variable), _)) => format!("{key} (or {variable})"),
        _ => key.to_owned(),
    }
}

fn require_support(key: &str, value: &str) -> Result<(), SetupError> {
    let known = KNOWN.iter().find(|(known, ..)| *known == key);
    match known.map(|(.., support)| *support) {
        Some(_) if value.contains('\0') => Err(invalid(format!("{key} holds a NUL character"))),
        Some(Honoured | NoEffect) => Ok(()),
        Some(Only(values)) if value.is_empty() || values.contains(&value) => Ok(()),
        Some(Only(values)) => {
            Err(invalid(format!("{} is supported only as {}", label(key), values.join(", "))))
        }
        Some(Refused) if value.is_empty() => Ok(()),
        Some(Refused) | None => {
            // A name that is not a word may be a piece of a mistyped password.
            let is_word: bool = key.chars().all(|c| c.is_ascii_alphabetic() || c == '_');
            let name: &str = if is_word { key } else { "one of them" };
            Err(invalid(format!("among its parameters, {name} is not supported")))
        }
    }
}
