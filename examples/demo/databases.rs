//! The demo's two business databases and the schema for its locks: made, counted and removed.

use anyhow::{Context, Result};
use bb8::Pool;
use bb8_postgres::PostgresConnectionManager;
use rowlock::Resource;
use tokio_postgres::{Client, NoTls};

use crate::payments::SESSIONS;

const TABLES: &str = "
    CREATE TABLE accounts (id int PRIMARY KEY, balance bigint NOT NULL);
    CREATE TABLE undo_log (
        xid text, branch_id bigint, account int, balance_before bigint NOT NULL,
        PRIMARY KEY (xid, branch_id, account)
    )";

pub struct Banks {
    pub wallets: Bank,
    pub shops: Bank,
}

/// One business database.
pub struct Bank {
    /// Its name in rowlock. Every service that changes it must spell this alike.
    pub resource: Resource,
    pub pool: Pool<PostgresConnectionManager<NoTls>>,
}

impl Bank {
    /// Replaces the accounts with `count` new ones, numbered from 1.
    pub async fn open_accounts(&self, count: i32, balance: i64) -> Result<()> {
        let connection = self.pool.get().await?;
        connection.execute("DELETE FROM accounts", &[]).await?;
        let open = "INSERT INTO accounts SELECT generate_series(1, $1), $2";
        connection.execute(open, &[&count, &balance]).await?;
        Ok(())
    }

    pub async fn total(&self) -> Result<i64> {
        let total = "SELECT sum(balance)::bigint FROM accounts";
        Ok(self.pool.get().await?.query_one(total, &[]).await?.get(0))
    }
}

/// The demo's corner of a PostgreSQL server.
pub struct Sandbox {
    /// The name of the schema for the locks, and the start of the databases' names.
    pub name: String,
    config: tokio_postgres::Config,
    admin: Client,
}

impl Sandbox {
    pub async fn connect(url: &str) -> Result<Self> {
        let config: tokio_postgres::Config = url.parse().context("cannot read the database URL")?;
        let connected = config.connect(NoTls).await;
        let (admin, connection) = connected.context("cannot connect (the demo uses no TLS)")?;
        tokio::spawn(connection);
        Ok(Self { name: format!("rowlock_demo_{:08x}", rand::random::<u32>()), config, admin })
    }

    pub async fn create_banks(&self) -> Result<Banks> {
        let wallets = self.create_bank("wallets").await?;
        Ok(Banks { wallets, shops: self.create_bank("shops").await? })
    }

    async fn create_bank(&self, bank: &str) -> Result<Bank> {
        let database = format!("{}_{bank}", self.name);
        let create = format!("CREATE DATABASE {database} TEMPLATE template0");
        self.admin.batch_execute(&create).await.context("cannot create the demo's databases")?;

        let mut config = self.config.clone();
        config.dbname(database);
        // A waiting branch keeps its connection. With fewer of them than there are sessions,
        // waiters could take them all, and leave none for the holder's undo.
        let pool = Pool::builder().max_size(SESSIONS.try_into()?);
        let pool = pool.build(PostgresConnectionManager::new(config, NoTls)).await?;
        pool.get().await?.batch_execute(TABLES).await?;
        Ok(Bank { resource: bank.parse()?, pool })
    }

    pub async fn remove(self) -> Result<()> {
        let name = &self.name;
        for statement in [
            format!("DROP DATABASE IF EXISTS {name}_wallets WITH (FORCE)"),
            format!("DROP DATABASE IF EXISTS {name}_shops WITH (FORCE)"),
            format!("DROP SCHEMA IF EXISTS {name} CASCADE"),
        ] {
            self.admin.batch_execute(&statement).await.context(statement)?;
        }
        Ok(())
    }
}
