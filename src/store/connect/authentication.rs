//! `require_auth`: the ways in which a server may ask the client to prove itself.

use super::{
    SetupError, invalid,
    parameters::{Parameters, label},
};

/// Each method, with the code of the server's request for it.
const METHODS: [(&str, Option<u32>); 7] = [
    ("none", Some(0)),
    ("password", Some(3)),
    ("md5", Some(5)),
    ("gss", Some(7)),
    ("sspi", Some(9)),
    // The code stands for all of SASL, of which tokio-postgres takes only SCRAM.
    ("scram-sha-256", Some(10)),
    ("oauth", None),
];

#[derive(Clone)]
pub(super) struct AllowedMethods(Vec<&'static str>);

impl AllowedMethods {
    /// `None` if any method will do.
    pub fn new(parameters: &Parameters) -> Result<Option<Self>, SetupError> {
        let items: Vec<&str> = parameters.list("require_auth");
        let Some(first) = items.first() else { return Ok(None) };
        let is_negated: bool = first.starts_with('!');
        let all = METHODS.iter().map(|(name, _)| *name);
        let mut listed: Vec<&str> = Vec::new();
        for item in items {
            let name: Option<&str> = if is_negated { item.strip_prefix('!') } else { Some(item) };
            match all.clone().find(|known| Some(*known) == name) {
                Some(name) if !listed.contains(&name) => listed.push(name),
                _ => {
                    return Err(invalid(format!(
                        "{} must list some of {}, once each, and all or none of them after a !",
                        label("require_auth"),
                        all.collect::<Vec<&str>>().join(", ")
                    )));
                }
            }
        }
        Ok(Some(Self(all.filter(|name| listed.contains(name) != is_negated).collect())))
    }

    /// Judges the server's first request.
    pub fn check(&self, code: u32) -> Result<(), String> {
        let method = METHODS.iter().find(|(_, known)| *known == Some(code));
        let name: &str = method.map_or("unknown", |(name, _)| name);
        if self.0.contains(&name) {
            return Ok(());
        }
        Err(format!("{} does not allow the server's method, {name}", label("require_auth")))
    }
}
