//! Bytes that many replies share, kept in a memory file from which the kernel can send them without copying.
//!
//! The HTTP library passes on only slices, so the file is mapped, and a slice's file is found by its address.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use bytes::Bytes;
use memmap2::Mmap;
use parking_lot::RwLock;

/// Less than this is copied sooner than another system call is made.
pub(crate) const LEAST_SENT_BYTES: usize = 8 << 10;
/// Less than this is not worth a file of its own.
const LEAST_FILE_BYTES: usize = 64 << 10;

/// The length and the file of each mapping, by its address.
static FILES: RwLock<BTreeMap<usize, (usize, Arc<File>)>> = RwLock::new(BTreeMap::new());

/// Its entry goes before its addresses are free, so no other bytes are ever taken for these.
struct Mapping(Mmap);

impl Drop for Mapping {
    fn drop(&mut self) {
        FILES.write().remove(&self.0.as_ptr().addr());
    }
}

struct Piece(Arc<Mapping>, std::ops::Range<usize>);

impl AsRef<[u8]> for Piece {
    fn as_ref(&self) -> &[u8] {
        &self.0.0[self.1.clone()]
    }
}

/// A memory file that is only ever appended to: a socket may hold its pages long after `sendfile` has returned.
pub(crate) struct Mirror {
    file: Arc<File>,
    mapping: Arc<Mapping>,
    used: usize,
}

impl Mirror {
    /// `None` where the system has no such file to give. The capacity costs nothing until it is used.
    pub fn new(capacity: usize) -> Option<Self> {
        let file = Arc::new(memory_file(capacity as u64)?);
        // SAFETY: the file has no name and is never cut, and a range is given out only after its one write.
        let mapping = Mapping(unsafe { Mmap::map(&*file) }.ok()?);
        FILES.write().insert(mapping.0.as_ptr().addr(), (capacity, file.clone()));
        Some(Self { file, mapping: Arc::new(mapping), used: 0 })
    }

    /// The same bytes in the file, which lives as long as any of them. `None` if they do not fit.
    pub fn append(&mut self, bytes: &[u8]) -> Option<Bytes> {
        let range = Some(self.used..self.used + bytes.len()).filter(|range| range.end <= self.mapping.0.len())?;
        self.file.write_all_at(bytes, range.start as u64).ok()?;
        self.used = range.end;
        // Pages count as resident only once they are mapped, and `--memory` is kept by that count.
        #[cfg(target_os = "linux")]
        let _ = self.mapping.0.advise_range(memmap2::Advice::PopulateRead, range.start, range.len());
        Some(Bytes::from_owner(Piece(self.mapping.clone(), range)))
    }
}

/// The same bytes, in a file of their own if they are large and one can be had.
pub(crate) fn mirrored(bytes: Bytes) -> Bytes {
    (bytes.len() >= LEAST_FILE_BYTES).then(|| Mirror::new(bytes.len())?.append(&bytes)).flatten().unwrap_or(bytes)
}

#[cfg(target_os = "linux")]
fn memory_file(len: u64) -> Option<File> {
    use rustix::process::{Resource, getrlimit};
    // `ulimit -f` holds for these files too, and passing it kills the process.
    getrlimit(Resource::Fsize).current.is_none_or(|most| len <= most).then_some(())?;
    let file = File::from(rustix::fs::memfd_create("zarrgate", rustix::fs::MemfdFlags::CLOEXEC).ok()?);
    file.set_len(len).ok().map(|()| file)
}

#[cfg(not(target_os = "linux"))]
fn memory_file(_len: u64) -> Option<File> {
    None
}

/// The file that holds `slice`, and where.
#[cfg_attr(not(target_os = "linux"), expect(dead_code))]
pub(crate) fn mirror_of(slice: &[u8]) -> Option<(Arc<File>, u64)> {
    let (address, files) = (slice.as_ptr().addr(), (slice.len() >= LEAST_SENT_BYTES).then(|| FILES.read())?);
    let (start, (len, file)) = files.range(..=address).next_back()?;
    (address + slice.len() <= start + len).then(|| (file.clone(), (address - start) as u64))
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    #[test]
    fn slices_are_found_in_their_file_which_lives_as_long_as_they_do() {
        let plain: Bytes = (0..300_000u32).map(|at| (at % 251) as u8).collect();
        let mut mirror = Mirror::new(250_000).unwrap();
        assert_eq!(mirror.append(&plain[..100_001]).unwrap(), plain[..100_001]);
        assert!(mirror.append(&plain[..150_000]).is_none());
        let slice = mirror.append(&plain[7..100_007]).unwrap().slice(1000..);
        drop(mirror);

        let ((file, offset), mut read) = (mirror_of(&slice).unwrap(), vec![0; slice.len()]);
        file.read_exact_at(&mut read, offset).unwrap();
        assert_eq!(read, plain[1007..100_007]);
        assert_eq!(slice, read);
        assert!(mirror_of(&plain).is_none());
        drop(slice);
        assert_eq!(Arc::strong_count(&file), 1);
    }
}
