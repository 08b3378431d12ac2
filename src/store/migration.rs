//! Creating the schema, adopting Seata's table, and changing the key mode.

use tokio_postgres::{Client, types::Type};

use super::{
    Address, SetupError, Sql,
    connection::Arguments,
    sql::{Names, sql_file},
};
use crate::{Config, KeyMode};

pub(super) const FORMAT_VERSION: i32 = 1;

/// For `gen_random_uuid` and `pg_current_xact_id`.
const OLDEST_POSTGRES: i32 = 13;

/// What a step does, and its SQL.
type Step = (&'static str, &'static str);

const CREATE_SCHEMA: Step = ("create the schema", sql_file!("setup", create_schema));
const CREATE_TABLE: Step = ("create the lock table", sql_file!("setup", create_table));
const ADOPT_TABLE: Step = (
    "widen the lock table's text columns, and add the nullable columns more_branches, owner and since",
    sql_file!("setup", adopt_table),
);
const CREATE_REST: Step = (
    "create the side tables, the fence sequence and the functions, in key mode exact",
    concat!(
        sql_file!("schema", tables),
        sql_file!("schema", helpers),
        sql_file!("schema", sessions),
        sql_file!("schema", acquire),
        sql_file!("schema", endings),
        sql_file!("schema", apply),
        sql_file!("schema", look),
        sql_file!("schema", janitor),
    ),
);
const REQUIRE_EMPTY: Step = (
    "make sure that the table is empty, and stop running coordinators from using it",
    sql_file!("setup", require_empty),
);
const TO_NORMALIZED: Step = ("set the key mode to normalized", sql_file!("setup", mode_normalized));
const TO_EXACT: Step = ("set the key mode to exact", sql_file!("setup", mode_exact));

pub(super) struct Meta {
    pub key_mode: KeyMode,
    pub cursor_key: Vec<u8>,
}

enum Found {
    NoSchema,
    NoTable,
    ForeignTable,
    Ours(Meta),
}

impl Found {
    async fn inspect(client: &Client, names: &Names) -> Result<Self, SetupError> {
        let ask = async |sql: &str, arguments: &Arguments<'_>| {
            client.query_typed_one(&names.fill(sql), arguments).await.map_err(SetupError::database)
        };
        let arguments: &Arguments = &[(&names.schema, Type::TEXT), (&names.table, Type::TEXT)];
        let found = ask(sql_file!("setup", inspect), arguments).await?;
        if found.get::<_, i32>(3) / 10_000 < OLDEST_POSTGRES {
            return Err(SetupError::failed(format!(
                "rowlock needs PostgreSQL {OLDEST_POSTGRES} or newer"
            )));
        }
        match (found.get(0), found.get(1), found.get(2)) {
            (false, _, _) => return Ok(Self::NoSchema),
            (_, false, false) => return Ok(Self::NoTable),
            (_, true, false) => return Ok(Self::ForeignTable),
            (_, false, true) => {
                let problem = format!(
                    "{} is gone, but its side tables are still there",
                    names.fill("{table}")
                );
                return Err(SetupError::failed(problem));
            }
            (_, true, true) => {}
        }
        let version = ask(sql_file!("setup", version), &[])
            .await?
            .try_get(0)
            .map_err(SetupError::database)?;
        if version > FORMAT_VERSION {
            return Err(SetupError::NewerFormat { found: version, known: FORMAT_VERSION });
        }
        let meta = ask(sql_file!("setup", meta), &[]).await?;
        let key_mode = meta.get::<_, &str>(0).parse().map_err(SetupError::failed)?;
        Ok(Self::Ours(Meta { key_mode, cursor_key: meta.get(1) }))
    }

    /// What it takes to get from here to a current table in the `wanted` mode.
    fn steps(&self, wanted: Option<KeyMode>) -> Vec<Step> {
        let (mut steps, mode, default) = match self {
            Self::NoSchema => (
                vec![CREATE_SCHEMA, CREATE_TABLE, CREATE_REST],
                KeyMode::Exact,
                KeyMode::Normalized,
            ),
            Self::NoTable => (vec![CREATE_TABLE, CREATE_REST], KeyMode::Exact, KeyMode::Normalized),
            Self::ForeignTable => (vec![ADOPT_TABLE, CREATE_REST], KeyMode::Exact, KeyMode::Exact),
            Self::Ours(meta) => (vec![], meta.key_mode, meta.key_mode),
        };
        let wanted = wanted.unwrap_or(default);
        if wanted != mode {
            steps.extend(
                matches!(self, Self::ForeignTable | Self::Ours(_)).then_some(REQUIRE_EMPTY),
            );
            steps.push(if wanted == KeyMode::Exact { TO_EXACT } else { TO_NORMALIZED });
        }
        steps
    }
}

/// Under the setup lock and in one transaction, runs the steps that `plan` makes of what is there.
async fn migrate(
    client: &Client,
    names: &Names,
    plan: impl FnOnce(&Found) -> Vec<Step>,
) -> Result<(), SetupError> {
    let run = async |sql: &str| {
        client.batch_execute(&names.fill(sql)).await.map_err(SetupError::database)
    };
    run(sql_file!("setup", lock)).await?;
    for (description, sql) in plan(&Found::inspect(client, names).await?) {
        tracing::debug!(schema = names.schema, table = names.table, "{description}");
        run(sql).await?;
    }
    run("COMMIT").await
}

/// What starting does: it creates whatever is missing whole, and changes nothing that exists.
pub(super) async fn create_or_verify(
    address: &Address,
    sql: &Sql,
    config: &Config,
) -> Result<Meta, SetupError> {
    let client = address.connect().await?;
    let is_missing = |found: &Found| matches!(found, Found::NoSchema | Found::NoTable);
    let mut found = Found::inspect(&client, &sql.names).await?;
    if is_missing(&found) {
        let plan =
            |found: &Found| if is_missing(found) { found.steps(config.key_mode) } else { vec![] };
        migrate(&client, &sql.names, plan).await?;
        found = Found::inspect(&client, &sql.names).await?;
    }
    let Found::Ours(meta) = found else {
        return Err(SetupError::NotAdopted { table: sql.names.fill("{table}") });
    };
    match config.key_mode {
        Some(wanted) if wanted != meta.key_mode => {
            let problem = format!(
                "the table is in mode {}; once it is empty, `rowlock migrate --key-mode {wanted}` changes that",
                meta.key_mode
            );
            Err(SetupError::setting("key_mode", problem))
        }
        _ => Ok(meta),
    }
}

/// The changes that starting a coordinator never makes: adopting Seata's table, live locks
/// included, and changing the key mode of an empty table to the one in the [`Config`].
#[derive(Debug)]
#[must_use = "a migration changes nothing until it is applied"]
pub struct Migration {
    config: Config,
    steps: Vec<(&'static str, String)>,
    adopts: bool,
}

impl Migration {
    /// Finds out what there is to do. It changes nothing, and neither does dropping the future.
    pub async fn plan(config: Config) -> Result<Self, SetupError> {
        config.validate()?;
        let client = Address::parse(&config.database_url)?.connect().await?;
        let names = Names::new(&config);
        let found = Found::inspect(&client, &names).await?;
        let steps =
            found.steps(config.key_mode).into_iter().map(|(what, sql)| (what, names.fill(sql)));
        Ok(Self { steps: steps.collect(), adopts: matches!(found, Found::ForeignTable), config })
    }

    /// Each step's description and SQL. There are none if the table is as it should be.
    pub fn steps(&self) -> impl Iterator<Item = (&str, &str)> {
        self.steps.iter().map(|(description, sql)| (*description, sql.as_str()))
    }

    /// What an operator should know before applying it.
    pub fn warning(&self) -> Option<&str> {
        self.adopts.then_some(
            "a running Seata server will fail once on each of its connections with \
             \"cached plan must not change result type\", and then carry on",
        )
    }

    /// Applies whatever is still to do, in one transaction. It is safe to repeat, and dropping the
    /// future leaves either all of it or none.
    pub async fn apply(self) -> Result<(), SetupError> {
        let client = Address::parse(&self.config.database_url)?.connect().await?;
        migrate(&client, &Names::new(&self.config), |found| found.steps(self.config.key_mode)).await
    }
}
