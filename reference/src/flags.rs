//! The page of a program's commands and flags.

use clap::{Arg, Command};

use crate::{NOTICE, cell};

pub(crate) fn page(mut program: Command) -> String {
    program = program.disable_help_subcommand(true);
    program.build();
    let mut page = format!("# {}\n\n{NOTICE}\n", program.get_name());
    section(&mut program, &mut page, true);
    page
}

/// A flag that all commands have is shown once, at the top.
fn section(command: &mut Command, page: &mut String, is_top: bool) {
    let about = command.get_about().map(ToString::to_string).unwrap_or_default();
    let usage = command.render_usage().to_string().replace("Usage: ", "").replace("\n       ", "\n");
    *page += &format!("\n{}.\n\n```text\n{usage}\n```\n", about.trim_end_matches('.'));
    let notes = command.get_after_help().map(ToString::to_string).unwrap_or_default();
    if let Some((_, example)) = notes.split_once("Example: ") {
        *page += &format!("\nExample: `{example}`\n");
    }
    let is_shown = |flag: &&Arg| {
        !flag.is_hide_set()
            && !["help", "version"].contains(&flag.get_id().as_str())
            && (is_top || !flag.is_global_set())
    };
    let rows: Vec<_> = command.get_arguments().filter(is_shown).filter_map(row).collect();
    if !rows.is_empty() {
        *page += &format!("\n| argument | variable | meaning |\n|---|---|---|\n{}", rows.concat());
    }
    for command in command.get_subcommands_mut().filter(|command| !command.is_hide_set()) {
        *page += &format!("\n## {}\n", command.get_bin_name().unwrap_or_default());
        section(command, page, false);
    }
}

/// `None` if the usage says all that there is to say.
fn row(flag: &Arg) -> Option<String> {
    let mut meaning = Vec::from_iter(flag.get_help().map(ToString::to_string));
    if flag.get_action().takes_values() {
        let values = flag.get_possible_values().into_iter().filter(|value| !value.is_hide_set());
        let values = Vec::from_iter(values.map(|value| value.get_name().to_owned()));
        let defaults = Vec::from_iter(flag.get_default_values().iter().map(|value| value.to_string_lossy()));
        meaning.extend((!values.is_empty()).then(|| format!("[one of: {}]", values.join(", "))));
        meaning.extend((!defaults.is_empty()).then(|| format!("[default: {}]", defaults.join(", "))));
    }
    let short = flag.get_short().map(|short| format!("`-{short}`, ")).unwrap_or_default();
    let variable = flag.get_env().map(|name| format!("`{}`", name.display())).unwrap_or_default();
    (!meaning.is_empty() || !flag.is_positional()).then(|| {
        format!("| {short}`{}` | {variable} | {} |\n", cell(&flag.to_string()), cell(&meaning.join(" ")))
    })
}
