//! `behavior-cli`: a SQL shell with the behaviour functions.

mod args;
mod command;
mod output;
mod plot;
mod prompt;
mod script;
mod service;
mod shell;

use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;

use clap::Parser;

use args::Args;
use shell::{Shell, Stop};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Like `eprintln!`, which panics when standard error is closed.
fn report(message: impl std::fmt::Display) {
    let _ = writeln!(io::stderr(), "{message}");
}

fn main() -> ExitCode {
    match run(&Args::parse()) {
        Ok(()) | Err(Stop::Quit) => ExitCode::SUCCESS,
        Err(stop) => {
            report(&stop);
            ExitCode::from(if matches!(stop, Stop::Cancelled) { 130 } else { 1 })
        }
    }
}

fn run(args: &Args) -> Result<(), Stop> {
    if let Some(service) = &args.service {
        return service::run(service.clone());
    }
    let reads_input = args.command.is_empty() && args.file.is_empty();
    let interactive = reads_input && io::stdin().is_terminal();
    let mut shell = Shell::new(args, interactive)?;
    let outcome = match (interactive, reads_input) {
        (true, _) => prompt::run(&mut shell),
        (_, true) => shell.run_input(),
        _ => run_scripts(&mut shell, args),
    };
    shell.close();
    outcome
}

fn run_scripts(shell: &mut Shell, args: &Args) -> Result<(), Stop> {
    args.command.iter().try_for_each(|script| shell.run(script, None))?;
    args.file.iter().try_for_each(|path| {
        let name = path.display().to_string();
        let script = std::fs::read_to_string(path)
            .map_err(|error| Stop::Failed(format!("{name}: {error}")))?;
        shell.run(&script, Some(&name))
    })
}
