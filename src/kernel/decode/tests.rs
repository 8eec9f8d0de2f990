use super::*;
use crate::kernel::abi::{Errno, SysResult};

const BASE: u64 = 0x10000;

/// One page of memory at `BASE`.
struct Page(Vec<u8>);

impl GuestMemory for Page {
    fn read(&self, address: u64, buffer: &mut [u8]) -> SysResult<()> {
        let bytes =
            self.0.get(address.wrapping_sub(BASE) as usize..).and_then(|rest| rest.get(..buffer.len()));
        buffer.copy_from_slice(bytes.ok_or(Errno::EFAULT)?);
        Ok(())
    }

    fn write(&self, _: u64, _: &[u8]) -> SysResult<()> {
        panic!("the decoder must never write");
    }
}

fn line(name: &str, args: &[u64], memory: &[u8], result: i64) -> String {
    let (mut page, mut registers, mut secrets) = (memory.to_vec(), [0; 6], Secrets::default());
    page.resize(4096, 0);
    registers[..args.len()].copy_from_slice(args);
    secrets.add(b"open\nsesame");
    let decoder = Decoder { memory: &Page(page), secrets: &secrets, shown: SHOWN };
    decoder.finish(decoder.enter(table::named(name).unwrap().number, registers), Some(result))
}

#[test]
fn calls_read_as_they_do_in_strace() {
    assert_eq!(
        line("openat", &[-100i64 as u64, BASE, 0x80000, 7], b"/etc/x", -2),
        r#"openat(AT_FDCWD, "/etc/x", O_RDONLY|O_CLOEXEC) = -1 ENOENT (No such file or directory)"#
    );
    assert_eq!(
        line("read", &[3, BASE, 832], b"\x7fELF\x021\x02\n\"unfilled", 9),
        r#"read(3, "\177ELF\0021\2\n\"", 832)      = 9"#
    );
    assert_eq!(
        line("read", &[3, BASE, 1], b"", -11),
        "read(3, 0x10000, 1)                     = -1 EAGAIN (Resource temporarily unavailable)"
    );
    assert_eq!(
        line("connect", &[3, BASE, 16], &[2, 0, 0, 80, 127, 0, 0, 1], 0),
        r#"connect(3, {sa_family=AF_INET, sin_port=htons(80), sin_addr=inet_addr("127.0.0.1")}, 16) = 0"#
    );
}

#[test]
fn a_secret_is_masked_before_it_is_cut_or_quoted() {
    let data = b"123456789012345678901234567open\nsesame";
    assert_eq!(
        line("write", &[1, BASE, 38], data, 38),
        r#"write(1, "123456789012345678901234567[secret]"..., 38) = 38"#
    );
}

#[test]
fn any_registers_and_memory_give_a_bounded_plain_line() {
    let mut state = 1u64;
    let mut hostile = move || {
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        [0, 1, 2, 40, BASE, BASE + (state >> 52), BASE + 4095, u64::MAX, i64::MIN as u64, state]
            [(state >> 33) as usize % 10]
    };
    let memory: Vec<u8> = (0..512).flat_map(|_| hostile().to_ne_bytes()).collect();
    for row in table::ROWS {
        for _ in 0..100 {
            let line = line(row.name, &[(); 6].map(|()| hostile()), &memory, hostile() as i64);
            assert!(
                line.len() < 64 << 10 && line.bytes().all(|byte| (b' '..=b'~').contains(&byte)),
                "{line}"
            );
        }
    }
}
