//! Bytes that many replies share, with a copy in a memory file from which the kernel can send them without copying.
//!
//! Two thirds of a long series are its times, which are the same for every pixel. The HTTP library passes on only
//! slices, so a slice's file is found by its address.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Write;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::RwLock;

/// Less than this is copied sooner than another system call is made.
const LEAST_BYTES: usize = 64 << 10;

/// The length and the file of each mirrored buffer, by its address.
static MIRRORS: RwLock<BTreeMap<usize, (usize, Arc<File>)>> = RwLock::new(BTreeMap::new());

/// Its entry goes before its buffer does, so no other bytes are ever taken for these.
struct Mirrored(Bytes);

impl AsRef<[u8]> for Mirrored {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Drop for Mirrored {
    fn drop(&mut self) {
        MIRRORS.write().remove(&self.0.as_ptr().addr());
    }
}

/// The same bytes, with a file behind them if they are large and one can be had.
pub(crate) fn mirrored(bytes: Bytes) -> Bytes {
    let filled = |mut file: File| file.write_all(&bytes).ok().map(|()| file);
    let Some(file) = (bytes.len() >= LEAST_BYTES).then(memory_file).flatten().and_then(filled) else { return bytes };
    MIRRORS.write().insert(bytes.as_ptr().addr(), (bytes.len(), Arc::new(file)));
    Bytes::from_owner(Mirrored(bytes))
}

fn memory_file() -> Option<File> {
    cfg_select! {
        target_os = "linux" => rustix::fs::memfd_create("times", rustix::fs::MemfdFlags::CLOEXEC).ok().map(File::from),
        _ => None,
    }
}

/// The file that holds the same as `slice`, and where.
pub(crate) fn mirror_of(slice: &[u8]) -> Option<(Arc<File>, u64)> {
    let (address, mirrors) = (slice.as_ptr().addr(), (slice.len() >= LEAST_BYTES).then(|| MIRRORS.read())?);
    let (start, (len, file)) = mirrors.range(..=address).next_back()?;
    (address + slice.len() <= start + len).then(|| (file.clone(), (address - start) as u64))
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::os::unix::fs::FileExt;

    use super::*;

    #[test]
    fn a_slice_has_a_file_only_while_its_mirror_lives() {
        let plain: Bytes = (0..300_000u32).map(|at| (at % 251) as u8).collect();
        let slice = mirrored(plain.slice(..200_000)).slice(1000..);
        let ((file, offset), mut read) = (mirror_of(&slice).unwrap(), vec![0; slice.len()]);
        file.read_exact_at(&mut read, offset).unwrap();
        assert_eq!(read, slice);
        assert!(mirror_of(&plain[100_000..]).is_none());
        drop(slice);
        assert!(mirror_of(&plain[1000..200_000]).is_none());
    }
}
