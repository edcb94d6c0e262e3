//! The end of the last segment, which a crash may have left unfinished.
//!
//! Each write starts with a mark: an entry with neither note nor batch, before which all was synced. Only what
//! follows the last mark can be torn, and then in any order.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use super::entry::Head;

/// Truncates a note that survived when earlier entries did not: its writer would never reread those lines. Then rewrites the
/// rest of the last write, since after a failed fsync Linux keeps pages that no later fsync stores.
pub(super) fn mend(file: &File) -> io::Result<()> {
    let (size, mut at) = (file.metadata()?.len(), 0);
    let (mut last_mark, mut flaw, mut cut) = (None, None, None);
    while let Some(head) = Head::find(file, at, size)? {
        let is_whole = head.events == 0 || head.batch(file, size)?.is_some();
        flaw = flaw.or((head.at > at || !is_whole).then_some(at));
        match &head.note {
            // A segment's first entry does not count as a mark: other writers put no marks after it.
            None if head.events == 0 && head.at > 0 => (last_mark, flaw, cut) = (Some(head.at), None, None),
            Some(_) if is_whole && last_mark.is_some() => cut = flaw,
            _ => {}
        }
        at = head.end();
    }
    cut.map(|len| file.set_len(len)).transpose()?;

    let (mut at, mut chunk) = (last_mark.unwrap_or(0), vec![0; 64 << 10]);
    while let read @ 1.. = file.read_at(&mut chunk, at)? {
        // A full disk may refuse even this, and what is there must still be sent.
        _ = file.write_all_at(&chunk[..read], at);
        at += read as u64;
    }
    Ok(())
}
