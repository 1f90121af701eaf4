//! `behavior-cli`: a SQL shell with the behaviour functions.

mod args;
mod command;
mod output;
mod prompt;
mod script;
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
    let mut scripts = args.command.clone();
    for path in &args.file {
        let named = |error| io::Error::other(format!("{}: {error}", path.display()));
        scripts.push(std::fs::read_to_string(path).map_err(named)?);
    }
    if scripts.is_empty() && io::stdin().is_terminal() {
        return prompt::run(Shell::new(args, true)?);
    }
    if scripts.is_empty() {
        scripts.push(io::read_to_string(io::stdin())?);
    }
    let mut shell = Shell::new(args, false)?;
    scripts.iter().try_for_each(|script| shell.run(script))
}
