"""The shell scripts that `compare.py` times. Each starts in an empty directory and prints a result."""

START = "echo up"

WORKLOADS: dict[str, str] = {
    "build": r"""
        for unit in a b c d; do
            printf '#include <string.h>\n#include <stdio.h>\n' > $unit.c
            echo "int $unit(const char *s) { return strlen(s); }" >> $unit.c
            cc -O2 -c $unit.c
        done
        echo 'int d(const char *); int main(void) { return d("abc") != 3; }' > main.c
        cc main.c a.o b.o c.o d.o && ./a.out && echo built
    """,
    "copy": """
        mkdir first second
        cp -r /usr/include/linux first
        tar -c -C first . | tar -x -C second
        cat second/linux/*.h | cksum
        rm -r first second
    """,
    "git": """
        git init --quiet
        export GIT_AUTHOR_NAME=b GIT_AUTHOR_EMAIL=b@example.org
        export GIT_COMMITTER_NAME=b GIT_COMMITTER_EMAIL=b@example.org
        for round in 1 2 3; do
            for file in $(seq 60); do echo "$round $file" >> "$file.txt"; done
            git add --all && git commit --quiet --message "$round"
        done
        git ls-tree HEAD | cksum
    """,
    "imports": """
        python3 -c 'import email.message, http.client, pathlib, pydoc, tarfile, xml.dom.minidom; print("in")'
    """,
    "compute": """
        python3 -c 'print(sum(n * n % 7 for n in range(2_000_000)))'
    """,
    "processes": """
        for n in $(seq 200); do basename "/$n"; done | tail -n 1
    """,
    "database": """
        python3 -c '
import sqlite3
db = sqlite3.connect("data.db")
db.execute("create table log(line text)")
for n in range(600):
    with db:
        db.execute("insert into log values (?)", (str(n) * 40,))
print(db.execute("select sum(length(line)) from log").fetchone())'
    """,
    "pipes": """
        head -c 300M /dev/zero | tr '\\0' x | wc -c
    """,
    "search": """
        grep -rc 'static inline' /usr/include | sort | cksum
    """,
    "pandas": """
        python3 -c 'import pandas; print(pandas.Series(range(1000)).sum())'
    """,
    "virtualenv": """
        python3 -m venv --without-pip env
        wheels=/usr/share/python-wheels
        pip=$(ls $wheels/pip-*.whl)/pip
        env/bin/python $pip install --quiet --no-index --find-links $wheels pip setuptools
        env/bin/pip list --disable-pip-version-check
    """,
    "repository": """
        cp -r /usr/include/linux /usr/include/c++ .
        git init --quiet && git add --all
        git -c user.name=b -c user.email=b@example.org commit --quiet --message first
        git status --short
        git grep --count 'struct ' | cksum
        git grep --count 'template' HEAD | cksum
    """,
}
