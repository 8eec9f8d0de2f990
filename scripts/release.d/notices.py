"""Prints the licences of what a released binary contains. Usage: notices.py TARGET GCC"""

import json
import re
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

LICENCE_FILE = re.compile(r"licen[cs]e|copying|copyright|notice", re.IGNORECASE)
GLIBC = """\
This program contains the GNU C Library, linked statically and unchanged. The library is copyright the Free
Software Foundation and others, and is covered by the GNU Lesser General Public License, version 2.1 or later.
It was built from the source package {source} of {system}.

You may change the library and link the program with your version: install it for your gcc, and run
scripts/release in the source of this version of fumehood. You may reverse engineer the program to debug
such changes.

The program also contains parts of libgcc, under the GCC Runtime Library Exception, and Rust's standard
library, which is copyright the Rust Project Contributors and licensed under MIT OR Apache-2.0.
"""


def output(*command: str) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


def glibc(gcc: str) -> Iterator[tuple[str, str]]:
    archive = Path(output(gcc, "-print-file-name=libc.a")).resolve()
    package = output("dpkg-query", "--search", str(archive)).split(": ")[0]
    # A cross compiler's library is packaged from another source, which it names in Built-Using.
    fields = "${Built-Using}\n${source:Package} (= ${source:Version})"
    described = output("dpkg-query", "--show", "--showformat", fields, package)
    source = re.findall(r"glibc \(= [^)]+\)", described)[0]
    system = output("sh", "-c", '. /etc/os-release && echo "$PRETTY_NAME"')
    yield "The GNU C Library", GLIBC.format(source=source, system=system)
    yield "Its copyright notices", Path("/usr/share/doc", package.split(":")[0], "copyright").read_text()
    yield "Its licence", Path("/usr/share/common-licenses/LGPL-2.1").read_text()


def crates(target: str) -> Iterator[tuple[str, str]]:
    """Each text once, under the names of the crates that have it."""
    tree = output(
        "cargo", "tree", "--locked", f"--target={target}", "--edges=normal,no-proc-macro", "--prefix=none"
    )
    linked = {tuple(line.split()[:2]) for line in tree.splitlines()}
    metadata = output("cargo", "metadata", "--locked", "--format-version=1", f"--filter-platform={target}")
    holders: dict[str, list[str]] = defaultdict(list)
    for crate in json.loads(metadata)["packages"]:
        if crate["source"] and (crate["name"], f"v{crate['version']}") in linked:
            files = sorted(Path(crate["manifest_path"]).parent.rglob("*"))
            texts = [file.read_text(errors="replace") for file in files if is_licence(file)]
            authors = ", ".join(crate["authors"]) or "its authors"
            for text in dict.fromkeys(texts) or [f"By {authors}, under {crate['license']}."]:
                holders[text].append(f"{crate['name']} {crate['version']}")
    for text, names in holders.items():
        yield "\n".join(names), text


def is_licence(file: Path) -> bool:
    return bool(LICENCE_FILE.match(file.name)) and file.suffix != ".rs" and file.is_file()


def main() -> None:
    target, gcc = sys.argv[1:]
    for heading, text in [*glibc(gcc), *crates(target)]:
        print("=" * 80, heading, "=" * 80, text.strip("\n"), sep="\n", end="\n\n")


if __name__ == "__main__":
    main()
