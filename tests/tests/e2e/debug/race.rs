//! `pennant pause` returns only when it is safe to edit, whatever else is under way.

use std::{
    thread,
    time::{Duration, Instant},
};

use rand::{RngExt, SeedableRng, rngs::StdRng};
use serde_json::{Value, json};

use crate::support::{PAUSED, Work, annotate, own_fleet};

const OBJECTS: usize = 6;

#[test]
fn no_edit_is_overwritten_when_a_push_a_pause_and_the_edit_come_at_once() {
    let fleet = own_fleet();
    let work = Work::on(&fleet, "edge-1", "race");
    let bundle = |value: &str| -> Vec<Value> {
        (0..OBJECTS)
            .map(|n| work.map(&format!("m{n}"), value))
            .collect()
    };
    let values = || -> Vec<Value> {
        (0..OBJECTS)
            .map(|n| work.data(&format!("m{n}"))["k"].clone())
            .collect()
    };
    work.deliver(&bundle("0"));
    let (mut random, mut took, mut pushes_first) = (StdRng::seed_from_u64(5), Duration::ZERO, 0);
    for round in 1..=100 {
        // Without lag, even a pause that did not wait for the agent would arrive before the edit.
        work.member
            .relay
            .set_lag(Duration::from_millis(random.random_range(0..80)));
        let (pushed, edit) = (round.to_string(), format!("edit {round}"));
        // The delays scale with the last pause, so pushes land before, during and after a pause.
        let (lead, delay) = (took, took.mul_f64(random.random_range(0.0..1.5)));
        // In the other rounds, the previous resume is still undoing its edits.
        if round % 4 < 2 {
            work.wait_reason("Drifted", "InSync");
        }
        thread::scope(|scope| {
            scope.spawn(|| {
                thread::sleep(delay);
                work.apply(&bundle(&pushed));
            });
            thread::sleep(if round % 2 == 0 { lead } else { Duration::ZERO });
            let asked = Instant::now();
            match round % 3 {
                0 => work.run_locally("pause", &[]),
                _ => work.run("pause", &[]),
            }
            .expect(0, &[]);
            took = asked.elapsed();
            pushes_first += usize::from(work.data("m0")["k"] == pushed);
            (0..OBJECTS).for_each(|n| work.edit(&format!("m{n}"), json!({"k": edit})));
        });
        // Once the agent reports on the push and on every edit, it has had its chance to write.
        work.wait_message("Drifted", &format!("(and {} more)", OBJECTS - 1));
        assert_eq!(values(), vec![json!(edit); OBJECTS], "round {round}");
        work.resume();
        annotate(work.api, &work.applied_path(), json!({PAUSED: null}));
    }
    work.wait_data("m0", json!({"k": "100"}));
    println!("the push was applied before the pause in {pushes_first} rounds of 100");
    assert!(
        (1..100).contains(&pushes_first),
        "one side always won, so there was no race"
    );
}
