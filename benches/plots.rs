//! Measures and redraws `docs/images/throughput.svg` and `latency.svg`, in about two minutes.
//!
//! Run it with `cargo bench --bench plots`. The database is the one in `ROWLOCK_DATABASE_URL`, or
//! else a private PostgreSQL.

#[path = "support/chart.rs"]
mod chart;

use std::{
    env, fs,
    path::Path,
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::chart::{Axis, Chart, Line};

const CLIENTS: [u32; 6] = [1, 4, 16, 64, 256, 1024];

/// The offered loads: parts of the baseline's highest rate, which are offered to both, and parts
/// of the rate that rowlock reaches with the open loop's 256 clients.
const PARTS_OF_BASELINE: [f64; 4] = [0.25, 0.5, 0.75, 1.0];
const PARTS_OF_ROWLOCK: [f64; 5] = [0.3, 0.45, 0.6, 0.75, 0.9];

// These have a contrast of at least 3 to 1 on white and on a dark page alike.
const BLUE: &str = "#2f81f7";
const ORANGE: &str = "#d1620a";

fn main() -> Result<()> {
    // `cargo test --all-targets` also runs this program, unoptimised and without the flag.
    if !env::args().any(|argument| argument == "--bench") {
        return Ok(());
    }
    let [mut rowlock, mut baseline] = lines();
    let mut rowlock_peak = 0.0;
    for clients in CLIENTS {
        let report = spread(&format!("--seconds 3 --rivals baseline --clients {clients}"))?;
        let rate = |contender| figure(&report, contender, "per_second");
        rowlock.points.push((clients.into(), rate("rowlock")?));
        baseline.points.push((clients.into(), rate("baseline")?));
        if clients == 256 {
            rowlock_peak = rate("rowlock")?;
        }
    }
    let baseline_peak = baseline.ys().fold(0.0, f64::max);
    let throughput = Chart {
        title: "Lock cycles a second, by number of clients",
        x: Axis::logarithmic("clients", CLIENTS.map(f64::from).to_vec()),
        y: Axis::from_zero("cycles a second", [&rowlock, &baseline].into_iter().flat_map(Line::ys)),
        lines: [rowlock, baseline],
    };
    save("throughput.svg", &throughput)?;
    save("latency.svg", &latency(rowlock_peak, baseline_peak)?)
}

fn latency(rowlock_peak: f64, baseline_peak: f64) -> Result<Chart> {
    let [mut rowlock, mut baseline] = lines();
    for rate in PARTS_OF_BASELINE.map(|part| (part * baseline_peak).ceil()) {
        let report = spread(&format!("--seconds 4.5 --rivals baseline --rate {rate}"))?;
        rowlock.points.push((rate, figure(&report, "rowlock", "p99_ms")?));
        baseline.points.push((rate, figure(&report, "baseline", "p99_ms")?));
    }
    for rate in PARTS_OF_ROWLOCK.map(|part| (part * rowlock_peak).ceil()) {
        if rate > baseline_peak {
            let report = spread(&format!("--seconds 3 --rate {rate}"))?;
            rowlock.points.push((rate, figure(&report, "rowlock", "p99_ms")?));
        }
    }
    Ok(Chart {
        title: "p99 latency of a lock cycle, by offered load",
        x: Axis::from_zero("cycles offered a second", rowlock.xs()),
        y: Axis::decades("p99, ms", rowlock.ys().chain(baseline.ys())),
        lines: [rowlock, baseline],
    })
}

fn lines() -> [Line; 2] {
    [
        Line { name: "rowlock", colour: BLUE, dashes: "none", points: Vec::new() },
        Line { name: "Seata's statements", colour: ORANGE, dashes: "6 4", points: Vec::new() },
    ]
}

fn spread(flags: &str) -> Result<Value> {
    println!("rowlock bench --workload spread {flags}");
    let output = Command::new(env!("CARGO_BIN_EXE_rowlock"))
        .args(["bench", "--workload", "spread", "--json"])
        .args(flags.split(' '))
        .stderr(Stdio::inherit())
        .output()?;
    ensure!(output.status.success(), "it ended with {}", output.status);
    Ok(serde_json::from_slice(&output.stdout)?)
}

fn figure(report: &Value, contender: &str, name: &str) -> Result<f64> {
    let figures = &report[contender];
    ensure!(figures["failed"] == 0, "cycles of {contender} failed: {figures}");
    figures[name].as_f64().with_context(|| format!("{contender} has no {name}"))
}

fn save(name: &str, chart: &Chart) -> Result<()> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("docs/images");
    fs::create_dir_all(&folder)?;
    fs::write(folder.join(name), chart.to_string())?;
    println!("wrote docs/images/{name}");
    Ok(())
}
