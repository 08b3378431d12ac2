//! The `tracing` spans of an embedded coordinator.

use std::sync::{Arc, Mutex};

use rowlock::{Acquire, ListWaits, ReleaseTransaction};
use tracing::{Dispatch, Instrument, Subscriber, info_span, span::Id};
use tracing_subscriber::{Layer, layer::Context, prelude::*, registry, registry::LookupSpan};

use crate::database::{Database, PATIENCE, eventually};

/// The path from the root of each span that has ended, such as `checkout/acquire`.
#[derive(Clone, Default)]
struct Ended(Arc<Mutex<Vec<String>>>);

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for Ended {
    fn on_close(&self, id: Id, context: Context<'_, S>) {
        let path: Vec<&str> =
            context.span_scope(&id).unwrap().from_root().map(|it| it.name()).collect();
        self.0.lock().unwrap().push(path.join("/"));
    }
}

impl Ended {
    /// Waits for the end of `root`, and returns what has ended within it.
    async fn within(&self, root: &str) -> Vec<String> {
        eventually(async || self.0.lock().unwrap().iter().any(|path| path == root)).await;
        let (paths, prefix) = (self.0.lock().unwrap(), format!("{root}/"));
        paths.iter().filter_map(|path| Some(path.strip_prefix(&prefix)?.to_owned())).collect()
    }
}

#[tokio::test]
async fn a_request_has_a_span_within_its_callers_with_its_wait_and_its_batches() {
    // With only one subscriber, tracing lets another test's thread decide that a span is off.
    let _second = Dispatch::new(registry());
    let ended = Ended::default();
    let _for_this_thread = tracing::subscriber::set_default(registry().with(ended.clone()));
    let database = Database::new().await;
    let locks = database.locks().await;
    let acquire = |xid: &str| {
        Acquire::new(xid.parse().unwrap(), 1, "shop".parse().unwrap(), "orders:1".parse().unwrap())
    };

    info_span!("free").in_scope(|| locks.acquire(acquire("ann"))).await.unwrap();
    assert_eq!(ended.within("free").await, ["acquire/batch", "acquire"]);

    let bob = info_span!("held").in_scope(|| locks.acquire(acquire("bob").wait(PATIENCE)));
    eventually(async || locks.list_waits(ListWaits::new()).await.unwrap().len() == 1).await;
    locks.release_transaction(ReleaseTransaction::new("ann".parse().unwrap())).await.unwrap();
    bob.await.unwrap();
    let steps: Vec<String> = ended.within("held").await;
    assert_eq!(steps, ["acquire/batch", "acquire/wait", "acquire/batch", "acquire"]);

    let scoped = locks.transaction().run(|scope| async move {
        scope.acquire("shop".parse().unwrap(), "orders:2".parse().unwrap()).await
    });
    scoped.instrument(info_span!("scoped")).await.unwrap();
    let steps: Vec<String> = ended.within("scoped").await;
    assert!(steps.contains(&"release_transaction/batch".to_owned()), "{steps:?}");
}
