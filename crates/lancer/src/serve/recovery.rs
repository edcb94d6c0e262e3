//! What a server does when its buffer has streams that its catalog lacks.

use anyhow::{Context, Result, bail};
use lancer_buffer::Buffer;

/// Fails if the buffer has streams that the catalog lacks, or recovers them if that is `wanted`.
pub async fn settle(buffer: &Buffer, wanted: bool) -> Result<()> {
    let orphans = buffer.orphans().await.context("cannot list the buffer's streams")?;
    if !wanted && !orphans.is_empty() {
        let names: Vec<_> = orphans.iter().take(5).map(|orphan| orphan.name.as_str()).collect();
        let more = if orphans.len() > names.len() {
            format!(" and {} more", orphans.len() - names.len())
        } else {
            String::new()
        };
        bail!(
            "the catalog does not know the streams in the buffer ({}{more}), so their events would never be delivered. \
             The catalog has been lost or replaced, or the buffer is another server's.\n\
             Put the right catalog back, or start once with `lancer serve --recover`, which delivers what the buffer still holds",
            names.join(", ")
        );
    }
    for orphan in &orphans {
        let orphan =
            &buffer.make_way(orphan.clone()).context("cannot rename a stream whose name is taken")?;
        let name = &orphan.name;
        match buffer.recover(orphan).await.with_context(|| format!("cannot recover stream {name}"))? {
            true => eprintln!("Recovered stream {name}."),
            false => eprintln!(
                "Recovered the events of stream {name}, but not its spec. They wait until you `lancer apply` the stream's YAML."
            ),
        }
    }
    if !orphans.is_empty() {
        eprintln!(
            "Tokens, receivers and past results were only in the catalog: create and apply them again."
        );
    }
    Ok(())
}
