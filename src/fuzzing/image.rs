//! The layers of an image, and the index of an image or a snapshot.

use std::fs::File;
use std::io::Write;

use crate::image::index_of_layers;
use crate::protocol::{Index, IndexedLayer, Passed, Stack, is_file_name, unpack_xattrs};

/// Separates the layers of one input.
const NEXT_LAYER: &[u8] = b"--next-layer--";

/// Whatever is accepted gives an index that reads back without a fault.
pub fn layer(data: &[u8]) {
    let (first, second) = data.split_at(memchr::memmem::find(data, NEXT_LAYER).unwrap_or(data.len()));
    let Ok(index) = index_of_layers([first, second.get(NEXT_LAYER.len()..).unwrap_or_default()]) else {
        return;
    };
    let file = tempfile::tempfile().unwrap();
    index.write(&file).unwrap();
    assert_eq!(walk(&stack_of(file).unwrap()).unwrap(), index.inodes.len());
}

/// No index gives a tree without end, or a name that leads out of its directory.
pub fn index(data: &[u8]) {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(data).unwrap();
    let Ok(index) = Index::new(file.try_clone().unwrap()) else { return };
    let stack = stack_of(file).unwrap();
    _ = (index.all_entries(), walk(&stack));
    index.all_inodes().into_iter().flatten().for_each(|record| _ = stack.locate(record.ino));
}

fn stack_of(index: File) -> std::io::Result<Stack> {
    Stack::new(vec![IndexedLayer { index: Passed(index.into()), data: Vec::new() }])
}

/// Returns how many inodes there are.
fn walk(stack: &Stack) -> std::io::Result<usize> {
    let (mut left, mut seen) = (vec![stack.root(1)?], std::collections::HashSet::new());
    while let Some(inode) = left.pop() {
        let (ino, is_directory) = (inode.record.ino, inode.record.is(libc::S_IFDIR));
        assert!(seen.insert(ino) || !is_directory, "a directory has two names");
        assert!(!stack.target(&inode)?.contains(&0));
        unpack_xattrs(&stack.xattrs(&inode)?).for_each(drop);
        for entry in if is_directory { stack.list(ino)? } else { Vec::new() } {
            assert!(is_file_name(&entry.name));
            left.extend(stack.lookup(ino, &entry.name)?);
        }
    }
    Ok(seen.len())
}
