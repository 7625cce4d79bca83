//! Writes `docs/cli.md` from the commands' own help, and fails if that changed it.

use std::fmt::Write;

use clap::{Arg, Command, CommandFactory};

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/cli.md");

#[test]
fn the_reference_is_current() {
    let mut program = crate::Arguments::command().disable_help_subcommand(true);
    program.build();
    let mut page = "# CLI reference\n\n<!-- `make test` writes this page from the program's help. -->\n\n".to_owned();
    page += "Durations read `500ms`, `30s`, `10m` or `2h`, and sizes `64KiB` or `1GB`. `none` clears a limit.\n";
    page += "Data goes to stdout, and progress and advice to stderr.\n\n";
    write!(
        page,
        "```text\n{}\n```\n\n## Commands\n\n| Command | What it does |\n|---|---|\n",
        crate::exit::HELP
    )
    .unwrap();
    for command in program.get_subcommands() {
        writeln!(
            page,
            "| [`{0}`](#latchq-{0}) | {1} |",
            command.get_name(),
            command.get_about().unwrap()
        )
        .unwrap();
    }
    page += "\n## Options of every command\n";
    options(
        &mut page,
        program.get_arguments().filter(|argument| argument.is_global_set()),
    );
    for command in program.get_subcommands_mut() {
        section(&mut page, command, "##");
    }

    if std::fs::read_to_string(PAGE).ok().as_ref() != Some(&page) {
        std::fs::write(PAGE, page).unwrap();
        panic!("docs/cli.md was out of date, and has been rewritten; commit it");
    }
}

fn section(page: &mut String, command: &mut Command, level: &str) {
    writeln!(
        page,
        "\n{level} {}\n\n{}.",
        command.get_bin_name().unwrap(),
        command.get_about().unwrap()
    )
    .unwrap();
    if command.has_subcommands() {
        for subcommand in command.get_subcommands_mut() {
            section(page, subcommand, "###");
        }
        return;
    }
    let usage = command.render_usage().to_string();
    writeln!(page, "\n```text\n{}\n```", usage.trim_start_matches("Usage: ")).unwrap();
    let own = |argument: &&Arg| !argument.is_global_set() && !argument.is_hide_set() && argument.get_id() != "help";
    options(page, command.get_arguments().filter(own));
    if let Some(notes) = command.get_after_help() {
        writeln!(page, "\n```text\n{notes}\n```").unwrap();
    }
}

fn options<'a>(page: &mut String, arguments: impl Iterator<Item = &'a Arg>) {
    for (index, argument) in arguments.enumerate() {
        if index == 0 {
            *page += "\n| Argument | Meaning |\n|---|---|\n";
        }
        let mut meaning = argument.get_help().map(|help| format!("{help}.")).unwrap_or_default();
        if argument.get_action().takes_values() {
            let choices: Vec<_> = argument
                .get_possible_values()
                .iter()
                .map(|it| it.get_name().to_owned())
                .collect();
            if !choices.is_empty() && !choices.contains(&"true".to_owned()) {
                write!(meaning, " One of {}.", choices.join(", ")).unwrap();
            }
            for default in argument.get_default_values() {
                write!(meaning, " Default: `{}`.", default.display()).unwrap();
            }
        }
        if let Some(variable) = argument.get_env() {
            write!(meaning, " Or set `{}`.", variable.display()).unwrap();
        }
        let [name, meaning] = [argument.to_string(), meaning].map(|cell| cell.trim().replace('|', "\\|"));
        writeln!(page, "| `{name}` | {meaning} |").unwrap();
    }
}
