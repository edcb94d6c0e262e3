//! The commands as `--help` shows them: grouped by job, and each with an example.

use clap::Command;
use clap::builder::styling::Style;

/// Each group's title, and an example of each of its commands.
const GROUPS: [(&str, &[&str]); 8] = [
    ("Start", &["serve --demo", "send web access.log", "apply streams/", "status"]),
    (
        "Explore events",
        &[
            "tail web --where 'status >= 500'",
            "search timeout --since 1h",
            "query 'select status, count(*) from web group by 1'",
            "patterns app.log",
        ],
    ),
    (
        "Manage streams",
        &[
            "get web",
            "schema web",
            "validate streams/",
            "templates get web",
            "transform web.yaml access.log",
            "delete web",
        ],
    ),
    (
        "Watch data quality",
        &[
            "results web",
            "alerts web",
            "backtest web.yaml",
            "silence web --for 2h",
            "expected web 'nulls in user_id'",
            "receivers test oncall",
            "report --day today",
        ],
    ),
    (
        "Work on files and tables, with no server",
        &[
            "check rules.yaml orders.csv",
            "profile orders.csv",
            "test tests.yaml",
            "import contract.yaml",
            "sync postgres://db/shop --table orders --to lake/orders",
        ],
    ),
    (
        "Control delivery",
        &[
            "audit web --verify",
            "flush web",
            "wait web --hour 2026-12-01T08",
            "pause web",
            "resume web",
            "dead-letters list web",
            "quarantine list web",
            "erase web --where 'user_id = 7'",
        ],
    ),
    (
        "Control access",
        &[
            "login --server https://logs.example.com:7070",
            "logout",
            "token create shipper --scope ingest",
            "audit-log web --since 7d",
        ],
    ),
    (
        "Operate",
        &[
            "agents web",
            "backup /backups/monday",
            "restore /backups/monday",
            "migrate --catalog postgres://db/lancer --buffer kafka://broker:9092",
            "influx-proxy --backend http://a:8086 http://b:8086",
            "completions bash",
        ],
    ),
];

/// Adds the groups and the examples to the program's help. Clap can only list commands under one heading.
pub fn grouped(mut program: Command) -> Command {
    let (heading, bold, mut list) = (Style::new().bold().underline(), Style::new().bold(), String::new());
    for (title, examples) in GROUPS {
        list += &format!("{heading}{title}:{heading:#}\n");
        for example in examples {
            let name = example.split(' ').next().unwrap_or_default();
            program = program.mut_subcommand(name, |command| {
                let about = command.get_about().map(ToString::to_string).unwrap_or_default();
                list += &format!("  {bold}{name:<13}{bold:#} {about}\n");
                let notes = command.get_after_help().map(|notes| format!("{notes}\n\n")).unwrap_or_default();
                command.after_help(format!("{notes}Example: lancer {example}"))
            });
        }
        list.push('\n');
    }
    program.help_template(format!(
        "{{about-with-newline}}\n{{usage-heading}} {{usage}}\n\n{list}{heading}Options:{heading:#}\n{{options}}{{after-help}}"
    ))
}

#[test]
fn every_command_is_in_one_group_and_its_example_is_valid() {
    use clap::CommandFactory;
    let program = crate::Cli::command();
    let mut named = Vec::new();
    for example in GROUPS.into_iter().flat_map(|(_, examples)| examples) {
        let words = |(at, part): (usize, &'static str)| {
            if at % 2 == 1 { vec![part] } else { part.split_whitespace().collect() }
        };
        let words = Vec::from_iter(example.split('\'').enumerate().flat_map(words));
        if let Err(error) = program.clone().try_get_matches_from(["lancer"].iter().chain(&words)) {
            panic!("lancer {example}: {error}");
        }
        named.push(words[0]);
    }
    let mut all = Vec::from_iter(
        program.get_subcommands().filter(|command| !command.is_hide_set()).map(Command::get_name),
    );
    all.sort_unstable();
    named.sort_unstable();
    assert_eq!(named, all);
}
