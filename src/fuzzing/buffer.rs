//! A hostile guest at the other end of a call buffer.

use std::fs::File;
use std::os::fd::RawFd;
use std::os::unix::fs::FileExt;

use super::files::STRINGS;
use super::input::{BASE, Input};
use super::world::World;
use crate::kernel::abi::buffer::{
    ANSWER, ARGS, NUMBER, OUTPUT_LENGTH, OUTPUT_ROOM, PATH, PATH_LENGTH, POSTED, SIZE, STATE,
};
use crate::kernel::abi::{Errno, GuestMemory, SysResult};
use crate::kernel::counter::Counter;
use crate::kernel::syscalls::{self, Call, Reply};
use crate::kernel::table::{self, Kind, Row};
use crate::kernel::task::{CallBuffer, Request};
use crate::kernel::vfs::{FollowUp, ThroughStub};

/// The memory of the guest, which only the completion of a stopped thread's call may write to.
struct Memory {
    most_written: usize,
}

impl GuestMemory for Memory {
    fn read(&self, address: u64, buffer: &mut [u8]) -> SysResult<()> {
        let rest = STRINGS.get(address.wrapping_sub(BASE) as usize..).ok_or(Errno::EFAULT)?;
        buffer.iter_mut().zip(rest.iter().chain(std::iter::repeat(&0))).for_each(|(to, from)| *to = *from);
        Ok(())
    }

    fn write(&self, _: u64, bytes: &[u8]) -> SysResult<()> {
        assert!(bytes.len() <= self.most_written);
        Ok(())
    }
}

/// Whatever the guest writes, and whenever, only its own thread's served calls are made, and the host stays as it was.
pub fn buffer(data: &[u8]) {
    let (world, mut input) = (World::new(), Input(data));
    let held = Counter::new(1, Errno::ENOMEM, "").charge(1).unwrap();
    let (buffer, file) =
        CallBuffer::new(&world.kernel.vfs, Default::default(), |row| row.stub, held).unwrap();
    let guest = Guest { file: file.into(), tid: world.task.tid };
    assert!(guest.file.set_len(0).is_err());
    while !input.is_empty() {
        match input.byte() % 8 {
            0 => guest.scribble(&mut input),
            1 => _ = (buffer.saved_call(), buffer.withdraw(), buffer.take_miss()),
            2 => _ = buffer.await_answer(&Memory { most_written: OUTPUT_ROOM }),
            _ => guest.post(&mut input),
        }
        if let Some(request) = buffer.take(|row| row.stub) {
            // The handler must work on what was there when the request was taken.
            guest.scribble(&mut input);
            serve(&world, request);
        }
    }
    world.assert_host_is_untouched();
}

fn serve(world: &World, request: Request) {
    assert!(request.row.stub);
    let result = world.kernel.tasks.with_requester(&world.task.stub, request.tid, |task| {
        assert_eq!(task.tid, world.task.tid);
        let memory = request.memory(&Memory { most_written: 0 });
        let mut call = Call::new(&world.kernel, task, &memory, &|_, _, _| Err(Errno::EBADF), true);
        let (descriptor, follow_up) = ((request.args[0] as RawFd, request.offset), FollowUp::default());
        call.caller.through_stub =
            Some(ThroughStub { descriptor, expect_descriptor: &|| (), follow_up: &follow_up });
        let result = syscalls::handle(&call, request.row.number, &request.args);
        drop(call);
        follow_up.run(|| task.as_caller(&world.kernel.vfs, &world.kernel.tasks, false));
        result
    });
    match result {
        Some(Ok(Reply::Value(value))) => request.answer(value),
        Some(Err(fail)) => request.answer(-(fail.errno as i64)),
        Some(Ok(Reply::Descriptor { .. } | Reply::OnlyCopy { .. })) => request.promise_descriptor(),
        // The table promises that only an open can ask to be restarted, and that nothing is let through.
        Some(Ok(reply)) => {
            assert!(matches!(reply, Reply::Restart(..)) && request.row.name.starts_with("open"))
        }
        None => request.decline(),
    }
}

struct Guest {
    file: File,
    tid: i32,
}

impl Guest {
    fn write(&self, offset: usize, bytes: &[u8]) {
        self.file.write_all_at(&bytes[..bytes.len().min(SIZE - offset)], offset as u64).unwrap();
    }

    /// Mostly on the words that say what to do.
    fn scribble(&self, input: &mut Input) {
        let anywhere = input.number(2) as usize % SIZE;
        let offset =
            *input.pick(&[anywhere, anywhere, STATE, NUMBER, PATH_LENGTH, PATH, ANSWER, OUTPUT_LENGTH]);
        let count = input.byte() % 16;
        self.write(offset, input.bytes(count.into()));
    }

    /// A plausible request, which may then be spoilt.
    fn post(&self, input: &mut Input) {
        let served: Vec<&Row> = table::ROWS.iter().filter(|row| row.stub).collect();
        let row = input.pick(&served);
        for (index, (value, arg)) in input.arguments(row).into_iter().zip(row.args).enumerate() {
            // Other descriptors would be the fuzzer's own.
            let value =
                if matches!(arg.kind, Kind::Fd | Kind::Dirfd) { libc::AT_FDCWD as u64 } else { value };
            self.write(ARGS + 8 * index, &value.to_ne_bytes());
        }
        let path = input.string();
        self.write(NUMBER, &row.number.to_ne_bytes());
        self.write(PATH, path);
        self.write(PATH_LENGTH, &(path.len() as u64).to_ne_bytes());
        if input.byte() % 4 == 1 {
            self.scribble(input);
        }
        self.write(STATE, &((self.tid as u64) << 32 | u64::from(POSTED)).to_ne_bytes());
    }
}
