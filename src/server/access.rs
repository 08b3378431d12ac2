//! Who is let in: by token, and never a web page from another site.

use std::net::{IpAddr, SocketAddr};

use actix_web::http::header::{self, HeaderMap};

use super::{Tokens, refusal::Refusal, tokens::Role};

/// The caller's name in the audit trail when there are no tokens.
const ANONYMOUS: &str = "anonymous";

pub struct Access {
    tokens: Tokens,
    /// Being on this machine is the only credential that is asked for.
    trusts_loopback: bool,
}

impl Access {
    pub fn new(tokens: Tokens, address: SocketAddr) -> Self {
        Self { trusts_loopback: tokens.is_empty() && is_loopback(address.ip()), tokens }
    }

    /// A web page can point its own name at 127.0.0.1, and is then of the same origin as this
    /// server. Only the `Host` that it sends gives it away.
    pub fn check_host(&self, headers: &HeaderMap) -> Result<(), Refusal> {
        let is_foreign = || {
            headers.get(header::HOST).is_some_and(|host| !host.to_str().is_ok_and(names_loopback))
        };
        if self.trusts_loopback && is_foreign() {
            return Err(Refusal::ForeignHost);
        }
        Ok(())
    }

    /// The caller's name, if it may use a route that needs `role`.
    pub fn admit(&self, headers: &HeaderMap, role: Option<Role>) -> Result<&str, Refusal> {
        if is_cross_site(headers) {
            return Err(Refusal::CrossSite);
        }
        let Some(needed) = role.filter(|_| !self.tokens.is_empty()) else {
            return Ok(ANONYMOUS);
        };
        let secret = bearer(headers).ok_or(Refusal::NoToken)?;
        let token = self.tokens.find(secret).ok_or(Refusal::UnknownToken)?;
        if token.role < needed {
            return Err(Refusal::LesserRole { has: token.role, needed });
        }
        Ok(&token.name)
    }
}

pub fn is_loopback(ip: IpAddr) -> bool {
    ip.to_canonical().is_loopback()
}

fn names_loopback(host: &str) -> bool {
    let name = match host.rsplit_once(':') {
        Some((name, port)) if port.bytes().all(|byte| byte.is_ascii_digit()) => name,
        _ => host,
    };
    name.trim_matches(['[', ']']).parse().is_ok_and(is_loopback)
        || name.trim_end_matches('.').eq_ignore_ascii_case("localhost")
}

/// A body needs no content type, so a browser would send any site's form without asking first.
/// It says where a request comes from in one of two headers, which other clients leave out.
fn is_cross_site(headers: &HeaderMap) -> bool {
    if let Some(site) = headers.get(const { header::HeaderName::from_static("sec-fetch-site") }) {
        return site != "same-origin" && site != "none";
    }
    headers.get(header::ORIGIN).is_some_and(|origin| {
        let authority = origin.to_str().ok().and_then(|origin| origin.split_once("://"));
        !authority.zip(headers.get(header::HOST)).is_some_and(|((_, authority), host)| {
            authority.as_bytes().eq_ignore_ascii_case(host.as_bytes())
        })
    })
}

fn bearer(headers: &HeaderMap) -> Option<&[u8]> {
    let (scheme, secret) = headers.get(header::AUTHORIZATION)?.as_bytes().split_at_checked(7)?;
    scheme.eq_ignore_ascii_case(b"bearer ").then(|| secret.trim_ascii())
}
