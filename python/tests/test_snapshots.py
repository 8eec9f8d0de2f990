"""Snapshots and forks of open sandboxes."""

import asyncio
import json
import os
import shutil
import tempfile
import unittest
from pathlib import Path
from unittest import mock

import fumehood

# Makes seeded changes of every sort in the directories that it is given.
CHANGE = """
import contextlib, os, random, shutil, sys
random.seed(sys.argv[1])
for _ in range(int(sys.argv[2])):
    top = random.choice(sys.argv[3:])
    old = random.choice([top] + sorted(f"{at}/{n}" for at, ds, fs in os.walk(top) for n in ds + fs))
    new = random.choice(sorted(at for at, _, _ in os.walk(top))) + "/" + random.choice("abcdef")
    text = random.randbytes(9)
    with contextlib.suppress(OSError):
        random.choice([
            lambda: open(new, "wb").write(text), lambda: open(new, "wb").write(text),
            lambda: open(old, "ab").write(text), lambda: os.truncate(old, random.randrange(99999)),
            lambda: os.mkdir(new), lambda: os.mkdir(new), lambda: os.symlink("none/x", new),
            lambda: os.link(old, new), lambda: os.rename(old, new), lambda: os.rename(old, new),
            lambda: os.unlink(old), lambda: old != top and shutil.rmtree(old),
            lambda: os.chmod(old, random.randrange(0o10000)), lambda: os.lchown(old, text[0], text[1]),
            lambda: os.utime(old, (text[0], text[1])), lambda: os.setxattr(old, "user.a", text),
            lambda: os.removexattr(old, "user.a"),
        ])()
"""
LIST = """
import os, stat, sys, zlib
inodes = {}
walked = [step for top in sys.argv[1:] for step in os.walk(top)]
for path in sorted(f"{at}/{n}" for at, ds, fs in walked for n in ds + fs + ["."]):
    it = os.lstat(path)
    inside = zlib.crc32(open(path, "rb").read()) if stat.S_ISREG(it.st_mode) else ""
    inside = os.readlink(path) if stat.S_ISLNK(it.st_mode) else inside
    print(path, oct(it.st_mode), it.st_uid, it.st_gid, it.st_nlink, it.st_size, it.st_mtime_ns,
          it.st_ctime_ns, inside, inodes.setdefault((it.st_dev, it.st_ino), path),
          [os.getxattr(path, name) for name in os.listxattr(path, follow_symlinks=False)])
"""
PLACES = ["/work", "/tmp", "/project"]


def change(box, seed, count=25):
    box.run(["python3", "-c", CHANGE, str(seed), str(count), *PLACES], check=True)


def listing(box):
    return box.run(["python3", "-c", LIST, *PLACES], check=True).stdout.splitlines()


def bytes_in(directory):
    return sum(path.stat().st_size for path in Path(directory).rglob("*") if path.is_file())


class Snapshots(unittest.TestCase):
    maxDiff = None

    def setUp(self):
        self.directory = Path(self.enterContext(tempfile.TemporaryDirectory()))
        for name in "a/a/a", "a/b", "b", "c/d":
            (self.directory / "project" / name).parent.mkdir(parents=True, exist_ok=True)
            (self.directory / "project" / name).write_text(name)

    def sandbox(self, **options):
        mount = {self.directory / "project": "/project"}
        return self.enterContext(fumehood.Sandbox(user=0, cow=mount, timeout=120, **options))

    def test_each_fork_and_snapshot_equals_its_source_after_any_changes(self):
        box = self.sandbox()
        for step in range(36):
            change(box, step)
            if step % 5 == 4:
                box.snapshot(self.directory / str(step))
                copy = self.sandbox(from_snapshot=self.directory / str(step))
            else:
                copy = box.fork()
            self.assertEqual(listing(copy), listing(box), f"step {step}")
            box, done = (copy, box) if step % 3 == 2 else (box, copy)
            done.close()

    def test_there_may_be_more_snapshots_than_can_lie_on_each_other(self):
        box = self.sandbox()
        change(box, "start", 60)
        for step in range(70):
            box.write(f"{step % 9}", str(step))
            box.fork().close() if step < 35 else box.snapshot(self.directory / str(step))
        self.assertEqual(listing(self.sandbox(from_snapshot=self.directory / "69")), listing(box))

    def test_a_snapshot_holds_only_what_has_changed_since_the_last(self):
        box, first, second = self.sandbox(), self.directory / "first", self.directory / "second"
        box.write("big", b"x" * (8 << 20))
        box.snapshot(first)
        box.run(["sh", "-c", "mv big moved; chmod 600 moved; echo new >small"], check=True)
        box.snapshot(second)
        self.assertLess(bytes_in(second), 10_000)
        shutil.rmtree(first)
        self.assertEqual(listing(self.enterContext(box.fork())), listing(box))

    def test_what_a_running_process_writes_reaches_the_next_fork(self):
        box = self.sandbox()
        writer = box.spawn(["sh", "-c", "exec 3>log; while read line; do echo $line >&3; echo; done"])
        for count in 1, 2, 3:
            writer.stdin.write("x\n")
            writer.stdout.readline()
            with box.fork() as fork:
                self.assertEqual(fork.read("log"), b"x\n" * count)
                self.assertEqual(fork.run(["pgrep", "sh"]).stdout, "")

    def test_forks_do_not_share_their_lock_files(self):
        box = self.sandbox()
        box.write("lock", "")
        first, second = (self.enterContext(box.fork()) for _ in range(2))
        first.spawn(["flock", "lock", "sh", "-c", "echo; exec cat"]).stdout.readline()
        statuses = [fork.run(["flock", "-n", "lock", "true"]).returncode for fork in (first, second)]
        self.assertEqual((statuses, first.changes()), ([1, 0], []))

    def test_the_entrypoint_of_an_image_is_for_the_one_command_of_run(self):
        rootfs = {"type": "layers", "diff_ids": []}
        config = {"Entrypoint": ["/usr/bin/echo", "entry"], "Cmd": ["own"]}
        architecture = {"x86_64": "amd64", "aarch64": "arm64"}[os.uname().machine]
        image = {"os": "linux", "architecture": architecture, "rootfs": rootfs, "config": config}
        (self.directory / "config").write_text(json.dumps(image))
        (self.directory / "manifest.json").write_text('[{"Config": "config"}]')
        self.enterContext(mock.patch.dict(os.environ, XDG_CACHE_HOME=str(self.directory)))
        options = {
            "image": self.directory,
            "ro": [at for at in ("/usr", "/lib", "/lib64") if os.path.exists(at)],
        }
        self.assertEqual(fumehood.run(**options).stdout, "entry own\n")
        self.assertEqual(fumehood.run(["given"], **options).stdout, "entry given\n")
        with fumehood.Sandbox(**options) as box, box.fork() as fork:
            self.assertEqual(fork.run(["echo", "plain"]).stdout, "plain\n")

    def test_a_fork_has_the_limits_but_not_the_outputs_and_outlives_its_source(self):
        out = self.directory / "out"
        box = self.sandbox(out=out, env={"A": "1"}, disk="4M", publish="0:80")
        box.write("state", "old")
        fork = self.enterContext(box.fork())
        self.assertNotEqual(fork.ports, box.ports)
        box.close()
        self.assertEqual(fork.run(["sh", "-c", "cat state; echo $A; echo new >state"]).stdout, "old1\n")
        self.assertEqual(fork.changes(), [fumehood.Change("/work/state", "modified")])
        self.assertIn("disk", fork.run(["sh", "-c", "head -c 99M /dev/zero >big"]).limits_hit)

    def test_the_files_of_forks_go_with_the_last_of_them(self):
        def holders():
            places = {os.environ["TMPDIR"], "/dev/shm", "/tmp", "/var/tmp"}
            manifests = (path for place in places for path in Path(place).glob("fumehood-*/snapshot.json"))
            return [path for path in manifests if os.access(path, os.R_OK) and mark in path.read_text()]

        mark = str(self.directory)
        self.enterContext(mock.patch.dict(os.environ, TMPDIR=mark, XDG_RUNTIME_DIR=mark))
        box = self.sandbox(disk="4M")
        for _ in range(9):
            box.write("rewritten", b"x" * (3 << 20))
            box.fork().close()
            self.assertLess(sum(bytes_in(path.parent) for path in holders()), 8 << 20)
        box.close()
        box = self.sandbox()
        forks = [box.fork() for _ in range(3)]
        for sandbox in [box, *forks]:
            self.assertEqual(len(holders()), 1)
            sandbox.close()
        self.assertEqual(holders(), [])

    def test_asyncio_forks_side_by_side(self):
        async def rollout(box, number):
            async with await box.fork() as fork:
                return (await fork.run(["sh", "-c", f"echo {number} >>state; cat state"])).stdout

        async def main():
            async with fumehood.AsyncSandbox() as box:
                await box.write("state", "base ")
                return await asyncio.gather(*(rollout(box, number) for number in range(8)))

        self.assertEqual(asyncio.run(main()), [f"base {number}\n" for number in range(8)])
