//! One connection's statements and portals.
//!
//! Each query sees its own snapshot, and none changes anything. So a transaction is only a status that the client is told.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures::SinkExt;
use lancer_auth::Caller;
use lancer_model::api::RowsLine;
use lancer_query::postgres::{Binding, SETTINGS, Statement, Type, statements};
use lancer_tasks::lock;
use pgwire::messages::data::{NoData, ParameterDescription};
use pgwire::messages::extendedquery::{
    Bind, BindComplete, CloseComplete, Parse, ParseComplete, PortalSuspended,
};
use pgwire::messages::response::{CommandComplete, EmptyQueryResponse, ReadyForQuery, TransactionStatus};
use pgwire::messages::startup::{Authentication, BackendKeyData, ParameterStatus, SecretKey};
use pgwire::messages::{PgWireBackendMessage as Out, PgWireFrontendMessage as In};
use tokio::sync::Notify;

use crate::results::{Columns, Results, description, is_binary};
use crate::wire::{self, Failure, Result, Wire};
use crate::{Server, parameters, values};

/// The most prepared statements, total statement text and portals that one connection keeps.
const MAX_STATEMENTS: usize = 1000;
const MAX_STATEMENT_BYTES: usize = 8 << 20;
const MAX_PORTALS: usize = 8;
/// Longer than a query may run. A client that takes longer has stopped reading.
const MAX_ANSWER_TIME: Duration = Duration::from_secs(600);

struct Prepared {
    statement: Statement,
    /// The types of its parameters.
    types: Vec<u32>,
    /// The result columns that were last described to the client.
    columns: Option<Columns>,
}

/// A statement with its parameters.
#[derive(Default)]
struct Portal {
    statement: Statement,
    /// The name that it was prepared under.
    prepared: Option<String>,
    binding: Binding,
    /// Which columns are wanted in binary.
    codes: Vec<i16>,
    results: Option<Results>,
}

struct Session<'a> {
    server: &'a Server,
    wire: Wire,
    caller: Caller,
    prepared: HashMap<String, Prepared>,
    portals: HashMap<String, Portal>,
    is_in_transaction: bool,
}

/// Serves an authenticated caller, until they leave or their token is revoked.
pub(crate) async fn run(server: &Server, wire: Wire, caller: Caller) -> io::Result<()> {
    let (key, canceller) = (getrandom::u64().map_err(io::Error::other)?, Arc::new(Notify::new()));
    let key = ((key >> 33) as i32, key as i32);
    lock(&server.cancellers).insert(key, canceller.clone());
    let (revoked, (prepared, portals)) = (server.access.clone().revoked(caller.clone()), Default::default());
    let mut session = Session { server, wire, caller, prepared, portals, is_in_transaction: false };
    let outcome = tokio::select! {
        outcome = session.converse(key, &canceller) => outcome.map(|()| None),
        denial = revoked => Ok(Some(denial)),
    };
    lock(&server.cancellers).remove(&key);
    match outcome? {
        Some(denial) => {
            tokio::time::timeout(
                Duration::from_secs(5),
                session.wire.send(wire::fatal("28P01", &denial.to_string())),
            )
            .await?
        }
        None => Ok(()),
    }
}

fn unknown(state: &'static str, what: &str, name: &str) -> Failure {
    Failure::Told(state, format!("there is no {what} \"{name}\""))
}

/// The tag of a statement that is about the session, and so has no rows.
fn tag_of(statement: &Statement) -> Option<&'static str> {
    Some(match statement.words.first()?.as_str() {
        "begin" | "start" => "BEGIN",
        "commit" | "end" => "COMMIT",
        "rollback" | "abort" => "ROLLBACK",
        "savepoint" => "SAVEPOINT",
        "release" => "RELEASE",
        "set" => "SET",
        "reset" => "RESET",
        "unlisten" => "UNLISTEN",
        "close" => "CLOSE CURSOR",
        "discard" => "DISCARD ALL",
        "deallocate" => "DEALLOCATE",
        _ => return None,
    })
}

impl Session<'_> {
    async fn converse(&mut self, (pid, secret): (i32, i32), canceller: &Notify) -> io::Result<()> {
        self.wire.feed(Out::Authentication(Authentication::Ok)).await?;
        for (name, value) in &SETTINGS[..8] {
            self.wire
                .feed(Out::ParameterStatus(ParameterStatus::new(name.to_string(), value.to_string())))
                .await?;
        }
        self.wire.feed(Out::BackendKeyData(BackendKeyData::new(pid, SecretKey::I32(secret)))).await?;
        self.be_ready().await?;
        let mut awaits_sync = false;
        loop {
            match tokio::time::timeout(self.server.idle, wire::receive(&mut self.wire)).await?? {
                None | Some(In::Terminate(_)) => return Ok(()),
                Some(message) if awaits_sync && !matches!(message, In::Sync(_)) => {}
                Some(message) => {
                    awaits_sync =
                        tokio::time::timeout(MAX_ANSWER_TIME, self.answer(message, canceller)).await??
                }
            }
        }
    }

    /// Handles a message. Returns true if it failed within an extended-protocol round, whose other messages are then
    /// skipped.
    async fn answer(&mut self, message: In, canceller: &Notify) -> io::Result<bool> {
        let ends_a_round = matches!(message, In::Query(_) | In::Sync(_));
        let outcome = tokio::select! {
            outcome = self.carry_out(message) => outcome,
            () = canceller.notified() => Err(Failure::Told("57014", "the query has been cancelled".into())),
        };
        let has_failed = match outcome {
            Err(Failure::Broken(error)) => return Err(error),
            Err(Failure::Told(state, message)) => {
                self.wire.send(wire::error(state, &message)).await.map(|()| true)?
            }
            Ok(()) => false,
        };
        if ends_a_round { self.be_ready().await.map(|()| false) } else { Ok(has_failed) }
    }

    async fn be_ready(&mut self) -> io::Result<()> {
        self.portals.retain(|name, _| self.is_in_transaction && !name.is_empty());
        let status =
            if self.is_in_transaction { TransactionStatus::Transaction } else { TransactionStatus::Idle };
        self.wire.send(Out::ReadyForQuery(ReadyForQuery::new(status))).await
    }

    async fn carry_out(&mut self, message: In) -> Result<()> {
        let reply = match message {
            In::Query(query) => return self.query(&query.query).await,
            In::Parse(parse) => self.parse(parse)?,
            In::Bind(bind) => self.bind(bind)?,
            In::Describe(of) if of.target_type == b'S' => {
                self.describe_statement(&of.name.unwrap_or_default()).await?
            }
            In::Describe(of) => {
                let (name, mut portal) = self.take_portal(of.name)?;
                let reply = self.describe(&mut portal).await?;
                self.portals.insert(name, portal);
                reply
            }
            In::Execute(execute) => {
                let (name, mut portal) = self.take_portal(execute.name)?;
                let reply = self
                    .execute(&mut portal, u64::try_from(execute.max_rows).ok().filter(|most| *most > 0))
                    .await?;
                self.portals.insert(name, portal);
                reply
            }
            In::Close(close) => {
                let name = close.name.unwrap_or_default();
                if close.target_type == b'S' {
                    drop(self.prepared.remove(&name))
                } else {
                    drop(self.portals.remove(&name))
                }
                Out::CloseComplete(CloseComplete::new())
            }
            In::Sync(_) => return Ok(()),
            In::Flush(_) => return Ok(self.wire.flush().await?),
            _ => {
                return Err(Failure::Told(
                    "08P01",
                    "unsupported protocol message; this server accepts only queries".into(),
                ));
            }
        };
        Ok(self.wire.feed(reply).await?)
    }

    fn take_portal(&mut self, name: Option<String>) -> Result<(String, Portal)> {
        let name = name.unwrap_or_default();
        self.portals.remove_entry(&name).ok_or_else(|| unknown("34000", "portal", &name))
    }

    async fn query(&mut self, sql: &str) -> Result<()> {
        let mut all = statements(sql);
        all.extend(all.is_empty().then(Statement::default));
        for statement in all {
            let mut portal = Portal { statement, ..Portal::default() };
            if let columns @ Out::RowDescription(_) = self.describe(&mut portal).await? {
                self.wire.feed(columns).await?;
            }
            let end = self.execute(&mut portal, None).await?;
            self.wire.feed(end).await?;
        }
        Ok(())
    }

    fn parse(&mut self, Parse { name, query, type_oids: mut types, .. }: Parse) -> Result<Out> {
        let (mut all, name) = (statements(&query), name.unwrap_or_default());
        self.prepared.remove(&name);
        let statement = all.pop().unwrap_or_default();
        types.resize(types.len().max(statement.parameters), 0);
        let size = |(name, prepared): (&String, &Prepared)| {
            name.len() + prepared.statement.sql.len() + 4 * prepared.types.len()
        };
        if !all.is_empty() {
            return Err(Failure::Told(
                "42601",
                "a prepared statement cannot contain multiple statements".into(),
            ));
        } else if self.prepared.len() >= MAX_STATEMENTS
            || self.prepared.iter().map(size).sum::<usize>() > MAX_STATEMENT_BYTES
        {
            return Err(Failure::Told(
                "53000",
                format!("a connection has at most {MAX_STATEMENTS} prepared statements, of 8 MiB in all"),
            ));
        }
        self.prepared.insert(name, Prepared { statement, types, columns: None });
        Ok(Out::ParseComplete(ParseComplete::new()))
    }

    fn bind(&mut self, bind: Bind) -> Result<Out> {
        let (name, source) = (bind.portal_name.unwrap_or_default(), bind.statement_name.unwrap_or_default());
        let Prepared { statement, types, .. } =
            self.prepared.get(&source).ok_or_else(|| unknown("26000", "prepared statement", &source))?;
        self.portals.remove(&name);
        if bind.parameters.len() != types.len() {
            return Err(Failure::Told(
                "08P01",
                format!("the statement has {} parameters, not {}", types.len(), bind.parameters.len()),
            ));
        } else if self.portals.len() >= MAX_PORTALS {
            return Err(Failure::Told(
                "53000",
                format!("a connection has at most {MAX_PORTALS} open portals"),
            ));
        }
        let read = |(at, (bytes, oid)): (usize, (&Option<bytes::Bytes>, &u32))| {
            let value = bytes.as_ref().map_or(Some(parameters::null(*oid)), |bytes| {
                parameters::read(bytes, *oid, is_binary(&bind.parameter_format_codes, at))
            });
            value.ok_or_else(|| {
                Failure::Told(
                    "22P02",
                    format!(
                        "parameter ${} cannot be read as the type with OID {oid}; send it as text",
                        at + 1
                    ),
                )
            })
        };
        let parameters = bind.parameters.iter().zip(types).enumerate().map(read).collect::<Result<_>>()?;
        let (statement, binding) = (statement.clone(), Binding { parameters, only_describes: false });
        let portal = Portal {
            statement,
            prepared: Some(source),
            binding,
            codes: bind.result_column_format_codes,
            results: None,
        };
        self.portals.insert(name, portal);
        Ok(Out::BindComplete(BindComplete::new()))
    }

    async fn describe_statement(&mut self, name: &str) -> Result<Out> {
        let Prepared { statement, types, .. } =
            self.prepared.get(name).ok_or_else(|| unknown("26000", "prepared statement", name))?;
        let binding = Binding {
            parameters: types.iter().copied().map(parameters::sample).collect(),
            only_describes: true,
        };
        let types = types.iter().map(|oid| if *oid == 0 { parameters::UNKNOWN } else { *oid }).collect();
        let mut portal = Portal {
            statement: statement.clone(),
            prepared: Some(name.into()),
            binding,
            ..Portal::default()
        };
        let reply = self.describe(&mut portal).await?;
        self.wire.feed(Out::ParameterDescription(ParameterDescription::new(types))).await?;
        Ok(reply)
    }

    /// Starts a portal's query if it has not started, and returns its results. `None` if the statement has no rows.
    async fn start<'p>(&mut self, portal: &'p mut Portal) -> Result<Option<&'p mut Results>> {
        let Statement { sql, words, .. } = &portal.statement;
        if let Some(verb @ ("copy" | "declare")) = words.first().map(String::as_str) {
            let other =
                if verb == "copy" { "use `psql --csv`" } else { "fetch the rows without a named cursor" };
            return Err(Failure::Told("42000", format!("Lancer has no {}; {other}", verb.to_uppercase())));
        } else if portal.results.is_none() && !sql.is_empty() && tag_of(&portal.statement).is_none() {
            let shown =
                words.split_first().filter(|(verb, _)| *verb == "show").map(|(_, name)| name.join("_"));
            let shown = shown.map(|name| name.replace("_level", "").replace("time_zone", "timezone"));
            portal.results =
                Some(match SETTINGS.iter().find(|(name, _)| Some(name.to_lowercase()) == shown) {
                    Some((name, value)) => Results::of_setting(name, value),
                    None => {
                        let (binding, grant) = (portal.binding.clone(), self.caller.grant.clone());
                        Results::of(self.server.engine.query_as_postgres(sql.clone(), binding, grant).await?)
                            .await?
                    }
                });
        }
        Ok(portal.results.as_mut())
    }

    /// Describes a portal. A stream's columns can change at any time, so this must start the query to know its columns.
    async fn describe(&mut self, portal: &mut Portal) -> Result<Out> {
        let Some(columns) = self.start(portal).await?.map(|results| results.columns.clone()) else {
            return Ok(Out::NoData(NoData::new()));
        };
        let reply = Out::RowDescription(description(&columns, &portal.codes));
        if let Some(prepared) = portal.prepared.take().and_then(|name| self.prepared.get_mut(&name)) {
            prepared.columns = Some(columns);
        }
        Ok(reply)
    }

    /// Sends up to `most` rows, and returns the message that follows them.
    async fn execute(&mut self, portal: &mut Portal, most: Option<u64>) -> Result<Out> {
        let told = portal.prepared.take().and_then(|name| self.prepared.get(&name)?.columns.clone());
        let (codes, done) =
            (portal.codes.clone(), |tag: String| Ok(Out::CommandComplete(CommandComplete::new(tag))));
        let Some(results) = self.start(portal).await? else {
            let Some(tag) = tag_of(&portal.statement) else {
                return Ok(Out::EmptyQueryResponse(EmptyQueryResponse::new()));
            };
            return self.change(&portal.statement, tag).await.and(done(tag.into()));
        };
        let kinds = |columns: &Columns| {
            Vec::from_iter(columns.iter().map(|(name, kind)| (name.clone(), Type::of(kind))))
        };
        if told.is_some_and(|told| kinds(&told) != kinds(&results.columns)) {
            return Err(Failure::Told("0A000", "cached plan must not change result type: the stream's columns have changed, so prepare the statement again".into()));
        }
        let forms = Vec::from_iter(
            results.columns.iter().enumerate().map(|(at, (_, kind))| (Type::of(kind), is_binary(&codes, at))),
        );
        let mut rows = 0;
        while Some(rows) != most {
            match results.next().await? {
                RowsLine::Row(cells) => {
                    self.wire.feed(Out::DataRow(values::row(&cells, &forms)?)).await?;
                    rows += 1;
                }
                RowsLine::Warning(warning) => self.wire.feed(wire::warning(&warning)).await?,
                _ => return done(format!("SELECT {rows}")),
            }
        }
        Ok(Out::PortalSuspended(PortalSuspended::new()))
    }

    /// Carries out a statement that is about the session.
    async fn change(&mut self, Statement { sql, words, .. }: &Statement, tag: &str) -> Result<()> {
        let has = |word: &str| words.iter().any(|own| own == word);
        match tag {
            "BEGIN" => self.is_in_transaction = true,
            "COMMIT" | "ROLLBACK" if !has("to") => self.is_in_transaction = false,
            "DEALLOCATE" | "DISCARD ALL" if has("all") => self.prepared.clear(),
            "DEALLOCATE" => drop(words.last().and_then(|name| self.prepared.remove(name.trim_matches('"')))),
            "SET"
                if (has("timezone") || has("zone"))
                    && !sql.to_lowercase().trim_end_matches(['\'', '"']).ends_with("utc") =>
            {
                self.wire.feed(wire::warning("the time zone stays UTC")).await?
            }
            _ => {}
        }
        Ok(())
    }
}
