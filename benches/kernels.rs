//! The kernels on one long history, and on inputs that make other engines blow up.
//!
//! `cargo bench --bench kernels`

// The kernels are private to the crate, and depend on nothing else in it.
#[allow(dead_code, unused_imports)]
#[path = "../src/kernel/mod.rs"]
mod kernel;

use criterion::{Criterion, Throughput};
use kernel::bitmap::IdSet;
use kernel::event::Event;
use kernel::funnel::{Depth, Mode};
use kernel::pattern::Pattern;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

const EVENTS: usize = 100_000;

fn main() {
    let mut rng = StdRng::seed_from_u64(1);
    // No event meets step 5, so no kernel can stop early.
    let history: Vec<_> =
        (0..EVENTS as i64).map(|time| Event { time, mask: 1 << rng.random_range(0..4) }).collect();
    let tied = vec![Event { time: 0, mask: 0b1111 }; EVENTS];

    let mut criterion = Criterion::default().configure_from_args();
    let mut group = criterion.benchmark_group("kernels");
    group.throughput(Throughput::Elements(EVENTS as u64));
    for (input, events) in [("history", &history), ("tied", &tied)] {
        for mode in ["default", "increase", "deduplication", "strict_order"] {
            let mut funnel = Depth::new(20, Mode::parse(mode).unwrap(), 5);
            group.bench_function(format!("funnel/{mode}/{input}"), |b| {
                b.iter(|| funnel.depth(events))
            });
        }
        for text in
            ["(?1)(?2)(?3)", "(?1).*(?2)(?t<=1800)(?3)", "(?1)(?t>=60)(?t!=70)(?2)(?t<=10)(?3)"]
        {
            let mut pattern = Pattern::parse(text, 5, 1).unwrap();
            group.bench_function(format!("pattern/{text}/{input}"), |b| {
                b.iter(|| pattern.count(events))
            });
        }
    }
    for (input, span) in [("dense", EVENTS as u64), ("sparse", u64::MAX)] {
        let ids: Vec<_> = (0..EVENTS).map(|_| rng.random_range(0..span)).collect();
        group.bench_function(format!("ids/{input}"), |b| {
            b.iter(|| {
                let mut set = IdSet::default();
                ids.iter().for_each(|&id| set.insert(id));
                set.count()
            })
        });
    }
    group.finish();
    criterion.final_summary();
}
