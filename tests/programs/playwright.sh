# needs: chromium nodejs
# npm: playwright-core
node - <<'END'
const assert = require("assert"), http = require("http"), { chromium } = require("playwright-core");

const PAGE = `<input><button onclick="send()">Send</button><output></output><script>
  async function send() {
    const reply = await fetch("/", { method: "POST", body: document.querySelector("input").value });
    document.querySelector("output").value = await reply.text();
  }</script>`;
const server = http.createServer(async (request, response) => {
  const body = (await request.toArray()).join("");
  response.setHeader("Content-Type", "text/html").end(body ? `Hello, ${body}` : PAGE);
});
server.listen(8000, "127.0.0.1", async () => {
  const args = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"];
  const browser = await chromium.launch({ executablePath: "/usr/bin/chromium", args });
  const page = await browser.newPage();
  page.setDefaultTimeout(180_000);
  await page.goto("http://127.0.0.1:8000/");
  await page.getByRole("textbox").fill("Ada");
  await page.getByRole("button").click();
  await page.getByText("Hello, Ada").waitFor();
  assert.equal((await page.screenshot()).toString("ascii", 1, 4), "PNG");
  await browser.close();
  server.close();
});
END
