//! Git's notation for a change to a binary file.

use std::io::{self, Write};

use sha2::Digest;

use crate::changes::format::hex;

const BASE85: &[u8; 85] =
    b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~";
/// A line starts with a letter for the number of bytes in it.
const LENGTHS: &[u8; 52] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
const FASTEST: u8 = 1;

/// Writes the ids of both versions, which `git apply` checks, and the whole of the new one.
pub fn write_binary_patch(out: &mut dyn Write, versions: [Option<&[u8]>; 2], sha256: bool) -> io::Result<()> {
    let [old_id, new_id] = versions.map(if sha256 { blob_id::<sha2::Sha256> } else { blob_id::<sha1::Sha1> });
    let new = versions[1].unwrap_or_default();
    writeln!(out, "index {old_id}..{new_id}\nGIT binary patch\nliteral {}", new.len())?;
    for bytes in miniz_oxide::deflate::compress_to_vec_zlib(new, FASTEST).chunks(LENGTHS.len()) {
        let mut line = vec![LENGTHS[bytes.len() - 1]];
        for group in bytes.chunks(4) {
            let value = u32::from_be_bytes(std::array::from_fn(|at| group.get(at).copied().unwrap_or(0)));
            line.extend([4, 3, 2, 1, 0].map(|place| BASE85[(value / 85_u32.pow(place) % 85) as usize]));
        }
        line.push(b'\n');
        out.write_all(&line)?;
    }
    writeln!(out)
}

/// All zeros stand for no file.
fn blob_id<Hash: Digest>(bytes: Option<&[u8]>) -> String {
    let hash = |bytes: &[u8]| Hash::new_with_prefix(format!("blob {}\0", bytes.len())).chain_update(bytes);
    hex(&bytes.map(|bytes| hash(bytes).finalize()).unwrap_or_default())
}
