//! Hides the password in a resource, which is often a JDBC URL or a DSN.

use std::{borrow::Cow, sync::LazyLock};

use regex_lite::Regex;

pub(crate) const MASK: &str = "***";

/// Each pattern captures what stands before the password and what stands after it.
static PASSWORDS: LazyLock<[Regex; 2]> = LazyLock::new(|| {
    // `password=x` among a URL's parameters, or in a libpq, ODBC or ADO.NET string.
    let named = r#"(?isx)
        ( [?&] [\w.]*(?:password|passwd|pwd)\d? = ) [^&]*
      | ( (?:^|[^\w.?&]) [\w.]*(?:password|passwd|pwd)\d? \s*=\s* )
        (?: '(?:\\.|[^'\\])*' | "(?:""|[^"])*" | \{(?:\}\}|[^}])*\} | [^;=]*(;|$) | [^;\s]* )"#;
    // Oracle's `user/x@host`, a URL's `://user:x@host` and Go's `user:x@tcp(host)`. People leave
    // `@` and `/` in a password unescaped, so it runs to the last `@` that is not in a parameter.
    let positional = r"(?sx)
        ^( jdbc:oracle:\w+:[^/@]+/ | [\w:+.-]*://[^:/?;]*: | [^:/@]*: )
        (?: [^@]* (?:@[^@?;]*)* ) (@)";
    [named, positional].map(|pattern| Regex::new(pattern).expect("the pattern is valid"))
});

/// `resource` with every password replaced by [`MASK`].
pub(crate) fn mask(resource: &str) -> Cow<'_, str> {
    if !resource.contains(['@', '=']) {
        return Cow::Borrowed(resource);
    }
    let [named, positional] = &*PASSWORDS;
    let masked = named.replace_all(resource, format!("${{1}}${{2}}{MASK}${{3}}"));
    let Some(found) = positional.captures(&masked).filter(is_login) else {
        return masked;
    };
    Cow::Owned(format!("{}{MASK}{}", &found[1], &masked[found[0].len() - 1..]))
}

/// Tells `user:password@` from `scheme://user@`, `jdbc:oracle:thin:@` and `host:port/db?user=a@`.
fn is_login(found: &regex_lite::Captures<'_>) -> bool {
    let (before, password) = (&found[1], &found[0][found[1].len()..]);
    let after_port = password.trim_start_matches(|c: char| c.is_ascii_digit());
    let is_port = after_port.len() < password.len()
        && after_port.starts_with(['/', ';', '?', ','])
        && after_port.contains('=');
    !(before == "jdbc:" || password.starts_with("//") || is_port)
}

#[cfg(test)]
mod tests {
    use super::mask;

    #[test]
    fn passwords_are_hidden_and_the_rest_is_kept() {
        for (resource, masked) in [
            ("postgres://app:s3cret@db/shop", "postgres://app:***@db/shop"),
            ("postgres://app:p@ss/w:rd@db:5432/shop", "postgres://app:***@db:5432/shop"),
            ("postgres://app@corp:s3cret@db/shop", "postgres://app@corp:***@db/shop"),
            ("jdbc:mysql://app:s3cret@db/shop?a=b@c", "jdbc:mysql://app:***@db/shop?a=b@c"),
            ("root:s3cret@tcp(db:3306)/shop?x=1", "root:***@tcp(db:3306)/shop?x=1"),
            ("jdbc:oracle:thin:scott/tiger@db:1521:x", "jdbc:oracle:thin:scott/***@db:1521:x"),
            ("jdbc:mysql://db:3306/s?password=a@;b&x=1", "jdbc:mysql://db:3306/s?password=***&x=1"),
            ("jdbc:sqlserver://db;Password={a;b};x=1", "jdbc:sqlserver://db;Password=***;x=1"),
            ("Server=db;PWD=two words;Database=s", "Server=db;PWD=***;Database=s"),
            ("host=db password='a b' dbname=s", "host=db password=*** dbname=s"),
            ("host=db password=abc dbname=s", "host=db password=*** dbname=s"),
            ("x://db?sslpassword=a&password=b", "x://db?sslpassword=***&password=***"),
        ] {
            assert_eq!(mask(resource), masked);
            assert_eq!(mask(masked), masked);
        }
    }

    #[test]
    fn a_resource_without_a_password_is_unchanged() {
        for resource in [
            "shop",
            "postgres://app@db:5432/shop",
            "jdbc:oracle:thin:@db:1521:shop",
            "jdbc:oracle:thin:@//db:1521/shop",
            "jdbc:postgresql://db:5432/shop?user=ann@corp",
            "jdbc:sqlserver://db:1433;user=ann@corp",
        ] {
            assert_eq!(mask(resource), resource);
        }
    }
}
