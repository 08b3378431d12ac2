//! Every setting, and the flags that stand for them.

use clap::{Arg, ArgMatches, Command};

pub struct Setting {
    /// As the flag spells it. Files and variables have `_` for `-`.
    pub name: &'static str,
    value: &'static str,
    help: &'static str,
}

const fn setting(name: &'static str, value: &'static str, help: &'static str) -> Setting {
    Setting { name, value, help }
}

/// What every command needs that opens the table.
#[rustfmt::skip]
const TABLE: &[Setting] = &[
    setting("config", "FILE", "A TOML file of settings"),
    setting("database-url", "URL", "The database, as psql takes it [default: the private PostgreSQL]"),
    setting("data-dir", "DIR", "Where the private PostgreSQL is kept [default: ~/.local/share/rowlock; as root, /var/lib/rowlock]"),
    setting("schema", "NAME", "The schema of the lock table [default: public]"),
    setting("table", "NAME", "The name of the lock table [default: lock_table]"),
    setting("key-mode", "MODE", "normalized or exact [default: the table's own; normalized for a new one]"),
];

#[rustfmt::skip]
const SERVER: &[Setting] = &[
    setting("listen", "ADDR", "The address to serve on; port 0 takes a free one [default: 127.0.0.1:7491]"),
    setting("tokens-file", "FILE", "Bearer tokens, one NAME:ROLE:SECRET a line; or put them in ROWLOCK_TOKENS"),
    setting("allow-anonymous", SWITCH, "Serve without tokens on an address that is not loopback"),
    setting("tls-cert", "FILE", "Serve HTTPS with this PEM certificate chain"),
    setting("tls-key", "FILE", "The PEM private key of that certificate"),
    setting("log-format", "FORMAT", "text or json [default: text]"),
    setting("log-level", "LEVEL", "error, warn, info, debug or trace [default: info]"),
    setting("max-body-bytes", "N", "The size of a request's body [default: 33554432]"),
    setting("max-rows", "N", "The rows of one request [default: 200000]"),
    setting("max-row-key-bytes", "N", "The size of resource^^^table^^^pk [default: 2000]"),
    setting("max-xid-bytes", "N", "The size of an xid or an owner [default: 256]"),
    setting("max-wait", "TIME", "The longest wait that a request may ask for [default: 60s]"),
    setting("max-requests-in-flight", "N", "Acquires and checks in flight, waiters included [default: 32768]"),
    setting("max-rows-in-flight", "N", "The rows that those name [default: 1000000]"),
    setting("request-timeout", "TIME", "How long after its wait a request is answered at the latest [default: 10s]"),
    setting("writers", "N", "Batches written at once [default: the cores, from 2 to 4]"),
    setting("closure-retention", "TIME", "How long an xid stays closed after its last row [default: 10m]"),
    setting("audit-retention", "TIME", "How long audit entries are kept [default: 90d]"),
    setting("lease-grace", "TIME", "How long leases are spared after a database outage [default: 10s]"),
];

/// Has no flag, because every user of a machine can read a command line.
const TOKENS: &str = "tokens";

/// The value of a flag that may stand alone.
const SWITCH: &str = "BOOL";

/// The setting that `spelling` names, in any case and with `_` or `-`.
pub fn find(spelling: &str) -> Option<&'static str> {
    let wanted = spelling.to_ascii_lowercase().replace('_', "-");
    let names = TABLE.iter().chain(SERVER).map(|setting| setting.name);
    names.chain([TOKENS]).find(|name| *name == wanted)
}

/// The flags that were given. With `SERVING` every setting has one, and else those of the table.
pub struct Flags<const SERVING: bool>(pub(super) Vec<(&'static str, String)>);

impl<const SERVING: bool> Flags<SERVING> {
    fn settings() -> impl Iterator<Item = &'static Setting> {
        TABLE.iter().chain(if SERVING { SERVER } else { &[] })
    }
}

impl<const SERVING: bool> clap::Args for Flags<SERVING> {
    fn augment_args(command: Command) -> Command {
        command.args(Self::settings().map(|Setting { name, value, help }| {
            let arg = Arg::new(name).long(name).value_name(value).help(help);
            if *value == SWITCH { arg.num_args(0..=1).default_missing_value("true") } else { arg }
        }))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl<const SERVING: bool> clap::FromArgMatches for Flags<SERVING> {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let given = |Setting { name, .. }: &Setting| Some((*name, matches.get_one(name).cloned()?));
        Ok(Self(Self::settings().filter_map(given).collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|flags| *self = flags)
    }
}
