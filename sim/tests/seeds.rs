//! Runs the simulation.
#![cfg(all(target_os = "linux", target_env = "gnu"))]

use std::process::Command;

fn simulate(flags: &[&str]) -> String {
    let output = Command::new(env!("CARGO_BIN_EXE_lancer-sim")).args(flags).output().expect("it starts");
    let printed = String::from_utf8_lossy(&output.stdout).into_owned();
    assert!(output.status.success(), "{printed}{}", String::from_utf8_lossy(&output.stderr));
    printed
}

#[test]
fn every_promise_holds_through_every_kind_of_fault() {
    let printed = simulate(&["--seeds", "300"]);
    for fault in [
        "power cuts",
        "kills",
        "fsyncs failed",
        "writes to a full disk",
        "second owners",
        "traps",
        "growths",
        "clock jumps",
        "shared decodes",
    ] {
        assert!(printed.contains(fault), "there were no {fault}:\n{printed}");
    }
}

#[test]
fn a_seed_replays_to_the_microsecond() {
    let first = simulate(&["--seeds", "12", "--jobs", "1"]);
    assert_eq!(simulate(&["--seeds", "12", "--jobs", "2"]), first);
    assert_ne!(simulate(&["--seeds", "1"]), simulate(&["--seeds", "1", "--from", "1"]));
}

#[test]
fn an_empty_partition_that_began_in_the_future_holds_up_no_hour() {
    assert!(simulate(&["--seeds", "1", "--from", "862"]).contains("clock jumps"));
}

#[test]
fn events_are_judged_once_when_the_clock_goes_back_under_a_busy_reducer_or_into_a_judged_window() {
    for seed in ["2267", "2289"] {
        assert!(simulate(&["--seeds", "1", "--from", seed]).contains("clock jumps"));
    }
}

#[test]
fn a_table_is_retyped_when_a_columns_old_type_is_committed_after_the_first_partition_has_looked() {
    assert!(simulate(&["--seeds", "1", "--from", "2370"]).contains("growths"));
}

#[test]
fn a_stream_whose_dead_letters_fill_its_quota_loses_nothing_and_goes_on_once_the_quota_is_raised() {
    assert!(simulate(&["--seeds", "1", "--from", "3940"]).contains("quotas raised"));
}
