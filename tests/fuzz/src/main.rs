//! Runs the target that `PENNANT_FUZZ` names. Its seeds go into the folder of that name.

#![no_main]
#![allow(clippy::expect_used)]

use std::{env, fs, panic, sync::LazyLock};

use pennant_fuzz::{TARGETS, Target};

static TARGET: LazyLock<&Target> = LazyLock::new(|| {
    let name = env::var("PENNANT_FUZZ").unwrap_or_default();
    TARGETS
        .iter()
        .find(|it| it.name == name)
        .expect("PENNANT_FUZZ names no target")
});

libfuzzer_sys::fuzz_target!(
    init: {
        // libFuzzer's hook would abort on the CEL library's panics too, which the agent catches.
        drop(panic::take_hook());
        for (n, seed) in (TARGET.seeds)().iter().enumerate() {
            fs::write(format!("{}/seed-{n}", TARGET.name), seed).expect("cannot write a seed");
        }
    },
    |data: &[u8]| {
        (TARGET.run)(data);
    }
);
