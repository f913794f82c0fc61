//! Finds out from Linux's `/proc` which ports the server listens on. Elsewhere it finds nothing.

use std::collections::{BTreeSet, HashSet};
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::path::{Path, PathBuf};

const SOCKET_TABLES: [&str; 2] = ["/proc/net/tcp", "/proc/net/tcp6"];
const LISTENING_STATE: &str = "0A";
/// The kernel walks its table of all connections to fill a read, which takes milliseconds. Listeners come
/// first, so reading about a line at a time avoids most of that.
const TABLE_READ_BYTES: usize = 128;

struct Listener {
    port: u16,
    inode: u64,
}

/// Whether a process other than the runtime's descendants is seen to listen on this port.
pub(super) fn is_another_programs(port: u16) -> bool {
    // Several sockets may listen on one port, but only if they all allow it. The first stands for them.
    let Some(listener) = listeners().find(|listener| listener.port == port) else { return false };
    sockets_of_descendants().is_ok_and(|sockets| !sockets.contains(&listener.inode))
}

/// The ports that the runtime's descendants listen on.
pub(super) fn ports_of_descendants() -> BTreeSet<u16> {
    let sockets = sockets_of_descendants().unwrap_or_default();
    listeners().filter(|listener| sockets.contains(&listener.inode)).map(|listener| listener.port).collect()
}

fn listeners() -> impl Iterator<Item = Listener> {
    SOCKET_TABLES.into_iter().filter_map(|table| File::open(table).ok()).flat_map(|table| {
        let rows = BufReader::with_capacity(TABLE_READ_BYTES, table).lines().map_while(Result::ok).skip(1);
        rows.map_while(|row| parse_listener(&row))
    })
}

/// A row's columns are its number, `address:port` in hexadecimal, the peer, the state, five more, and the inode.
fn parse_listener(row: &str) -> Option<Listener> {
    let columns: Vec<_> = row.split_whitespace().collect();
    let [_, address, _, LISTENING_STATE, _, _, _, _, _, inode, ..] = columns[..] else { return None };
    let (_, port) = address.split_once(':')?;
    Some(Listener { port: u16::from_str_radix(port, 16).ok()?, inode: inode.parse().ok()? })
}

/// The inodes of their sockets. It fails if one of them can't be looked at, as when it has just ended or
/// has made itself private.
fn sockets_of_descendants() -> io::Result<HashSet<u64>> {
    let mut sockets = HashSet::new();
    let mut unvisited = children_of(Path::new("/proc/self"))?;
    while let Some(process) = unvisited.pop() {
        for descriptor in fs::read_dir(process.join("fd"))? {
            sockets.extend(socket_inode(&descriptor?.path()));
        }
        unvisited.extend(children_of(&process)?);
    }
    Ok(sockets)
}

/// The folders of a process's children, which Linux lists by the thread that started them.
fn children_of(process: &Path) -> io::Result<Vec<PathBuf>> {
    let mut children = Vec::new();
    for thread in fs::read_dir(process.join("task"))? {
        let listing = fs::read_to_string(thread?.path().join("children"))?;
        children.extend(listing.split_whitespace().map(|id| Path::new("/proc").join(id)));
    }
    Ok(children)
}

fn socket_inode(descriptor: &Path) -> Option<u64> {
    let target = fs::read_link(descriptor).ok()?;
    target.to_str()?.strip_prefix("socket:[")?.strip_suffix(']')?.parse().ok()
}
