//! The actor that callers talk to.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use actix::{Actor, Addr, AsyncContext, Context, Handler};
use foldhash::HashMap;
use tokio::sync::oneshot;

use super::{
    Flush, Flushing, STOPPED, Uplink,
    dispatcher::{Dispatcher, Halt, Jobs, Settled},
    janitor::Janitor,
    liaison::{BeginExchange, EndExchange, Inbox, Liaison, WakeUp},
    locker::Locker,
    one_way,
    records::Records,
};
use crate::{
    Config, Error, Resource, SetupError, Xid,
    model::Post,
    schedule::{Command, Effect, Holders, Ledger, Notice},
    store::Store,
};

/// A Locker without work retires after one to two of these.
const RETIREMENT: Duration = Duration::from_secs(1);

/// More idle Lockers than this retire at once, so that memory does not follow the resources seen.
const MAX_IDLE_LOCKERS: usize = 4096;

const CRASHED: &str = "the coordinator has stopped after a panic";

/// The coordinator, as an actor in your own actix system.
///
/// Every request and listing type is a message, and its reply is what the method of the same name
/// on [`Locks`](crate::Locks) returns: a conflict is a reply, not a mailbox error. actix skips a
/// queued message whose `send` future has been dropped, so send a release that you will not await
/// with `do_send`.
///
/// When the last address is dropped, the coordinator finishes its work and stops. Locks stay held.
///
/// ```no_run
/// use rowlock::{Acquire, Config, Error, LockManager};
///
/// # async fn inside_an_actix_system() -> Result<(), Box<dyn std::error::Error>> {
/// let manager = LockManager::connect(Config::new("postgres://localhost/locks")).await?;
/// let acquire = Acquire::new("10.0.0.1:8091:7".parse()?, 1, "shop".parse()?, "orders:1".parse()?);
/// match manager.send(acquire).await? {
///     Ok(grant) => println!("granted, with fence {:?}", grant.fence),
///     Err(Error::Conflict { holders, .. }) => println!("{}", holders[0]),
///     Err(other) => return Err(other.into()),
/// }
/// # Ok(()) }
/// ```
pub struct LockManager {
    pub(super) ledger: Ledger,
    /// `None` once the coordinator has stopped. The manager stays, to say so to every caller.
    pub(super) crew: Option<Crew>,
    pub(super) expired_leases: u64,
    /// Those who wait for the end of a shutdown. Dropping a sender tells them.
    pub(super) awaiting_stop: Vec<oneshot::Sender<()>>,
    flushing: Flushing,
    is_ticking: bool,
    last_retirement: Instant,
    /// Keeps the thread of a [`Locks`](crate::Locks) running for as long as this actor does.
    _alive: Option<oneshot::Sender<()>>,
}

pub(super) struct Crew {
    pub store: Arc<Store>,
    pub dispatcher: Arc<Addr<Dispatcher>>,
    janitor: Addr<Janitor>,
    liaison: Addr<Liaison>,
    pub inbox: Arc<Inbox>,
    pub records: Records,
    holders: Holders,
    /// Each with whether it has had work since the last retirement.
    pub lockers: HashMap<Resource, (Addr<Locker>, bool)>,
}

impl Drop for Crew {
    fn drop(&mut self) {
        self.dispatcher.do_send(Halt);
        self.janitor.do_send(Halt);
        self.liaison.do_send(Halt);
    }
}

impl LockManager {
    /// Starts a coordinator in the current actix system, and creates the schema if there is none.
    ///
    /// Dropping the future starts nothing.
    pub async fn connect(config: Config) -> Result<Addr<Self>, SetupError> {
        Self::launch(config, None).await
    }

    pub(crate) async fn launch(
        config: Config,
        alive: Option<oneshot::Sender<()>>,
    ) -> Result<Addr<Self>, SetupError> {
        let store = Arc::new(Store::open(&config).await?);
        tracing::info!(name = store.identity.name, schema = config.schema, table = config.table, key_mode = %store.key_mode, "coordinator started");
        Ok(Self::create(|ctx| {
            // Admission is the bound. A full mailbox would only reorder those who wait to get in.
            ctx.set_mailbox_capacity(0);
            let manager = Uplink(ctx.address().downgrade());
            let (holders, records) = (Holders::default(), Records::new(store.partitions.count()));
            let ledger = Ledger::new(
                config.limits,
                store.key_mode,
                holders.clone(),
                store.identity.id,
                Instant::now(),
            );
            let inbox = Arc::new(Inbox::default());
            let liaison = Liaison {
                store: store.clone(),
                inbox: inbox.clone(),
                manager: manager.clone(),
                records: records.clone(),
            };
            let crew = Crew {
                dispatcher: Arc::new(
                    Dispatcher::new(store.clone(), config.writers, manager.clone()).start(),
                ),
                janitor: Janitor {
                    store: store.clone(),
                    config,
                    manager,
                    records: records.clone(),
                }
                .start(),
                liaison: liaison.start(),
                inbox,
                records,
                holders,
                lockers: HashMap::default(),
                store,
            };
            Self {
                ledger,
                crew: Some(crew),
                expired_leases: 0,
                awaiting_stop: vec![],
                flushing: Flushing::default(),
                is_ticking: false,
                last_retirement: Instant::now(),
                _alive: alive,
            }
        }))
    }

    pub(super) fn flush_soon(&mut self, ctx: &mut Context<Self>) {
        self.flushing.request(ctx);
    }

    pub(super) fn running(&self) -> Result<&Crew, Error> {
        match (&self.crew, self.ledger.stopped()) {
            (Some(crew), None) => Ok(crew),
            (_, cause) => Err(Error::unavailable(cause.unwrap_or(STOPPED))),
        }
    }

    /// The timer also keeps the actor running after its last address has gone.
    fn keep_ticking(&mut self, ctx: &mut Context<Self>) {
        if !std::mem::replace(&mut self.is_ticking, true) {
            ctx.run_later(self.ledger.tick_interval(), |this, ctx| {
                this.is_ticking = false;
                this.ledger.tick(Instant::now());
                this.flush_soon(ctx);
            });
        }
    }
}

impl Actor for LockManager {
    type Context = Context<Self>;
}

impl Drop for LockManager {
    fn drop(&mut self) {
        self.ledger.abandon(if std::thread::panicking() { CRASHED } else { STOPPED });
    }
}

impl Handler<Flush> for LockManager {
    type Result = ();

    fn handle(&mut self, _: Flush, ctx: &mut Context<Self>) {
        self.flushing.begin();
        let effects = self.ledger.flush();
        if self.ledger.stopped().is_some() && self.ledger.has_answered_everyone() {
            self.crew = None;
            self.awaiting_stop.clear();
        }
        let Some(Crew { lockers, dispatcher, holders, inbox, .. }) = &mut self.crew else { return };
        inbox.set_exchange_due(self.ledger.exchange_due());
        let mut jobs = vec![];
        for effect in effects {
            match effect {
                Effect::Submit(job) => jobs.push(job),
                Effect::WakeOthers => inbox.wake_others(),
                Effect::GiveUpClaim(resource, row) => inbox.give_up_claim(resource, row),
                Effect::RecordDeadlock(cycle) => inbox.add_deadlock(cycle),
                Effect::Tell(resource, command) => {
                    let (locker, has_worked) =
                        lockers.entry(resource).or_insert_with_key(|resource| {
                            let manager = Uplink(ctx.address().downgrade());
                            (
                                Locker::new(
                                    resource.clone(),
                                    holders.clone(),
                                    manager,
                                    dispatcher.clone(),
                                )
                                .start(),
                                true,
                            )
                        });
                    *has_worked = true;
                    locker.do_send(command);
                }
            }
        }
        if !jobs.is_empty() {
            dispatcher.do_send(Jobs { jobs, locker: None });
        }

        let is_crowded = lockers.len() > 2 * self.ledger.unfinished() + MAX_IDLE_LOCKERS;
        if is_crowded || self.last_retirement.elapsed() > RETIREMENT {
            self.last_retirement = Instant::now();
            let busy = self.ledger.busy_resources();
            lockers.retain(|resource, (_, has_worked)| {
                std::mem::take(has_worked) && !is_crowded || busy.contains(resource)
            });
        }
        if self.ledger.unfinished() > 0 || !lockers.is_empty() {
            self.keep_ticking(ctx);
        }
    }
}

pub(super) struct Notices(pub Resource, pub Vec<Notice>);

/// The Janitor has released these xids.
pub(super) struct Expired(pub Vec<Xid>);

/// Another actor has panicked.
pub(super) struct Crashed;

one_way!(Notices, Expired, Crashed);

impl Handler<Notices> for LockManager {
    type Result = ();

    fn handle(&mut self, Notices(resource, notices): Notices, ctx: &mut Context<Self>) {
        notices.into_iter().for_each(|notice| self.ledger.handle(&resource, notice));
        self.flush_soon(ctx);
    }
}

impl Handler<Settled> for LockManager {
    type Result = ();

    fn handle(&mut self, Settled(job, outcome): Settled, ctx: &mut Context<Self>) {
        self.ledger.settle(job, outcome);
        self.flush_soon(ctx);
    }
}

impl Handler<Expired> for LockManager {
    type Result = ();

    fn handle(&mut self, Expired(xids): Expired, ctx: &mut Context<Self>) {
        self.expired_leases += xids.len() as u64;
        xids.iter().for_each(|xid| self.ledger.expired(xid));
        self.flush_soon(ctx);
    }
}

impl Handler<BeginExchange> for LockManager {
    type Result = Option<Post>;

    fn handle(&mut self, _: BeginExchange, _: &mut Context<Self>) -> Option<Post> {
        self.crew.as_ref()?.inbox.set_exchange_due(None);
        self.ledger.begin_exchange(Instant::now())
    }
}

impl Handler<EndExchange> for LockManager {
    type Result = ();

    fn handle(&mut self, EndExchange(news): EndExchange, ctx: &mut Context<Self>) {
        let Some(crew) = &self.crew else { return };
        self.ledger.end_exchange(news, Instant::now());
        crew.inbox.set_has_peers(self.ledger.has_peers());
        self.flush_soon(ctx);
    }
}

impl Handler<WakeUp> for LockManager {
    type Result = ();

    fn handle(&mut self, WakeUp(resource, row): WakeUp, _: &mut Context<Self>) {
        if let Some((locker, _)) = self.crew.as_ref().and_then(|crew| crew.lockers.get(&resource)) {
            locker.do_send(Command::WakeUp(row));
        }
    }
}

impl Handler<Crashed> for LockManager {
    type Result = ();

    fn handle(&mut self, _: Crashed, ctx: &mut Context<Self>) {
        tracing::error!("{CRASHED}");
        self.ledger.abandon(CRASHED);
        self.flush_soon(ctx);
    }
}
