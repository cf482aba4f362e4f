use clap::Parser;

use super::Cli;

#[test]
fn each_command_in_the_manual_parses() {
    let pages = std::fs::read_dir("docs").unwrap().map(|entry| entry.unwrap().path());
    let pages = pages.chain(["README.md".into()]).filter(|path| path.extension().unwrap() == "md");
    let mut count = 0;
    for page in pages {
        let text = std::fs::read_to_string(&page).unwrap().replace("\\\n", " ");
        let blocks = text.split("```sh\n").skip(1).map(|rest| rest.split("```").next().unwrap());
        for line in blocks.flat_map(str::lines) {
            // What is substituted is an id, and a command of its own.
            let words = shell_words::split(&line.replace("$(", "1 && ").replace(')', ""))
                .unwrap_or_default();
            for command in words.split(|word| ["|", "&&", ">", "<", "&"].contains(&word.as_str())) {
                let Some(at) = command.iter().take(3).position(|word| word == "rota") else {
                    continue;
                };
                // So is each variable.
                let words = command[at..].iter().map(|word| {
                    word.split_once('$').map_or(word.clone(), |(head, _)| format!("{head}1"))
                });
                if let Err(error) = Cli::try_parse_from(words) {
                    assert!(!error.use_stderr(), "{}: {line}\n{error}", page.display());
                }
                count += 1;
            }
        }
    }
    assert!(count > 50, "{count}");
}

#[test]
fn each_commands_own_help_has_its_summary() {
    let summaries = |cli: &clap::Command| {
        Vec::from_iter(cli.get_subcommands().map(|it| it.get_about().map(ToString::to_string)))
    };
    let mut cli = <Cli as clap::CommandFactory>::command();
    let listed = summaries(&cli);
    cli.build();
    assert_eq!(summaries(&cli)[..listed.len()], listed);
}
