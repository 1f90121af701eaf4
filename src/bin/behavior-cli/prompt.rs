//! The interactive prompt: line editing, history and completion.

use std::collections::BTreeSet;

use datafusion::common::utils::quote_identifier;
use datafusion::execution::FunctionRegistry;
use datafusion::prelude::SessionContext;
use datafusion_behavior::frontend::split_script;
use rustyline::completion::{Completer, extract_word};
use rustyline::error::ReadlineError;
use rustyline::highlight::Highlighter;
use rustyline::hint::Hinter;
use rustyline::validate::{ValidationContext, ValidationResult, Validator};
use rustyline::{CompletionType, Config, Context, Editor, Helper};

use crate::script;
use crate::shell::Shell;
use crate::stop::{Stop, report};

impl From<ReadlineError> for Stop {
    fn from(error: ReadlineError) -> Self {
        Self::Failed(error.to_string())
    }
}

pub fn run(shell: &mut Shell) -> Result<(), Stop> {
    let config = Config::builder().completion_type(CompletionType::List).max_history_size(1_000)?;
    let mut editor = Editor::with_config(config.build())?;
    editor.set_helper(Some(SqlHelper(shell.session.context().clone())));
    // The prompt works without a history: there is none at first, and a home may be read-only.
    let history = dirs::home_dir().map(|home| home.join(".behavior_history"));
    let _ = history.as_ref().map(|path| editor.load_history(path));
    if !shell.quiet {
        report(concat!("behavior-cli ", env!("CARGO_PKG_VERSION"), r". Type \? for help."));
    }
    loop {
        let text = match editor.readline("> ") {
            Ok(text) => text,
            Err(ReadlineError::Interrupted) => continue,
            Err(ReadlineError::Eof) => return Ok(()),
            Err(error) => return Err(error.into()),
        };
        if is_farewell(&text) {
            return Ok(());
        }
        editor.add_history_entry(datafusion_behavior::redact(&text))?;
        let _ = history.as_ref().map(|path| editor.append_history(path));
        match script::run(shell, &text, None) {
            Ok(()) => {}
            Err(Stop::Quit) => return Ok(()),
            Err(stop) => report(stop),
        }
    }
}

fn is_farewell(text: &str) -> bool {
    matches!(text.trim().trim_end_matches(';').to_lowercase().as_str(), "exit" | "quit")
}

struct SqlHelper(SessionContext);

impl SqlHelper {
    fn names(&self) -> BTreeSet<String> {
        let context = &self.0;
        let mut names: BTreeSet<_> =
            [context.udfs(), context.udafs(), context.udwfs()].into_iter().flatten().collect();
        let config = context.copied_config();
        if let Some(catalog) = context.catalog(&config.options().catalog.default_catalog) {
            for name in catalog.schema_names() {
                names.extend(catalog.schema(&name).iter().flat_map(|schema| schema.table_names()));
                names.insert(name);
            }
        }
        names
    }
}

impl Completer for SqlHelper {
    type Candidate = String;

    fn complete(
        &self,
        line: &str,
        end: usize,
        _: &Context,
    ) -> rustyline::Result<(usize, Vec<String>)> {
        let (start, word) = extract_word(line, end, None, |c| !c.is_alphanumeric() && c != '_');
        let word = word.to_lowercase();
        let fits = |name: &String| !word.is_empty() && name.to_lowercase().starts_with(&word);
        let names = self.names().into_iter().filter(fits);
        Ok((start, names.map(|name| quote_identifier(&name).into_owned()).collect()))
    }
}

impl Validator for SqlHelper {
    fn validate(&self, context: &mut ValidationContext) -> rustyline::Result<ValidationResult> {
        let complete = is_farewell(context.input()) || split_script(context.input()).1;
        Ok(if complete { ValidationResult::Valid(None) } else { ValidationResult::Incomplete })
    }
}

impl Hinter for SqlHelper {
    type Hint = String;
}

impl Highlighter for SqlHelper {}

impl Helper for SqlHelper {}
