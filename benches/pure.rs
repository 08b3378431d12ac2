//! The work that a request costs before it reaches the database.

use std::hint::black_box;

use criterion::{BenchmarkId, Criterion, Throughput, criterion_group, criterion_main};
use rowlock::{Acquire, Resource, Rows, Xid};

const SIZES: [u64; 3] = [3, 1000, 100_000];

/// `count` different primary keys, in no order.
fn pks(count: u64) -> Vec<String> {
    (1..=count).map(|nth| (nth * 2_654_435_761 % (1 << 32)).to_string()).collect()
}

fn rows(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("rows");
    for count in SIZES {
        let pks = pks(count);
        let lock_key = format!("orders:{}", pks.join(","));
        group.throughput(Throughput::Elements(count));
        group.bench_function(BenchmarkId::new("from_lock_key", count), |bencher| {
            bencher.iter(|| black_box(&lock_key).parse::<Rows>().unwrap());
        });
        group.bench_function(BenchmarkId::new("from_pairs", count), |bencher| {
            bencher.iter(|| Rows::from_pairs(pks.iter().map(|pk| ("orders", pk))).unwrap());
        });
    }
    group.finish();
}

fn acquire(criterion: &mut Criterion) {
    let from_text = || {
        let xid: Xid = black_box("10.0.0.1:8091:2018302").parse().unwrap();
        let resource = black_box("jdbc:postgresql://db/shop").parse().unwrap();
        Acquire::new(xid, 1, resource, black_box("orders:1,2;stock:7").parse().unwrap())
    };
    criterion.bench_function("acquire/from_text", |bencher| bencher.iter(from_text));
    criterion.bench_function("acquire/with_application_data", |bencher| {
        let data = r#"{"autoCommit":false,"skipCheckLock":true}"#;
        bencher.iter(|| from_text().application_data(black_box(data)).unwrap());
    });
}

fn mask(criterion: &mut Criterion) {
    for (name, url) in [
        ("mask/no_password", "jdbc:postgresql://db/shop"),
        ("mask/password", "jdbc:postgresql://db/shop?user=shop&password=secret"),
    ] {
        let resource: Resource = url.parse().unwrap();
        criterion.bench_function(name, |bencher| bencher.iter(|| black_box(&resource).to_string()));
    }
}

criterion_group!(benches, rows, acquire, mask);
criterion_main!(benches);
