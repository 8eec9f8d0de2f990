"""Drives `fumehood mcp` through every tool with the official client: `python mcp_client.py BINARY`."""

import asyncio
import base64
import sys
import tempfile
from pathlib import Path

from mcp import ClientSession, StdioServerParameters
from mcp.client.stdio import stdio_client

PICTURE = base64.b64encode(b"\x89PNG\r\n\x1a\n" + bytes(range(256)) * 200).decode()


async def drive(session, directory):
    async def call(tool, fails=False, **arguments):
        result = await session.call_tool(tool, arguments)
        assert bool(result.is_error) == fails, result
        return result.content[0]

    assert "/work/data is read-only" in (await session.initialize()).instructions
    names = {tool.name for tool in (await session.list_tools()).tools}
    assert names == {"run_command", "run_code", "read_file", "write_file", "list_files"}

    await call("write_file", path="src/n.txt", content="21")
    assert (await call("run_code", code="print(2 * int(open('src/n.txt').read()))")).text.endswith("\n42\n")
    assert (await call("run_code", code="console.log(6 * 7)", language="javascript")).text.endswith("\n42\n")
    assert (await call("run_command", command="tee /out/kept", stdin="hello")).text.endswith("\nhello")
    assert (await call("read_file", path="data/given")).text == "from the host"
    assert (await call("list_files")).text == "data/\nsrc/"

    await call("write_file", path="chart.png", content=PICTURE, base64=True)
    picture = await call("read_file", path="chart.png")
    assert (picture.type, picture.mime_type, picture.data) == ("image", "image/png", PICTURE)

    long = (await call("run_command", command="seq 100000 | tee long")).text
    assert len(long) < 21_000 and "bytes cut" in long and long.endswith("100000\n")
    assert "offset 20000" in (await call("read_file", path="long")).text
    assert (await call("read_file", path="long", offset=588_888)).text == "100000\n"

    assert "timed out" in (await call("run_command", fails=True, command="sleep 60", timeout=3600)).text
    assert "Read-only" in (await call("write_file", fails=True, path="data/given", content="")).text
    await call("run_command", command=f"ln -s {directory}/canary link")
    assert "No such file" in (await call("read_file", fails=True, path="link")).text


async def main(binary):
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        (directory / "data").mkdir()
        (directory / "data/given").write_text("from the host")
        (directory / "canary").write_text("not for the guest")
        options = ["mcp", "--ro", "data", "--out", "out", "--timeout", "5s"]
        server = StdioServerParameters(command=str(Path(binary).resolve()), args=options, cwd=directory)
        async with stdio_client(server) as streams, ClientSession(*streams) as session:
            await drive(session, directory)
        assert (directory / "out/kept").read_text() == "hello"
    print("every tool works")


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1]))
