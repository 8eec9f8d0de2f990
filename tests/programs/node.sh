# needs: nodejs
cat >main.js <<'END'
const assert = require("assert"), cluster = require("cluster"), dgram = require("dgram");
const http = require("http"), { once } = require("events");

async function udp(type, address) {
  const [server, client] = [dgram.createSocket(type), dgram.createSocket(type)];
  server.on("message", (text, sender) => server.send(`${text} from ${sender.address}`, sender.port, sender.address));
  await once(server.bind(0, address), "listening");
  client.send("hello", server.address().port, address);
  const [reply, sender] = await once(client, "message", { signal: AbortSignal.timeout(60_000) });
  assert.deepEqual([`${reply}`, sender.port], [`hello from ${address}`, server.address().port]);
}

async function main() {
  await udp("udp4", "127.0.0.1");
  await udp("udp6", "::1");
  const worker = cluster.fork();
  await once(worker, "listening");
  assert.equal(await (await fetch("http://127.0.0.1:8000/")).text(), worker.process.pid);
  process.exit();
}

if (cluster.isPrimary) main();
else http.createServer((_, response) => response.end(`${process.pid}`)).listen(8000);
END
node main.js
