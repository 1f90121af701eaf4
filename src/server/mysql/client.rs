//! One client's session, and the way of its statements through it.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use datafusion::common::Result;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::Token;
use futures::TryStreamExt;
use mysql_common::constants::StatusFlags;
use tokio::runtime::Handle;
use tokio::sync::mpsc;

use super::error::{INTERRUPTED, NO_CONNECTION, NOT_ROLLED_BACK, SYNTAX, SqlResult};
use super::processes::{Process, Processes};
use super::rows::{RowFormat, encode};
use super::settings::Settings;
use super::show::ShowStatement;
use super::wire::{Packet, SessionStatus};
use super::{columns, information_schema, settings};
use crate::dialect::{self, Words};
use crate::frontend::{ScriptItem, number_parameters, split_script};
use crate::server::host::Host;
use crate::server::load::Loads;
use crate::server::logins::Role;
use crate::session::{BehaviorSession, LateNotices, Outcome};

/// A longer statement is none of the server's own, and is left to the session and its limits.
const MOST_OWN_BYTES: usize = 4 << 10;

pub type Output = mpsc::Sender<Vec<Packet>>;

/// What all connections share.
pub struct Shared {
    pub host: Arc<Host>,
    pub loads: Loads,
    pub processes: Processes,
    /// Where statements run.
    pub runtime: Handle,
}

pub struct Client {
    pub shared: Arc<Shared>,
    pub process: Arc<Process>,
    pub session: BehaviorSession,
    state: Mutex<ClientState>,
}

#[derive(Default)]
struct ClientState {
    settings: Settings,
    /// Each statement commits by itself. This only remembers what ROLLBACK would have to undo.
    transaction: Option<Transaction>,
    /// Of the last statement.
    notices: Vec<String>,
}

#[derive(Default)]
struct Transaction {
    has_written: bool,
}

impl Client {
    pub fn new(shared: Arc<Shared>, process: Arc<Process>) -> SqlResult<Self> {
        let session = shared.host.session(process.role)?;
        information_schema::install(session.context())?;
        settings::start(&session, &process, &shared.host.limits);
        process.activity().database = session.current_database();
        Ok(Self { shared, process, session, state: Mutex::default() })
    }

    /// A new session in the same database.
    pub fn fresh(&self) -> SqlResult<Self> {
        let fresh = Self::new(self.shared.clone(), self.process.clone())?;
        let current = self.session.context().copied_config().options().catalog.clone();
        fresh.session.context().state_ref().write().config_mut().options_mut().catalog = current;
        Ok(fresh)
    }

    fn state(&self) -> MutexGuard<'_, ClientState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn status(&self) -> SessionStatus {
        let (state, mut flags) = (self.state(), StatusFlags::empty());
        flags.set(StatusFlags::SERVER_STATUS_AUTOCOMMIT, !state.settings.commits_by_hand);
        flags.set(StatusFlags::SERVER_STATUS_IN_TRANS, state.transaction.is_some());
        // Drivers escape their parameters by this.
        let escapes = self.session.sql_mode().backslash_escapes;
        flags.set(StatusFlags::SERVER_STATUS_NO_BACKSLASH_ESCAPES, !escapes);
        SessionStatus { flags, warnings: state.notices.len().try_into().unwrap_or(u16::MAX) }
    }

    pub fn time_limit(&self) -> Duration {
        let most = self.shared.host.limits.query_time;
        self.state().settings.time_limit.map_or(most, |own| own.min(most))
    }

    fn end_transaction(&self) -> Option<Transaction> {
        let mut state = self.state();
        state.settings.is_read_only_once = false;
        state.transaction.take()
    }

    pub fn roll_back(&self) -> SqlResult<()> {
        match self.end_transaction() {
            Some(Transaction { has_written: true }) => Err(NOT_ROLLED_BACK
                .says("nothing was rolled back: each statement commits when it ends")),
            _ => Ok(()),
        }
    }

    /// The reply to a request to prepare `sql`.
    pub async fn describe(&self, sql: &str, id: u32) -> SqlResult<Vec<Packet>> {
        let (numbered, names) = number_parameters(sql, self.session.sql_mode())?;
        let parameters = names.iter().filter(|name| *name == "?").count();
        let _turn = self.shared.host.turn().await?;
        // Some statements can be planned only with their values, and each run declares its columns.
        let planned = self.session.prepare(&numbered).await.ok();
        let fields = planned.map(|planned| planned.columns().fields().clone()).unwrap_or_default();
        let fields = dialect::as_written(&fields, sql, self.session.sql_mode());
        Ok(columns::of_prepared(id, parameters, &fields, self.status()))
    }

    /// Sends all of the reply to `output` but its end.
    pub async fn run(
        &self,
        sql: &str,
        format: RowFormat,
        is_script: bool,
        output: Output,
    ) -> SqlResult<Vec<Packet>> {
        let mut items = vec![ScriptItem::Sql(sql)];
        if is_script && sql.contains(';') {
            items = split_script(sql, self.session.sql_mode()).0;
        }
        for (at, item) in items.iter().enumerate() {
            let ScriptItem::Sql(sql) = item else {
                return Err(SYNTAX.says("backslash commands are for the shell"));
            };
            let is_last = at + 1 == items.len();
            let end = self.run_statement(sql, format, is_last, &output).await?;
            if is_last {
                return Ok(end);
            }
            send(&output, end).await?;
        }
        Ok(vec![self.status().ok(0)])
    }

    async fn run_statement(
        &self,
        sql: &str,
        format: RowFormat,
        is_last: bool,
        output: &Output,
    ) -> SqlResult<Vec<Packet>> {
        let status = || {
            let mut status = self.status();
            status.flags.set(StatusFlags::SERVER_MORE_RESULTS_EXISTS, !is_last);
            status
        };
        let tokens = self.tokens_of(sql);
        // So that a client can connect and kill a query while the server is full.
        let _turn = match tokens.as_deref().is_some_and(is_light) {
            true => None,
            false => Some(self.shared.host.turn().await?),
        };
        let own = match tokens {
            Some(tokens) => self.own_statement(tokens).await?,
            None => None,
        };
        let (outcome, late_notices) = match own {
            Some(outcome) => (outcome, None),
            None => self.execute(&information_schema::with_exact_case(sql)).await?,
        };
        Ok(match outcome {
            Outcome::Done => vec![status().ok(0)],
            Outcome::Count(count) => vec![status().ok(count)],
            Outcome::Rows(rows) => {
                let fields =
                    dialect::as_written(rows.schema().fields(), sql, self.session.sql_mode());
                let head = columns::of_result(&fields, status());
                let mut unsent = self.stream(rows, head, format, output).await?;
                self.state().notices.extend(late_notices.iter().flat_map(LateNotices::get));
                unsent.push(status().eof());
                unsent
            }
        })
    }

    /// The head waits for the first rows, so that an early error comes alone. Gives what is unsent.
    async fn stream(
        &self,
        mut rows: SendableRecordBatchStream,
        mut unsent: Vec<Packet>,
        format: RowFormat,
        output: &Output,
    ) -> SqlResult<Vec<Packet>> {
        let zone = self.session.time_zone();
        let mut wanted = self.state().settings.most_rows.unwrap_or(usize::MAX);
        while wanted > 0
            && let Some(batch) = rows.try_next().await?
        {
            let batch = batch.slice(0, batch.num_rows().min(wanted));
            wanted -= batch.num_rows();
            unsent.extend(encode(&batch, format, &zone)?);
            send(output, std::mem::take(&mut unsent)).await?;
        }
        Ok(unsent)
    }

    async fn execute(&self, sql: &str) -> SqlResult<(Outcome, Option<LateNotices>)> {
        let settings = self.state().settings;
        let only_reads = settings.is_read_only || settings.is_read_only_once;
        let session = if only_reads { self.session.read_only() } else { self.session.clone() };
        let may_write = self.process.role == Role::Root && !only_reads;
        if let Some(outcome) = self.shared.loads.execute(&session, sql, may_write).await? {
            return Ok((outcome, None));
        }
        let reply = session.execute(sql, Vec::new()).await?;
        self.process.activity().database = session.current_database();
        let mut state = self.state();
        state.notices = reply.notices;
        let is_open = state.settings.commits_by_hand || state.transaction.is_some();
        if is_open && matches!(reply.outcome, Outcome::Count(_)) {
            state.transaction.get_or_insert_default().has_written = true;
        }
        Ok((reply.outcome, Some(reply.late_notices)))
    }

    /// Those of a statement that may be the server's own, without spaces or a last semicolon.
    fn tokens_of(&self, sql: &str) -> Option<Vec<Token>> {
        if sql.len() > MOST_OWN_BYTES {
            return None;
        }
        // MySQL runs what stands in such a comment, after the version number.
        let hidden = sql.trim().strip_prefix("/*!").and_then(|rest| rest.strip_suffix("*/"));
        let sql = hidden.map_or(sql, |rest| rest.trim_start_matches(|c: char| c.is_ascii_digit()));
        let (tokens, is_whole) = dialect::tokens(sql, self.session.sql_mode());
        let mut tokens = Vec::from_iter(tokens.into_iter().filter_map(|token| match token.token {
            Token::Whitespace(_) => None,
            Token::DoubleQuotedString(text) => Some(Token::SingleQuotedString(text)),
            other => Some(other),
        }));
        tokens.pop_if(|last| *last == Token::SemiColon);
        is_whole.then_some(tokens)
    }

    /// Runs a statement that is about the connection or the server, or that MySQL answers otherwise.
    async fn own_statement(&self, tokens: Vec<Token>) -> SqlResult<Option<Outcome>> {
        let parser = || Parser::new(&GenericDialect).with_tokens(tokens.clone());
        let (is_control, show) =
            (self.control(&mut parser())?, ShowStatement::parse(&mut parser())?);
        let notices = std::mem::take(&mut self.state().notices);
        if let Some(show) = show {
            let processes = self.shared.processes.seen_by(self.process.role);
            return Ok(Some(Outcome::Rows(show.run(&self.session, &processes, &notices).await?)));
        }
        let Some(assignments) = settings::parse(&mut parser(), &self.session)? else {
            return Ok(is_control.then_some(Outcome::Done));
        };
        for assignment in assignments {
            let old = self.state().settings;
            let new = assignment.apply(old, &self.session).await?;
            let mut state = self.state();
            state.settings = new;
            state.transaction.take_if(|_| old.commits_by_hand && !new.commits_by_hand);
        }
        Ok(Some(Outcome::Done))
    }

    /// Runs KILL and the statements of transactions. False for any other.
    fn control(&self, parser: &mut Parser) -> SqlResult<bool> {
        let end = |parser: &mut Parser| -> Result<()> {
            parser.words("WORK");
            Ok(parser.expect_token(&Token::EOF).map(drop)?)
        };
        if parser.words("BEGIN") || parser.words("START TRANSACTION") {
            let is_read_only = !parser.words("READ WRITE") && parser.words("READ ONLY");
            end(parser)?;
            let mut state = self.state();
            let was_asked = state.transaction.is_none() && state.settings.is_read_only_once;
            state.settings.is_read_only_once = is_read_only || was_asked;
            state.transaction = Some(Transaction::default());
        } else if parser.words("COMMIT") {
            end(parser)?;
            self.end_transaction();
        } else if parser.words("ROLLBACK") {
            end(parser)?;
            self.roll_back()?;
        } else if parser.words("KILL") {
            let is_query = !parser.words("CONNECTION") && parser.words("QUERY");
            let id = parser.parse_literal_uint()?;
            end(parser)?;
            let seen = self.shared.processes.seen_by(self.process.role);
            match seen.iter().find(|process| u64::from(process.id) == id) {
                Some(process) if is_query => process.kill_query.notify_waiters(),
                Some(process) => process.kill_connection.notify_one(),
                None => return Err(NO_CONNECTION.says(format!("you have no connection {id}"))),
            }
        } else {
            return Ok(parser.peek_token_ref().token == Token::EOF);
        }
        Ok(true)
    }
}

/// Whether the statement reads no table.
fn is_light(tokens: &[Token]) -> bool {
    use Keyword::*;
    let mut keywords = tokens.iter().filter_map(|token| match token {
        Token::Word(word) => Some(word.keyword),
        _ => None,
    });
    matches!(
        keywords.next(),
        Some(SELECT | SET | SHOW | USE | KILL | BEGIN | START | COMMIT | ROLLBACK)
    ) && keywords.all(|keyword| !matches!(keyword, FROM | PARTITIONS))
}

async fn send(output: &Output, packets: Vec<Packet>) -> SqlResult<()> {
    output.send(packets).await.map_err(|_| INTERRUPTED.says("the client has left"))
}
