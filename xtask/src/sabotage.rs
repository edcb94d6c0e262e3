//! `cargo xtask sabotage`: shows that the simulation can fail, by taking out each fsync and each fence in turn.
//!
//! In a copy of the tree, each becomes a choice that a variable makes, so one build serves for all.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};

use crate::bench::process::run as output_of;

/// Where the fsyncs are that the simulation has under it. They are found by [`SYNCS`].
const SYNCING: [&str; 6] = [
    "lancer-buffer/src",
    "lancer-catalog/src",
    "lancer-client/src/spool",
    "lancer-collector/src",
    "lancer-files/src",
    "lancer-tasks/src/durability.rs",
];

/// Each way to sync, and the choice that it becomes.
const SYNCS: [(&str, &str); 5] = [
    (".sync_all()", ".try_clone().and_then(|file| if GONE { Ok(()) } else { file.sync_all() })"),
    (".sync_data()", ".try_clone().and_then(|file| if GONE { Ok(()) } else { file.sync_data() })"),
    ("sync_dir", "(|dir: &std::path::Path| if GONE { Ok(()) } else { sync_dir(dir) })"),
    (
        "create_dir_synced",
        "(|dir: &std::path::Path| if GONE { std::fs::create_dir_all(dir) } else { create_dir_synced(dir) })",
    ),
    ("sync_again", "(|file: &std::fs::File, at| if GONE { Ok(()) } else { sync_again(file, at) })"),
];

/// What each is, its file, its expression or a part of its SQL, and what is left without it.
const FENCES: [[&str; 4]; 16] = [
    [
        "a producer keeps its partition",
        "lancer-model/src/growth.rs",
        "u128::from(partitions)",
        "u128::from(self.partitions())",
    ],
    [
        "a claim raises the epoch",
        "lancer-catalog/src/checkpoints.rs",
        "checkpoints.epoch + 1",
        "checkpoints.epoch",
    ],
    [
        "a commit checks the epoch",
        "lancer-catalog/src/checkpoints.rs",
        "epoch = $4 AND next_offset",
        "$4 > 0 AND next_offset",
    ],
    [
        "only the owner says that a commit is published",
        "lancer-catalog/src/checkpoints.rs",
        "error = NULL\n             WHERE stream = $1 AND reader = $2 AND part = $3 AND epoch = $4",
        "error = NULL WHERE stream = $1 AND reader = $2 AND part = $3 AND $4 > 0",
    ],
    [
        "a rule's commit checks the revision",
        "lancer-catalog/src/checkpoints.rs",
        "id = $1 AND revision = $2",
        "id = $1 AND $2 > 0",
    ],
    [
        "SQLite syncs each commit",
        "lancer-catalog/src/open.rs",
        "synchronous=FULL; PRAGMA",
        "synchronous=NORMAL; PRAGMA",
    ],
    [
        "clean-up spares later epochs",
        "lancer-collector/src/files/names.rs",
        "epoch < self.epoch",
        "epoch != self.epoch",
    ],
    ["an hour waits for every partition", "lancer-collector/src/files/mod.rs", "partitions > 1", "false"],
    [
        "a table refuses an earlier epoch",
        "lancer-collector/src/iceberg/mod.rs",
        "last.epoch > claim.epoch",
        "false",
    ],
    [
        "an intent that came true is recorded",
        "lancer-collector/src/intent.rs",
        "mark == Some(intent.after)",
        "false",
    ],
    [
        "a failed fsync stops its log",
        "lancer-buffer/src/disk/log.rs",
        "self.failure().map_or(Ok(()), Err)",
        "Ok(())",
    ],
    [
        "readers drop repeats",
        "lancer-buffer/src/seen.rs",
        "producer.seen.absent(header.sequences())",
        "vec![header.sequences()]",
    ],
    [
        "retention waits for readers",
        "lancer-buffer/src/retention.rs",
        "needed_from(stream, &survey, partition.index, room)",
        "u64::MAX",
    ],
    [
        "a spool believes no note after a flaw",
        "lancer-client/src/spool/ending.rs",
        "is_whole && last_mark.is_some()",
        "false",
    ],
    [
        "a spool writes pages again",
        "lancer-client/src/spool/ending.rs",
        "file.write_all_at(&chunk[..read], at)",
        "Ok(())",
    ],
    [
        "recovery writes pages again",
        "lancer-tasks/src/durability.rs",
        "file.write_all_at(&chunk[..read], at)",
        "Ok(())",
    ],
];

/// The fsyncs whose loss breaks no promise that the simulation checks: each one's file, a part of its line, and why.
const HARMLESS: [[&str; 3]; 6] = [
    ["lancer-files/src/encoding/mod.rs", "self.end()", "only `lancer sync` ends a file this way"],
    [
        "lancer-buffer/src/orphans.rs",
        "sync_",
        "only a lost catalog and a deleted stream need these, and neither is simulated",
    ],
    [
        "lancer-client/src/spool/mod.rs",
        "file.set_len(last.len)",
        "it takes back entries that were never called durable",
    ],
    [
        "lancer-buffer/src/disk/writer.rs",
        ": file.sync_all()",
        "a segment's first record syncs its header too, and recovery sets aside one with neither",
    ],
    [
        "lancer-buffer/src/disk/writer.rs",
        ": self.file.sync_data()\n",
        "it takes back records that were never acknowledged",
    ],
    [
        "lancer-files/src/lib.rs",
        "remove_file",
        "a channel deletes here only files that no reader sees; expiry and `lancer sync` need it",
    ],
];

#[derive(clap::Args)]
pub struct Flags {
    /// Only the removals whose names contain one of these texts
    only: Vec<String>,
    /// The most seeds to try on each
    #[arg(long, default_value_t = 10_000)]
    seeds: u32,
}

pub fn run(flags: Flags) -> Result<()> {
    let target = crate::bench::target_dir()?;
    let names = build(&target)?;
    if let Some(only) = flags.only.iter().find(|only| !names.iter().any(|name| name.contains(*only))) {
        bail!("no removal has `{only}` in its name");
    }
    let first_failure = |gone: &str| {
        let mut simulation = Command::new(target.join("release/lancer-sim-sabotaged"));
        simulation.args(["--seeds", &flags.seeds.to_string()]).env("LANCER_GONE", gone);
        let printed = String::from_utf8(simulation.output()?.stdout)?;
        anyhow::Ok(printed.lines().find(|line| line.starts_with("seed ")).map(str::to_owned))
    };
    if let Some(failure) = first_failure("nothing")? {
        bail!("the simulation fails with nothing taken out: {failure}");
    }

    let mut unnoticed = 0;
    let is_chosen = |name: &str| flags.only.is_empty() || flags.only.iter().any(|only| name.contains(only));
    for (number, name) in names.iter().enumerate().filter(|(_, name)| is_chosen(name)) {
        if let Some([.., why]) = HARMLESS
            .iter()
            .find(|[file, line, _]| name.starts_with(file) && format!("{name}\n").contains(line))
        {
            println!("{name}\n  not tried: {why}");
            continue;
        }
        let failure = first_failure(&number.to_string())?;
        // A seed that dies or runs out of time shows no broken guarantee.
        let is_caught = failure.as_ref().is_some_and(|failure| !failure.contains("its process died"));
        println!("{name}\n  {}{}", if is_caught { "" } else { "NOT NOTICED " }, failure.unwrap_or_default());
        unnoticed += usize::from(!is_caught);
    }
    ensure!(unnoticed == 0, "the loss of {unnoticed} went unnoticed");
    Ok(())
}

/// Brings the copy up to date, builds its simulation, and returns the names of its choices.
fn build(target: &Path) -> Result<Vec<String>> {
    let (root, copy) = (Path::new(env!("CARGO_MANIFEST_DIR")).join(".."), target.join("sabotage"));
    let files = output_of(
        Command::new("git")
            .args(["ls-files", "--cached", "--others", "--exclude-standard"])
            .current_dir(&root),
    )?;
    let mut names = Vec::new();
    for file in files.lines().filter(|file| root.join(file).is_file()) {
        let bytes = match String::from_utf8(fs::read(root.join(file))?) {
            Ok(text) => rewrite(file, text, &mut names)?.into_bytes(),
            Err(other) => other.into_bytes(),
        };
        let to = copy.join(file);
        if !fs::read(&to).is_ok_and(|old| old == bytes) {
            fs::create_dir_all(to.parent().unwrap_or(&to)).and_then(|()| fs::write(to, bytes))?;
        }
    }
    let mut cargo = Command::new(std::env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    cargo.args(["build", "--quiet", "--release", "--bin", "lancer-sim-sabotaged", "--target-dir"]);
    let built = cargo.arg(target).current_dir(copy).output()?;
    ensure!(built.status.success(), "{}", String::from_utf8_lossy(&built.stderr));
    Ok(names)
}

/// A file of the copy. The names of its choices are added to `names`.
fn rewrite(file: &str, mut text: String, names: &mut Vec<String>) -> Result<String> {
    let mut is_gone = |name: String| {
        names.push(name);
        format!("std::env::var(\"LANCER_GONE\").is_ok_and(|gone| gone == \"{}\")", names.len() - 1)
    };
    let file = match file {
        // Under other names, so that Cargo never takes what is built here for the real thing.
        "Cargo.toml" => {
            return Ok(text.replacen(
                &format!("\"{}\"", env!("CARGO_PKG_VERSION")),
                "\"0.0.0-sabotaged\"",
                1,
            ));
        }
        "sim/Cargo.toml" => return Ok(text.replace("lancer-sim", "lancer-sim-sabotaged")),
        "crates/lancer-catalog/src/lib.rs" => return Ok(text.replace("$sql:literal", "$sql:expr")),
        _ => file.trim_start_matches("crates/"),
    };
    if SYNCING.iter().any(|place| file.starts_with(place)) && !file.contains("tests") {
        let choose = |(line, number): (&str, usize)| {
            let is_call = !["use ", "pub ", "//"].iter().any(|start| line.trim_start().starts_with(start));
            let Some((sync, choice)) = SYNCS.iter().find(|(sync, _)| is_call && line.contains(sync)) else {
                return format!("{line}\n");
            };
            let whole = Some(format!("lancer_tasks::{sync}")).filter(|whole| line.contains(whole));
            let (sync, choice) = whole.map_or((sync.to_string(), choice.to_string()), |whole| {
                (whole.clone(), choice.replace(sync, &whole))
            });
            line.replace(
                &sync,
                &choice.replace("GONE", &is_gone(format!("{file}:{number}: {}", line.trim()))),
            ) + "\n"
        };
        text = text.lines().zip(1..).map(choose).collect();
    }
    for [what, _, fence, without] in FENCES.iter().filter(|fence| fence[1] == file) {
        let at = text.find(fence).with_context(|| format!("{file} no longer has `{fence}`"))?;
        let condition = is_gone(format!("{file}: {what}"));
        if file.starts_with("lancer-catalog") {
            // A constant cannot ask for a variable, so it becomes a function.
            let literal = text[..at].rfind('"').unwrap_or(at)..=at + text[at..].find('"').unwrap_or(0);
            let whole = &text[literal.clone()];
            let choice = format!("if {condition} {{ {} }} else {{ {whole} }}", whole.replace(fence, without));
            text.replace_range(literal, &choice);
            text = text
                .replace("const PRAGMAS: &str =", "const PRAGMAS: fn() -> &'static str = ||")
                .replace("&[WRITER_PRAGMAS, PRAGMAS]", "vec![WRITER_PRAGMAS, PRAGMAS()].leak()")
                .replace("&[PRAGMAS]", "vec![PRAGMAS()].leak()");
        } else {
            text.replace_range(
                at..at + fence.len(),
                &format!("(if {condition} {{ {without} }} else {{ {fence} }})"),
            );
        }
    }
    Ok(text)
}
