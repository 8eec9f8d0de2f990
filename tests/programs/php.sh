# needs: php-cli curl
cat >index.php <<'END'
<?php
session_start();
echo json_encode(["visits" => ++$_SESSION["visits"], "digits" => ctype_digit($_GET["n"]), "uid" => posix_getuid()]);
END
PHP_CLI_SERVER_WORKERS=2 php -d session.save_path="$PWD" -d display_errors=0 -S 127.0.0.1:8000 2>/dev/null &
visit() { curl -fsS -b cookies -c cookies '127.0.0.1:8000/?n=42'; }
retry visit
prints '{"visits":2,"digits":true,"uid":1000}' visit
prints 7 php -r '$memory = shm_attach(1); if (!pcntl_fork()) exit(!shm_put_var($memory, 1, 7));
                 pcntl_wait($status); echo shm_get_var($memory, 1);'
