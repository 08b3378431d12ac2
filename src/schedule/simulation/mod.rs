//! Drives the real ledger, queues and backlog against a model table, in an order drawn from a seed,
//! and checks every promise after every step.
//!
//! `ROWLOCK_TEST_SECONDS` runs fresh seeds for that long, and `ROWLOCK_TEST_SEED` replays one.

mod callers;
mod promises;
mod table;
mod world;

use std::{
    env, panic,
    time::{Duration, Instant},
};

use self::world::World;

/// What a plain test run plays: the same seeds every time, in a few seconds.
const FIXED_SEEDS: u64 = 200;

fn play(seed: u64) -> usize {
    panic::catch_unwind(|| World::new(seed).run()).unwrap_or_else(|_| {
        panic!("replay with: ROWLOCK_TEST_SEED={seed} cargo test --lib simulation -- --nocapture")
    })
}

fn setting(name: &str) -> Option<u64> {
    env::var(name).ok().map(|value| value.parse().unwrap_or_else(|_| panic!("{name} is a number")))
}

#[test]
fn every_promise_holds_after_every_step() {
    let (began, mut runs, mut steps) = (Instant::now(), 0, 0);
    let seeds: Box<dyn Iterator<Item = u64>> =
        match (setting("ROWLOCK_TEST_SEED"), setting("ROWLOCK_TEST_SECONDS")) {
            (Some(seed), _) => Box::new([seed].into_iter()),
            (None, Some(seconds)) => {
                let has_time = move |_: &u64| began.elapsed() < Duration::from_secs(seconds);
                Box::new(std::iter::repeat_with(rand::random).take_while(has_time))
            }
            (None, None) => Box::new(0..FIXED_SEEDS),
        };
    for seed in seeds {
        (runs, steps) = (runs + 1, steps + play(seed));
    }
    println!("{runs} seeds and {steps} steps without a broken promise");
}

#[test]
fn a_seed_replays_the_same_run() {
    assert!((0..20).all(|seed| play(seed) == play(seed)));
}
