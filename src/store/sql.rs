//! The files in `sql/`, with this table's names filled in.

use regex_lite::{Captures, Regex};
use ring::digest::{SHA256, digest};

use crate::config::Config;

macro_rules! sql_file {
    ($folder:literal, $name:tt) => {
        include_str!(concat!("../../sql/", $folder, "/", stringify!($name), ".sql"))
    };
}
pub(super) use sql_file;

/// The oldest format that can use the tables as this release leaves them.
pub(super) const FORMAT_VERSION: i32 = 1;

/// This release's stored functions, each after those that it names.
pub(super) const FUNCTIONS: &str = concat!(
    sql_file!("functions", helpers),
    sql_file!("functions", fence),
    sql_file!("functions", sessions),
    sql_file!("functions", acquire),
    sql_file!("functions", endings),
    sql_file!("functions", apply),
    sql_file!("functions", look),
    sql_file!("functions", ready),
    sql_file!("functions", janitor),
    sql_file!("functions", wake),
    sql_file!("functions", peers),
);

macro_rules! statements {
    ($($name:ident),*) => {
        /// What a running coordinator sends.
        pub(super) struct Sql {
            pub names: Names,
            $(pub $name: String,)*
        }

        impl Sql {
            pub fn new(config: &Config) -> Self {
                let names = Names::new(config);
                Self { $($name: names.fill(&with_parts(sql_file!("statements", $name))),)* names }
            }
        }
    };
}

statements!(
    apply,
    census,
    configure,
    end_session,
    exchange,
    expire,
    forget,
    health,
    is_direct,
    is_working,
    list_audit,
    list_deadlocks,
    list_locks,
    list_transactions,
    list_waits,
    look,
    open_session,
    prove_primary,
    record_deadlocks,
    require_origin,
    resources,
    try_locking,
    vacuum,
    vacuum_blocker,
    wake
);

/// Fills in the parts that several statements share.
fn with_parts(statement: &str) -> String {
    statement
        .replace("{matches}", sql_file!("statements", matches))
        .replace("{marked_at}", sql_file!("statements", marked_at))
        .replace("{holder}", sql_file!("statements", holder))
}

/// The schema and the table. [`Config`] has made sure that neither can end a quote.
#[derive(Debug)]
pub(super) struct Names {
    pub schema: String,
    pub table: String,
    /// The name of this release's set of functions. It follows from their text, so two releases
    /// whose functions differ never call each other's.
    function_set: String,
    placeholder: Regex,
}

impl Names {
    pub fn new(config: &Config) -> Self {
        let hash = digest(&SHA256, FUNCTIONS.as_bytes());
        Self {
            schema: config.schema.clone(),
            table: config.table.clone(),
            function_set: hash.as_ref()[..3].iter().map(|byte| format!("{byte:02x}")).collect(),
            placeholder: Regex::new(r"\{(schema|table|name|fn|set)(\w*)\}")
                .expect("the pattern is valid"),
        }
    }

    /// Replaces the placeholders that `sql/README.md` lists.
    pub fn fill(&self, template: &str) -> String {
        let Self { schema, table, function_set, placeholder } = self;
        let name = |found: &Captures<'_>| match (&found[1], &found[2]) {
            ("schema", _) => format!(r#""{schema}""#),
            ("table", suffix) => format!(r#""{schema}"."{table}{suffix}""#),
            ("fn", suffix) => format!(r#""{schema}"."{table}${function_set}{suffix}""#),
            ("set", _) => function_set.clone(),
            (_, suffix) => format!(r#""{table}{suffix}""#),
        };
        placeholder.replace_all(template, name).into_owned()
    }
}
