//! Tokens. Only their hashes are stored, and all are kept in memory so that no request waits for the database.

use std::collections::HashMap;
use std::sync::Arc;

use lancer_model::access::TokenInfo;
use sqlx::AnyConnection;
use tokio::sync::watch;

use crate::streams::to_completion;
use crate::sync::{TOKENS, bump};
use crate::{Catalog, Error, Result};

const MAX_TOKENS: usize = 10_000;
/// Sign-ins are counted apart, so that they can never crowd out a program's token.
const MAX_SESSIONS: usize = 50_000;
/// Past this, a person's oldest sign-in ends.
const SESSIONS_OF_A_PERSON: usize = 20;

/// The form in which a token is stored. A token is random, so a fast hash is enough.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct TokenHash(String);

impl TokenHash {
    /// The hash of a token.
    pub fn of(token: &str) -> Self {
        Self(blake3::Hash::from(blake3::derive_key("lancer token, version 1", token.as_bytes())).to_string())
    }
}

/// The tokens that are in force.
#[derive(Debug, Clone, Default)]
pub struct Tokens {
    /// The tokens by hash. Some may have expired.
    pub live: HashMap<TokenHash, Arc<TokenInfo>>,
    /// Whether a token has ever existed, not counting sign-ins that have ended.
    pub any_ever: bool,
}

pub(crate) async fn load(connection: &mut AnyConnection) -> Result<Tokens> {
    let rows: Vec<(String, Option<String>, String)> =
        select!("SELECT hash, name, body FROM tokens").fetch_all(connection).await?;
    let live = rows
        .iter()
        .filter(|(_, name, _)| name.is_some())
        .map(|(hash, _, body)| Ok((TokenHash(hash.clone()), serde_json::from_str(body)?)));
    Ok(Tokens { live: live.collect::<Result<_>>()?, any_ever: !rows.is_empty() })
}

impl Catalog {
    /// The tokens, from memory.
    pub fn tokens(&self) -> Arc<Tokens> {
        self.tokens.borrow().clone()
    }

    /// Watches the tokens for changes.
    pub fn watch_tokens(&self) -> watch::Receiver<Arc<Tokens>> {
        self.tokens.subscribe()
    }

    /// Makes a token, and returns its secret.
    pub async fn create_token(&self, token: TokenInfo) -> Result<String> {
        let secret = new_secret()?;
        let hash = TokenHash::of(&secret);
        self.change_tokens(move |live| {
            let (name, is_session) = (&token.grant.name, token.is_session);
            live.retain(|_, old| !(old.has_expired() && (old.is_session || old.grant.name == *name)));
            let alike = Vec::from_iter(live.iter().filter(|(_, old)| old.is_session == is_session));
            let own = Vec::from_iter(alike.iter().filter(|(_, old)| old.grant.name == *name));
            let limit = if is_session { MAX_SESSIONS } else { MAX_TOKENS };
            if !is_session && !own.is_empty() {
                return Err(Error::Refused(format!("there is already a token called {name}")));
            } else if alike.len() >= limit {
                return Err(Error::Refused(format!("the limit is {limit} tokens; revoke one first")));
            }
            let oldest = own.iter().min_by_key(|(_, old)| old.created).map(|(hash, _)| (*hash).clone());
            if let Some(oldest) = oldest.filter(|_| own.len() >= SESSIONS_OF_A_PERSON) {
                live.remove(&oldest);
            }
            live.insert(hash, token.into());
            Ok(secret)
        })
        .await
    }

    /// Revokes the token of this name, or every sign-in of this person. False if there is none.
    pub async fn revoke_token(&self, name: String) -> Result<bool> {
        self.change_tokens(move |live| Ok(live.extract_if(|_, token| token.grant.name == name).count() > 0))
            .await
    }

    /// Revokes one sign-in.
    pub async fn end_session(&self, hash: TokenHash) -> Result<()> {
        self.change_tokens(move |live| {
            live.remove(&hash);
            Ok(())
        })
        .await
    }

    async fn change_tokens<T: Send + 'static>(
        &self,
        change: impl FnOnce(&mut HashMap<TokenHash, Arc<TokenInfo>>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let catalog = self.clone();
        to_completion(async move {
            let mut versions = catalog.versions.lock().await;
            let mut tx = catalog.writers.begin().await?;
            let version = bump(&mut tx, TOKENS).await?;
            let old = load(&mut tx).await?;
            let mut live = old.live.clone();
            let outcome = change(&mut live)?;
            for (hash, token) in old.live.iter().filter(|(hash, _)| !live.contains_key(hash)) {
                let end = match token.is_session {
                    true => sql!("DELETE FROM tokens WHERE hash = $1", &hash.0),
                    false => sql!("UPDATE tokens SET name = NULL WHERE hash = $1", &hash.0),
                };
                end.execute(&mut *tx).await?;
            }
            for (hash, token) in live.iter().filter(|(hash, _)| !old.live.contains_key(hash)) {
                // The column is unique, and a person's name is not.
                let name = if token.is_session { format!("/{}", hash.0) } else { token.grant.name.clone() };
                let insert = sql!(
                    "INSERT INTO tokens VALUES ($1, $2, $3)",
                    &hash.0,
                    name,
                    serde_json::to_string(token)?
                );
                insert.execute(&mut *tx).await?;
            }
            tx.commit().await?;
            let any_ever = old.any_ever || !live.is_empty();
            catalog.tokens.send_replace(Arc::new(Tokens { live, any_ever }));
            versions.insert(TOKENS.to_owned(), version);
            Ok(outcome)
        })
        .await
    }
}

/// 256 random bits, with a prefix that secret scanners can recognise.
pub fn new_secret() -> Result<String> {
    let mut random = [0; 32];
    getrandom::fill(&mut random).map_err(|error| Error::Refused(error.to_string()))?;
    Ok(format!("lancer_{}", blake3::Hash::from(random)))
}
