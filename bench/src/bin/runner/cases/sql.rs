use babelqueue_harness::{Postgres, temp_dir};

use super::*;

pub(super) fn sqlite(bench: &mut Bench) {
    let folder = temp_dir();
    sql(bench, SQLITE, "", 1, &|| {
        format!(
            "sqlite://{}/{}.db",
            folder.path().display(),
            unique_name("b")
        )
    });
}

pub(super) fn postgres(bench: &mut Bench) {
    let server = Postgres::start();
    sql(bench, POSTGRES, "?create_tables=true", 4, &|| {
        server.fresh_database()
    });
}

fn sql(
    bench: &mut Bench,
    cases: [&'static str; 2],
    options: &str,
    apalis_workers: usize,
    database: &dyn Fn() -> String,
) {
    let ours = || place(database() + options);
    let load = Load::new(30_000, 300);
    let tuning = format!("--workers {apalis_workers} --batch 250");
    bench.race(
        cases[0],
        &[
            (OURS, &|p| our_work(p, ours(), &load, "--concurrency 64")),
            (APALIS, &|p| {
                apalis_work(p, place(database()), &load, &tuning)
            }),
        ],
    );

    // Each table is filled once, and topped up after every round.
    let [large, small] =
        [1_000_000, 100_000].map(|rows| filled(&bench.programs, ours(), &Load::new(rows, 300)));
    let nibble = |p: &Programs, place: &Place| {
        let sample = p.ours.work(
            place,
            load.count,
            &format!("--quiet --concurrency 64 --max-jobs {}", load.count),
        );
        our_send(p, place, &load, "--batch 256");
        sample
    };
    bench.race(
        cases[1],
        &[
            ("1,000,000", &|p| nibble(p, &large)),
            ("100,000", &|p| nibble(p, &small)),
        ],
    );
}
