//! Fuzzes [`lancer_fuzz::peers::flume`].
#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| lancer_fuzz::peers::flume(input));
