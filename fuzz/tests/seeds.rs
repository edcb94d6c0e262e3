//! Gives each check its seeds, among which are the inputs that have shown faults.

fn replay(target: &str, check: fn(&[u8])) {
    let seeds = std::fs::read_dir(format!("{}/seeds/{target}", env!("CARGO_MANIFEST_DIR")));
    let seeds: Vec<_> = seeds.into_iter().flatten().flatten().collect();
    assert!(!seeds.is_empty());
    for seed in seeds {
        println!("{}", seed.path().display());
        check(&std::fs::read(seed.path()).expect("it was just listed"));
    }
}

macro_rules! targets {
    ($($module:ident::$target:ident,)*) => {$(
        #[test]
        fn $target() {
            replay(stringify!($target), lancer_fuzz::$module::$target);
        }
    )*};
}

targets! {
    wire::batch,
    wire::logstream,
    json::json,
    inputs::syslog,
    inputs::lines,
    inputs::bulk,
    influx::line_protocol,
    peers::kafka,
    peers::thrift,
    peers::otlp,
    peers::flume,
    rules::rules,
    recovery::segment,
    recovery::spool,
}
