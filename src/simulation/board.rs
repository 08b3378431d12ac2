//! The table through which coordinators exchange their bulletins.

use std::{collections::BTreeMap, time::Instant};

use crate::model::{Bulletin, News, POST_LIFETIME, Post};

pub struct Board {
    /// The start of the database's clock.
    epoch: Instant,
    entries: BTreeMap<i64, Entry>,
    /// Posts that their coordinators have given up on, and that may still arrive.
    pub strays: Vec<(i64, Post)>,
}

struct Entry {
    version: i64,
    alive_until: Instant,
    bulletin: Bulletin,
}

impl Board {
    pub fn new(epoch: Instant) -> Self {
        Self { epoch, entries: BTreeMap::new(), strays: vec![] }
    }

    pub fn post(&mut self, coordinator: i64, post: Post, now: Instant) {
        let is_accepted = match self.entries.get(&coordinator) {
            Some(old) => {
                old.version < post.version && (post.starts_afresh || old.alive_until > now)
            }
            None => post.starts_afresh,
        };
        if is_accepted {
            let Post { version, bulletin, .. } = post;
            self.entries
                .insert(coordinator, Entry { version, alive_until: now + POST_LIFETIME, bulletin });
        }
    }

    pub fn read(&self, coordinator: i64, now: Instant) -> News {
        let alive = || self.entries.iter().filter(|(_, entry)| entry.alive_until > now);
        let others = alive().filter(|(id, _)| **id != coordinator);
        News {
            now: (now - self.epoch).as_micros() as i64,
            is_listed: alive().any(|(id, _)| *id == coordinator),
            bulletins: others.map(|(_, entry)| entry.bulletin.clone()).collect(),
        }
    }

    /// What a crash of the database does to an unlogged table.
    pub fn wipe(&mut self) {
        self.entries.clear();
    }
}
