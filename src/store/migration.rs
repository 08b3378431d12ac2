//! Creating the schema, upgrading it, adopting Seata's table, and changing the key mode.

use tokio_postgres::{Client, types::Type};

use super::{
    connect::Address,
    connection::Arguments,
    error::setup_failed,
    sql::{FORMAT_VERSION, FUNCTIONS, Names, sql_file},
};
use crate::{
    config::Config,
    model::{KeyMode, SetupError},
};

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
const CREATE_FORMAT_1: Step = (
    "create the side tables, the fence sequence and the first release's functions, in key mode exact",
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

/// What has been added to the tables of format 1, each with the revision that it leads to.
const UPGRADES: [(i32, Step); 3] = [
    (2, ("add columns to the tables of sessions, claims and settings", sql_file!("upgrades", 2))),
    (3, ("create the tables of coordinators, waits and deadlocks", sql_file!("upgrades", 3))),
    (4, ("add a column for the time at which an xid was marked", sql_file!("upgrades", 4))),
];

const CREATE_FUNCTIONS: Step = ("create this release's functions", FUNCTIONS);
const RECORD_ORIGIN: Step =
    ("record the server on which fences begin", sql_file!("setup", first_origin));
const DROP_OLD_FUNCTIONS: Step = (
    "drop the functions of every other release, whose coordinators then stop working",
    sql_file!("setup", drop_old_functions),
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
    revision: i32,
    has_functions: bool,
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
            client.query_typed_one(&names.fill(sql), arguments).await.map_err(setup_failed)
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
        let version =
            ask(sql_file!("setup", version), &[]).await?.try_get(0).map_err(setup_failed)?;
        if version > FORMAT_VERSION {
            return Err(SetupError::NewerFormat { found: version, known: FORMAT_VERSION });
        }
        let meta = ask(sql_file!("setup", meta), &[]).await?;
        let key_mode = meta.get::<_, &str>(0).parse().map_err(SetupError::failed)?;
        let installed = ask(sql_file!("setup", installed), arguments).await?;
        Ok(Self::Ours(Meta {
            key_mode,
            cursor_key: meta.get("cursor_key"),
            revision: installed.get("revision"),
            has_functions: installed.get("has_functions"),
        }))
    }

    /// What it takes to get from here to a current table in the `wanted` mode.
    fn steps(&self, wanted: Option<KeyMode>) -> Vec<Step> {
        let (mut steps, default_mode) = match self {
            Self::NoSchema => (vec![CREATE_SCHEMA, CREATE_TABLE], KeyMode::Normalized),
            Self::NoTable => (vec![CREATE_TABLE], KeyMode::Normalized),
            Self::ForeignTable => (vec![ADOPT_TABLE], KeyMode::Exact),
            Self::Ours(meta) => (vec![], meta.key_mode),
        };
        let mode = if let Self::Ours(meta) = self {
            steps.extend(upgrades(meta.revision, meta.has_functions));
            meta.key_mode
        } else {
            steps.push(CREATE_FORMAT_1);
            steps.extend(upgrades(1, false));
            steps.push(RECORD_ORIGIN);
            KeyMode::Exact
        };
        let wanted = wanted.unwrap_or(default_mode);
        if wanted != mode {
            if matches!(self, Self::ForeignTable | Self::Ours(_)) {
                steps.push(REQUIRE_EMPTY);
            }
            steps.push(if wanted == KeyMode::Exact { TO_EXACT } else { TO_NORMALIZED });
        }
        steps
    }

    /// The steps that a start takes by itself: it creates what is missing and upgrades, but it
    /// never adopts a table or changes a key mode.
    fn steps_at_start(&self, wanted: Option<KeyMode>) -> Vec<Step> {
        match self {
            Self::NoSchema | Self::NoTable => self.steps(wanted),
            Self::ForeignTable => vec![],
            Self::Ours(_) => self.steps(None),
        }
    }
}

/// The steps that bring tables of this `revision` up to this release. They only add, so that
/// coordinators of earlier releases go on working.
fn upgrades(revision: i32, has_functions: bool) -> Vec<Step> {
    let missing = UPGRADES.into_iter().filter(|&(leads_to, _)| leads_to > revision);
    let mut steps: Vec<Step> = missing.map(|(_, step)| step).collect();
    if !has_functions {
        steps.push(CREATE_FUNCTIONS);
    }
    steps
}

/// Under the setup lock and in one transaction, runs the steps that `plan` makes of what is there.
async fn migrate(
    client: &Client,
    names: &Names,
    plan: impl FnOnce(&Found) -> Vec<Step>,
) -> Result<(), SetupError> {
    let run = async |sql: &str| client.batch_execute(&names.fill(sql)).await.map_err(setup_failed);
    run(sql_file!("setup", lock)).await?;
    for (description, sql) in plan(&Found::inspect(client, names).await?) {
        tracing::debug!(schema = names.schema, table = names.table, "{description}");
        run(sql).await?;
    }
    run("COMMIT").await
}

/// Makes the database ready for a coordinator of this release, in the `key_mode` if one is given.
pub(super) async fn prepare(
    address: &Address,
    names: &Names,
    key_mode: Option<KeyMode>,
) -> Result<Meta, SetupError> {
    let client = address.connect().await?;
    let mut found = Found::inspect(&client, names).await?;
    if !found.steps_at_start(key_mode).is_empty() {
        let is_upgrade = matches!(found, Found::Ours(_));
        match migrate(&client, names, |found| found.steps_at_start(key_mode)).await {
            Err(SetupError::Failed { cause }) if is_upgrade => {
                return Err(SetupError::NotUpgraded { cause });
            }
            migrated => migrated?,
        }
        if is_upgrade {
            tracing::info!("upgraded the database for this release; earlier ones can still use it");
        }
        found = Found::inspect(&client, names).await?;
    }
    let Found::Ours(meta) = found else {
        return Err(SetupError::NotAdopted { table: names.fill("{table}") });
    };
    match key_mode {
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

/// Brings a database up to this release, as the start of a coordinator does if its database user
/// may. It also makes the changes that a start never makes: adopting Seata's table, live locks
/// included, and changing the key mode of an empty table to the one in the [`Config`].
#[derive(Debug)]
#[must_use = "a migration changes nothing until it is applied"]
pub struct Migration {
    config: Config,
    steps: Vec<(&'static str, String)>,
    adopts: bool,
    drops_old_functions: bool,
}

impl Migration {
    /// Finds out what there is to do. It changes nothing, and neither does dropping the future.
    pub async fn plan(config: Config) -> Result<Self, SetupError> {
        config.validate()?;
        let client = Address::parse(&config.database_url)?.connect().await?;
        let names = Names::new(&config);
        let found = Found::inspect(&client, &names).await?;
        let steps = found.steps(config.key_mode).into_iter();
        Ok(Self {
            steps: steps.map(|(description, sql)| (description, names.fill(sql))).collect(),
            adopts: matches!(found, Found::ForeignTable),
            drops_old_functions: false,
            config,
        })
    }

    /// Also drops the stored functions of every other release. Ask for that only when no
    /// coordinator of another release runs, and none will be started again.
    pub fn drop_old_functions(mut self) -> Self {
        if !self.drops_old_functions {
            let (description, sql) = DROP_OLD_FUNCTIONS;
            self.steps.push((description, Names::new(&self.config).fill(sql)));
            self.drops_old_functions = true;
        }
        self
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
        let plan = |found: &Found| {
            let mut steps = found.steps(self.config.key_mode);
            if self.drops_old_functions {
                steps.push(DROP_OLD_FUNCTIONS);
            }
            steps
        };
        migrate(&client, &Names::new(&self.config), plan).await
    }
}
