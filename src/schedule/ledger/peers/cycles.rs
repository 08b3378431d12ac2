//! Cycles of waiters that pass through other coordinators.
//!
//! A cycle's victim is its newest request, and only that request's coordinator refuses it. What the
//! others have posted may be out of date, so it takes two steps to be sure:
//!
//! 1. The table confirms all of the holders, in one snapshot.
//! 2. *After* that, each coordinator confirms that its requests are still waiting.
//!
//! Each request waited before the snapshot and after it, so the whole cycle stood at that moment. A
//! coordinator that is paused or dead confirms nothing, and its waits make no victim.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::{Duration, Instant},
};

use foldhash::HashMap;

use super::published::Published;
use crate::{
    model::{Bulletin, Look, Outcome, Question, Resource, Row, SharedLink, WaitId, Xid},
    schedule::{
        ledger::{
            deadlocks::{self, Finding},
            waiters::{Link, Waiters, path_between},
        },
        ticket::Id,
    },
};

/// After this, what has been confirmed of a cycle is too old to act on, and the search starts again.
const PATIENCE: Duration = Duration::from_secs(1);

/// Bounds a bulletin. Beyond it, a cycle may go unnoticed and end at its deadline.
const MAX_ENTRIES: usize = 10_000;

pub(super) struct Cycles {
    coordinator: i64,
    /// The other coordinators' bulletins, from the last exchange.
    bulletins: Vec<Bulletin>,
    /// By the request that would be the victim.
    suspicions: BTreeMap<Id, Suspicion>,
    last_question: u64,
    /// There is a question or a confirmation that has yet to be posted.
    has_urgent_news: bool,
}

struct Suspicion {
    /// It starts with the victim's link.
    cycle: Vec<SharedLink>,
    raised: Instant,
    step: Step,
}

enum Step {
    AskingTable,
    AskingCoordinators(Vec<Question>),
}

impl Cycles {
    pub fn new(coordinator: i64) -> Self {
        let (bulletins, suspicions) = Default::default();
        Self { coordinator, bulletins, suspicions, last_question: 0, has_urgent_news: false }
    }

    pub fn has_urgent_news(&self) -> bool {
        self.has_urgent_news
    }

    /// Whether another coordinator has a waiter that somebody waits for.
    pub fn knows_of_links(&self) -> bool {
        self.bulletins.iter().any(|bulletin| !bulletin.links.is_empty())
    }

    /// What this coordinator has to say now.
    pub fn bulletin(&mut self, waiters: &Waiters, published: &Published, now: Instant) -> Bulletin {
        self.has_urgent_news = false;
        if published.is_empty() {
            return Bulletin::default();
        }
        let is_still_waiting = |question: &Question| {
            let ticket = waiters.get(question.wait.request);
            ticket.is_some_and(|ticket| ticket.is_wanted() && ticket.may_wait(now))
        };
        let awaited = waiters.awaited().into_iter().take(MAX_ENTRIES);
        Bulletin {
            awaited: awaited.map(|xid| xid.as_str().to_owned()).collect(),
            links: self.own_links(waiters, published),
            questions: self.suspicions.values().flat_map(Suspicion::questions).copied().collect(),
            confirmations: self.questions_for_us().into_iter().filter(is_still_waiting).collect(),
        }
    }

    /// Takes in the others' bulletins. Returns a look for each new cycle whose victim would be ours.
    pub fn search(
        &mut self,
        bulletins: Vec<Bulletin>,
        waiters: &Waiters,
        published: &Published,
        now: Instant,
    ) -> Vec<(Id, Look)> {
        let asked_before = self.questions_for_us();
        self.bulletins = bulletins;
        let is_new = |question: &Question| !asked_before.contains(question);
        self.has_urgent_news |= self.questions_for_us().iter().any(is_new);

        let theirs = self.bulletins.iter().flat_map(|bulletin| &bulletin.links);
        if theirs.clone().next().is_none() && self.suspicions.is_empty() {
            return vec![];
        }
        let own = self.own_links(waiters, published);
        let graph = Graph::new(own.iter().chain(theirs));
        self.suspicions.retain(|_, suspicion| match suspicion.step {
            // Its look is under way, and must find it when it comes back.
            Step::AskingTable => true,
            Step::AskingCoordinators(_) => {
                now < suspicion.raised + PATIENCE && graph.has_all(&suspicion.cycle)
            }
        });

        let mut looks = vec![];
        for link in &own {
            let victim = link.wait.request;
            if self.suspicions.contains_key(&victim) {
                continue;
            }
            let Some(cycle) = graph.cycle_with_newest(link) else { continue };
            // A cycle within this coordinator is broken sooner without the others.
            if cycle.iter().any(|link| link.wait.coordinator != self.coordinator) {
                looks.push((victim, deadlocks::look_at(&local_form(&cycle))));
                self.suspicions
                    .insert(victim, Suspicion { cycle, raised: now, step: Step::AskingTable });
            }
        }
        looks
    }

    /// Step 1 has come back.
    pub fn table_answered(&mut self, victim: Id, outcome: &Outcome) -> Option<Finding> {
        let suspicion = self.suspicions.get_mut(&victim).expect("it awaits the table");
        let cycle = local_form(&suspicion.cycle);
        if !deadlocks::table_confirms(&cycle, outcome) {
            self.suspicions.remove(&victim);
            return Some(Finding::out_of_date(&cycle));
        }
        self.last_question += 1;
        let waits = suspicion.cycle.iter().map(|link| link.wait);
        let theirs = waits.filter(|wait| wait.coordinator != self.coordinator);
        let ask = |wait| Question { asker: self.coordinator, number: self.last_question, wait };
        suspicion.step = Step::AskingCoordinators(theirs.map(ask).collect());
        self.has_urgent_news = true;
        None
    }

    /// A cycle that has passed step 2. Its victim may be in the next one too, so the caller refuses
    /// that before it asks again.
    pub fn take_confirmed(&mut self, waiters: &Waiters) -> Option<Finding> {
        let is_confirmed = |question: &Question| {
            self.bulletins.iter().any(|bulletin| bulletin.confirmations.contains(question))
        };
        let is_ended_here = |link: &SharedLink| {
            link.wait.coordinator == self.coordinator && !waiters.is_waiting(link.wait.request)
        };
        let (&victim, _) = self.suspicions.iter().find(|(_, suspicion)| match &suspicion.step {
            Step::AskingTable => false,
            Step::AskingCoordinators(questions) => {
                questions.iter().all(is_confirmed) && !suspicion.cycle.iter().any(is_ended_here)
            }
        })?;
        let suspicion = self.suspicions.remove(&victim)?;
        Some(Finding::deadlock(&local_form(&suspicion.cycle)))
    }

    fn questions_for_us(&self) -> Vec<Question> {
        let questions = self.bulletins.iter().flat_map(|bulletin| &bulletin.questions);
        questions
            .filter(|question| question.wait.coordinator == self.coordinator)
            .copied()
            .collect()
    }

    /// The links of our published waits whose xids are awaited, here or elsewhere.
    fn own_links(&self, waiters: &Waiters, published: &Published) -> Vec<SharedLink> {
        let mut awaited: BTreeSet<Xid> = waiters.awaited();
        let elsewhere = self.bulletins.iter().flat_map(|bulletin| &bulletin.awaited);
        awaited.extend(elsewhere.map(|xid| Xid::stored(xid)));
        let share = |link: Link| {
            Some(SharedLink {
                since: published.since(link.request)?,
                wait: WaitId { coordinator: self.coordinator, request: link.request },
                waiter: link.waiter?.as_str().to_owned(),
                resource: link.resource.unmasked().to_owned(),
                table: link.row.table.to_string(),
                pk: link.row.pk.to_string(),
                holder: link.holder.as_str().to_owned(),
            })
        };
        let links = awaited.iter().flat_map(|xid| waiters.links_from(xid));
        links.filter_map(share).take(MAX_ENTRIES).collect()
    }
}

impl Suspicion {
    fn questions(&self) -> &[Question] {
        match &self.step {
            Step::AskingTable => &[],
            Step::AskingCoordinators(questions) => questions,
        }
    }
}

/// The links of all coordinators, by their waiter's xid.
struct Graph<'a>(HashMap<&'a str, Vec<&'a SharedLink>>);

impl<'a> Graph<'a> {
    fn new(links: impl Iterator<Item = &'a SharedLink>) -> Self {
        let mut by_waiter: HashMap<_, Vec<_>> = HashMap::default();
        for link in links {
            by_waiter.entry(link.waiter.as_str()).or_default().push(link);
        }
        Self(by_waiter)
    }

    fn links_from(&self, xid: &str) -> impl Iterator<Item = &'a SharedLink> + use<'a, '_> {
        self.0.get(xid).into_iter().flatten().copied()
    }

    fn has_all(&self, links: &[SharedLink]) -> bool {
        links.iter().all(|link| self.links_from(&link.waiter).any(|known| known == link))
    }

    /// A cycle that starts with `newest`, and whose other waits are all older.
    fn cycle_with_newest(&self, newest: &'a SharedLink) -> Option<Vec<SharedLink>> {
        let is_older = |link: &&SharedLink| (link.since, link.wait) < (newest.since, newest.wait);
        let holder = |link: &&'a SharedLink| link.holder.as_str();
        let older_links = |xid: &&str| self.links_from(xid).filter(is_older);
        let rest =
            path_between(&newest.holder.as_str(), &newest.waiter.as_str(), older_links, holder)?;
        Some([newest].into_iter().chain(rest).cloned().collect())
    }
}

fn local_form(cycle: &[SharedLink]) -> Vec<Link> {
    let link = |link: &SharedLink| Link {
        request: link.wait.request,
        waiter: Some(Xid::stored(&link.waiter)),
        resource: Resource::stored(&link.resource),
        row: Row { table: link.table.as_str().into(), pk: link.pk.as_str().into() },
        holder: Xid::stored(&link.holder),
    };
    cycle.iter().map(link).collect()
}
