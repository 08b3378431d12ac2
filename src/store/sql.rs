//! The files in `sql/`, with this table's names filled in.

use regex_lite::{Captures, Regex};

use crate::Config;

macro_rules! sql_file {
    ($folder:literal, $name:ident) => {
        include_str!(concat!("../../sql/", $folder, "/", stringify!($name), ".sql"))
    };
}
pub(super) use sql_file;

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
                let matches = sql_file!("statements", matches);
                Self {
                    $($name: names.fill(&sql_file!("statements", $name).replace("{matches}", matches)),)*
                    names,
                }
            }
        }
    };
}

statements!(
    apply,
    census,
    configure,
    end_session,
    expire,
    forget,
    health,
    is_working,
    list_audit,
    list_locks,
    list_transactions,
    look,
    open_session,
    ping,
    resources,
    vacuum
);

/// The schema and the table. [`Config`] has made sure that neither can end a quote.
#[derive(Debug)]
pub(super) struct Names {
    pub schema: String,
    pub table: String,
    placeholder: Regex,
}

impl Names {
    pub fn new(config: &Config) -> Self {
        let placeholder =
            Regex::new(r"\{(schema|table|name)(\w*)\}").expect("the pattern is valid");
        Self { schema: config.schema.clone(), table: config.table.clone(), placeholder }
    }

    pub fn fill(&self, template: &str) -> String {
        let Self { schema, table, placeholder } = self;
        let name = |found: &Captures<'_>| match (&found[1], &found[2]) {
            ("schema", _) => format!(r#""{schema}""#),
            ("table", suffix) => format!(r#""{schema}"."{table}{suffix}""#),
            (_, suffix) => format!(r#""{table}{suffix}""#),
        };
        placeholder.replace_all(template, name).into_owned()
    }
}
