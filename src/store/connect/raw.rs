//! Plain connections, for the load test's baseline and for tests. Not part of the API.

use bb8::ManageConnection;
use tokio_postgres::Client;

use super::{Address, SetupError};
use crate::{Config, store::error::setup_failed};

#[doc(hidden)]
pub struct RawManager(Address);

impl Config {
    /// Fails unless the database can be reached now.
    #[doc(hidden)]
    pub async fn raw_manager(&self) -> Result<RawManager, SetupError> {
        let address: Address = Address::parse(&self.database_url)?;
        address.connect().await?;
        Ok(RawManager(address))
    }
}

impl ManageConnection for RawManager {
    type Connection = Client;
    type Error = SetupError;

    async fn connect(&self) -> Result<Client, SetupError> {
        self.0.connect().await
    }

    async fn is_valid(&self, client: &mut Client) -> Result<(), SetupError> {
        self.0.validate(client).await.map_err(setup_failed)
    }

    fn has_broken(&self, client: &mut Client) -> bool {
        client.is_closed()
    }
}
