//! The structures of System V IPC and POSIX message queues.

use super::structs::guest_structs;

guest_structs! {
    /// `ipc64_perm`.
    pub struct IpcPerm {
        pub key: i32,
        pub uid: u32,
        pub gid: u32,
        pub creator_uid: u32,
        pub creator_gid: u32,
        pub mode: u32,
        /// Sixteen bits and their padding.
        pub sequence: u64,
        pub reserved: [u64; 2],
    }

    /// `shmid64_ds`.
    pub struct ShmStatus {
        pub perm: IpcPerm,
        pub size: u64,
        pub attach_time: i64,
        pub detach_time: i64,
        pub change_time: i64,
        pub creator: i32,
        pub last_user: i32,
        pub attachments: u64,
        pub reserved: [u64; 2],
    }

    /// `shminfo64`.
    pub struct ShmLimits {
        pub max_size: u64,
        pub min_size: u64,
        pub max_segments: u64,
        pub max_attached: u64,
        pub max_pages: u64,
        pub reserved: [u64; 4],
    }

    /// `shm_info`.
    pub struct ShmUsage {
        /// Thirty-two bits and their padding.
        pub segments: u64,
        pub pages: u64,
        pub resident_pages: u64,
        pub swap: [u64; 3],
    }

    /// `sembuf`.
    pub struct SemOperation {
        pub index: u16,
        pub change: i16,
        pub flags: i16,
    }

    /// `seminfo`, with its own names: `SEM_INFO` gives the last but two and the last another meaning.
    pub struct SemInfo {
        pub semmap: i32,
        pub semmni: i32,
        pub semmns: i32,
        pub semmnu: i32,
        pub semmsl: i32,
        pub semopm: i32,
        pub semume: i32,
        pub semusz: i32,
        pub semvmx: i32,
        pub semaem: i32,
    }

    /// `msqid64_ds`.
    pub struct MsgStatus {
        pub perm: IpcPerm,
        pub send_time: i64,
        pub receive_time: i64,
        pub change_time: i64,
        pub bytes: u64,
        pub messages: u64,
        pub max_bytes: u64,
        pub last_sender: i32,
        pub last_receiver: i32,
        pub reserved: [u64; 2],
    }

    /// `msginfo`, with its own names: `MSG_INFO` gives the pool, the map and `msgtql` another meaning.
    pub struct MsgInfo {
        pub msgpool: i32,
        pub msgmap: i32,
        pub msgmax: i32,
        pub msgmnb: i32,
        pub msgmni: i32,
        pub msgssz: i32,
        pub msgtql: i32,
        /// Sixteen bits and their padding.
        pub msgseg: u32,
    }

    /// `mq_attr`.
    pub struct MqAttributes {
        pub flags: i64,
        pub max_messages: i64,
        pub message_size: i64,
        pub messages: i64,
        pub reserved: [u64; 4],
    }

    /// `sigevent`.
    pub struct SigEvent {
        pub value: u64,
        pub signal: i32,
        pub method: i32,
        pub rest: [u64; 6],
    }
}

const _: () = {
    assert!(size_of::<ShmStatus>() == size_of::<libc::shmid_ds>());
    assert!(size_of::<MsgStatus>() == size_of::<libc::msqid_ds>());
    assert!(size_of::<MsgInfo>() == size_of::<libc::msginfo>());
    assert!(size_of::<MqAttributes>() == size_of::<libc::mq_attr>());
    assert!(size_of::<SigEvent>() == size_of::<libc::sigevent>());
};
