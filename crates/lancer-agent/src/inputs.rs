//! The tails and listeners of one configuration.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::{Context, Result};
use lancer_tasks::Stop;
use tokio::sync::watch;
use tokio::task::JoinSet;

use crate::config::{Config, Source};
use crate::kubernetes::Pods;
use crate::outlet::{Feed, Limiter, Outlet};
use crate::routing::Route;
use crate::{Outlets, open, say, sockets, tail};

/// Each stream with files has a thread, a spool and a connection.
const MAX_TAILS: usize = 256;

pub struct Inputs {
    pub stop: Stop,
    pub tasks: JoinSet<()>,
    limiter: Arc<Limiter>,
    pods: Arc<Pods>,
    /// The streams whose files are being followed.
    tailed: BTreeSet<String>,
}

impl Inputs {
    pub async fn start(config: &Config, outlets: &watch::Sender<Outlets>) -> Result<Self> {
        let (limiter, pods) = (Limiter::new(config.rate_limit).into(), Pods::new(&config.kubernetes)?.into());
        let (mut listeners, mut journals, mut streams) = (Vec::new(), Vec::new(), BTreeSet::new());
        for input in
            config.inputs.iter().filter(|input| Route::of(&input.stream).is_ok_and(|route| route.is_none()))
        {
            let outlet = open(outlets, config, &input.stream)?;
            match input.source()? {
                Source::Files(_) => _ = streams.insert(&input.stream),
                Source::Journal(journal) => journals.push((journal, outlet)),
                Source::Socket(protocol, address) => {
                    let listener = sockets::Listener::bind(address)
                        .await
                        .with_context(|| format!("cannot listen on {address}"))?;
                    listeners.push((listener, protocol, input.clone(), outlet));
                }
            }
        }
        let mut inputs =
            Self { stop: Stop::new(), tasks: JoinSet::new(), limiter, pods, tailed: BTreeSet::new() };
        for (listener, protocol, input, outlet) in listeners {
            inputs.tasks.spawn(listener.serve(protocol, input, inputs.feed(config, outlet)));
        }
        for (journal, outlet) in journals {
            inputs.tasks.spawn(journal.follow(inputs.feed(config, outlet)));
        }
        streams.into_iter().try_for_each(|stream| inputs.tail(config, outlets, stream))?;
        inputs.follow_routes(config, outlets);
        Ok(inputs)
    }

    fn feed(&self, config: &Config, outlet: Arc<Outlet>) -> Feed {
        Feed {
            outlet,
            limiter: self.limiter.clone(),
            pods: self.pods.clone(),
            labels: config.labels(),
            stop: self.stop.clone(),
        }
    }

    /// Follows all the files that any input sends to a stream.
    fn tail(&mut self, config: &Config, outlets: &watch::Sender<Outlets>, stream: &str) -> Result<()> {
        let mut sources = Vec::new();
        for input in config.inputs.iter().filter(|input| input.may_feed(stream)) {
            match (input.source()?, Route::of(&input.stream)?) {
                (Source::Files(files), Some(route)) => sources.push(files.routed_to(route, stream)),
                (Source::Files(files), None) => sources.push(*files),
                _ => {}
            }
        }
        let (feed, scratch_dir) =
            (self.feed(config, open(outlets, config, stream)?), config.data_dir.clone());
        self.tasks.spawn_blocking(move || tail::run(sources, &feed, scratch_dir));
        self.tailed.insert(stream.to_owned());
        Ok(())
    }

    /// Starts a tail for each new stream that files are routed to. A routed stream with a spool gets a tail even if it has
    /// no files, so that its vanished files are counted.
    pub fn follow_routes(&mut self, config: &Config, outlets: &watch::Sender<Outlets>) {
        let mut streams = BTreeSet::new();
        for input in &config.inputs {
            if let Ok(Some(route)) = Route::of(&input.stream)
                && let Ok(Source::Files(files)) = input.source()
            {
                streams.extend(files.find().flatten().map(|path| route.stream_of(&path)));
                streams.extend(outlets.borrow().keys().filter(|stream| route.may_lead_to(stream)).cloned());
            }
        }
        let mut trouble = None;
        for stream in Vec::from_iter(streams.difference(&self.tailed).cloned()) {
            let outcome = match self.tailed.len() {
                ..MAX_TAILS => self.tail(config, outlets, &stream),
                _ => Err(anyhow::anyhow!("the limit is {MAX_TAILS} streams")),
            };
            trouble = trouble.or(outcome
                .err()
                .map(|error| format!("the files of stream {stream} are not read: {error:#}")));
        }
        // A stream without a tail sends no report, so another stream reports the problem.
        match outlets.borrow().values().next() {
            Some(outlet) => outlet.set_problem("routes", trouble),
            None => trouble.iter().for_each(|trouble| say(trouble)),
        }
    }

    /// Starts the inputs of a new configuration. If they fail, restarts the old inputs and returns the reason.
    pub async fn replace(
        &mut self,
        old: &Config,
        new: &Config,
        outlets: &watch::Sender<Outlets>,
    ) -> Result<Result<()>> {
        if (&old.inputs, old.rate_limit, old.labels(), &old.kubernetes)
            == (&new.inputs, new.rate_limit, new.labels(), &new.kubernetes)
        {
            return Ok(Ok(()));
        }
        // Two tails of one stream would send its lines twice, so this waits however long it takes.
        self.stop.cancel();
        std::mem::take(&mut self.tasks).join_all().await;
        match Self::start(new, outlets).await {
            Ok(inputs) => *self = inputs,
            Err(error) => {
                return Self::start(old, outlets).await.map(|inputs| *self = inputs).map(|()| Err(error));
            }
        }
        Ok(Ok(()))
    }
}
