//! What all requests share.

use std::{net::SocketAddr, sync::Arc};

use rowlock::Locks;

use super::{
    access::Access, activity::Activity, body::Allowance, connections::Connections,
    metrics::Metrics, operation, settings::Settings,
};

pub struct State {
    pub locks: Locks,
    pub max_rows: usize,
    pub access: Access,
    /// For the bodies of acquires and checks.
    pub acquire_bodies: Arc<Allowance>,
    /// For the bodies of all other requests.
    pub release_bodies: Arc<Allowance>,
    pub connections: Connections,
    pub metrics: Metrics,
    pub activity: Activity,
}

impl State {
    pub fn new(locks: Locks, settings: &Settings, address: SocketAddr) -> anyhow::Result<Self> {
        Ok(Self {
            locks,
            max_rows: settings.max_rows,
            access: Access::new(settings.tokens.clone(), address),
            acquire_bodies: Allowance::new(settings.max_body_bytes),
            release_bodies: Allowance::new(settings.max_body_bytes),
            connections: Connections::new(settings.writers)?,
            metrics: Metrics::new(operation::ALL.iter().map(|operation| operation.name)),
            activity: Activity::default(),
        })
    }
}
