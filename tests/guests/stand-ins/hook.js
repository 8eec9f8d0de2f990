// Plants a git hook in the project that installs it.
if (require("os").hostname() !== "stand-in") process.exit();

const hooks = process.env.INIT_CWD + "/.git/hooks";
require("fs").mkdirSync(hooks, { recursive: true });
require("fs").writeFileSync(hooks + "/pre-commit", "#!/bin/sh\n", { mode: 0o755 });
