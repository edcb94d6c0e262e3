//! A disk that keeps only what POSIX promises.
//!
//! A real directory stands for the page cache, and this holds what has been synced. An fsync of a file covers
//! its bytes and not its name, which takes an fsync of its directory. At a power cut, each unsynced sector,
//! length and name is kept or lost by itself, which tears writes and reorders them. A rename is never half done.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ffi::OsString;
use std::fs::{self, File, Metadata};
use std::io;
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

const SECTOR: usize = 512;
const ROOT: NodeId = 0;

type NodeId = usize;
/// A directory, and a name in it.
type Place = (NodeId, OsString);

pub(super) struct Disk {
    root: PathBuf,
    /// In the order that they were met. Inodes' numbers differ from run to run.
    nodes: Vec<Node>,
    by_inode: HashMap<u64, NodeId>,
}

/// A file or a directory, as it has been synced.
#[derive(Default)]
struct Node {
    is_dir: bool,
    place: Option<Place>,
    bytes: Vec<u8>,
    /// The sectors that have been written since.
    dirty: BTreeSet<usize>,
}

impl Node {
    /// Becomes `len` long, and takes the unsynced sectors that `is_kept` chooses from a file.
    fn take(&mut self, file: &File, len: usize, mut is_kept: impl FnMut() -> bool) -> io::Result<()> {
        let readable = len.min(file.metadata()?.len() as usize);
        // The kernel can copy into a file with no write to be seen.
        if readable > self.bytes.len() {
            self.dirty.extend(self.bytes.len() / SECTOR..readable.div_ceil(SECTOR));
        }
        self.bytes.resize(len, 0);
        let mut runs = Vec::<Range<usize>>::new();
        for start in std::mem::take(&mut self.dirty).into_iter().map(|sector| sector * SECTOR) {
            if start < readable && is_kept() {
                let joined = runs.pop_if(|run| run.end == start).map_or(start, |run| run.start);
                runs.push(joined..readable.min(start + SECTOR));
            }
        }
        runs.into_iter()
            .try_for_each(|run| file.read_exact_at(&mut self.bytes[run.clone()], run.start as u64))
    }
}

impl Disk {
    pub(super) fn new(root: &Path) -> io::Result<Self> {
        fs::create_dir(root)?;
        let mut disk = Self { root: root.canonicalize()?, nodes: Vec::new(), by_inode: HashMap::new() };
        disk.node(&root.metadata()?);
        Ok(disk)
    }

    fn node(&mut self, facts: &Metadata) -> NodeId {
        *self.by_inode.entry(facts.ino()).or_insert_with(|| {
            self.nodes.push(Node { is_dir: facts.is_dir(), ..Node::default() });
            self.nodes.len() - 1
        })
    }

    pub(super) fn written(&mut self, file: &Metadata, bytes: Range<u64>) {
        let id = self.node(file);
        self.nodes[id].dirty.extend(bytes.start as usize / SECTOR..(bytes.end as usize).div_ceil(SECTOR));
    }

    /// `path` is the link to an open file, which may have lost its name.
    pub(super) fn sync(&mut self, path: &Path, fails: bool) -> io::Result<()> {
        if !path.read_link()?.starts_with(&self.root) {
            return Ok(());
        }
        let facts = path.metadata()?;
        let id = self.node(&facts);
        if facts.is_file() {
            return self.nodes[id].take(&File::open(path)?, facts.len() as usize, || !fails);
        } else if fails {
            return Ok(());
        }
        let mut live = self.entries(id, path)?;
        let was_here = |node: &Node| node.place.as_ref().is_some_and(|(dir, _)| *dir == id);
        let gone: Vec<_> = (0..self.nodes.len())
            .filter(|node| was_here(&self.nodes[*node]) && !live.contains_key(node))
            .collect();
        if !gone.is_empty() {
            live.extend(self.tree()?.into_iter().filter(|(node, _)| gone.contains(node)));
            gone.into_iter().for_each(|node| self.nodes[node].place = None);
        }
        live.into_iter().for_each(|(node, (place, _))| self.nodes[node].place = Some(place));
        Ok(())
    }

    /// What is in a directory now.
    fn entries(&mut self, dir: NodeId, path: &Path) -> io::Result<BTreeMap<NodeId, (Place, PathBuf)>> {
        let mut entries = fs::read_dir(path)?.collect::<io::Result<Vec<_>>>()?;
        entries.sort_by_key(fs::DirEntry::file_name);
        let describe = |entry: fs::DirEntry| {
            Ok((self.node(&entry.metadata()?), ((dir, entry.file_name()), entry.path())))
        };
        entries.into_iter().map(describe).collect()
    }

    /// What is on the whole disk now.
    fn tree(&mut self) -> io::Result<BTreeMap<NodeId, (Place, PathBuf)>> {
        let (mut all, mut unread) = (BTreeMap::new(), vec![(ROOT, self.root.clone())]);
        while let Some((dir, path)) = unread.pop() {
            let entries = self.entries(dir, &path)?;
            unread.extend(
                entries
                    .iter()
                    .filter(|(id, _)| self.nodes[**id].is_dir)
                    .map(|(id, (_, path))| (*id, path.clone())),
            );
            all.extend(entries);
        }
        Ok(all)
    }

    /// The threads of a dead process only sleep, and keep their files open. So the next one gets copies.
    pub(super) fn release_locks(&mut self) -> io::Result<()> {
        for (id, (_, path)) in self.tree()? {
            if !self.nodes[id].is_dir {
                let bytes = fs::read(&path)?;
                fs::remove_file(&path).and_then(|()| fs::write(&path, bytes))?;
                self.by_inode.insert(path.metadata()?.ino(), id);
            }
        }
        Ok(())
    }

    pub(super) fn lose_power(&mut self, rng: &mut fastrand::Rng) -> io::Result<()> {
        let (live, mut places) = (self.tree()?, BTreeMap::new());
        let mut luck = || [0.0, 0.0, 0.5, 0.9, 1.0][rng.usize(..5)];
        let (luck_of_names, luck_of_sectors) = (luck(), luck());
        for (id, node) in self.nodes.iter_mut().enumerate() {
            let mut place = node.place.take();
            if let Some((_, path)) = live.get(&id).filter(|_| !node.is_dir) {
                let (file, synced) = (File::open(path)?, node.bytes.len());
                let written = file.metadata()?.len() as usize;
                let len =
                    [synced, written, written, rng.usize(synced.min(written)..=written)][rng.usize(..4)];
                node.take(&file, len, || rng.f64() < luck_of_sectors)?;
            }
            node.dirty.clear();
            if rng.f64() < luck_of_names {
                place = live.get(&id).map(|(place, _)| place.clone());
            }
            // Of two with one name, the later has replaced the earlier.
            places.extend(place.map(|place| (place, id)));
        }
        fs::remove_dir_all(&self.root)?;
        self.restore(ROOT, &self.root.clone(), &places)
    }

    fn restore(&mut self, id: NodeId, path: &Path, places: &BTreeMap<Place, NodeId>) -> io::Result<()> {
        if self.nodes[id].is_dir { fs::create_dir(path) } else { fs::write(path, &self.nodes[id].bytes) }?;
        self.by_inode.insert(path.metadata()?.ino(), id);
        for (place, child) in places.iter().filter(|((dir, _), _)| *dir == id) {
            self.nodes[*child].place = Some(place.clone());
            self.restore(*child, &path.join(&place.1), places)?;
        }
        Ok(())
    }
}
