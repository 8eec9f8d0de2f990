# needs: apache2 curl
mkdir site
head -c 4M /dev/urandom >site/large
printf '#!/bin/sh\necho Content-Type: text/plain\necho\necho "$QUERY_STRING from $REMOTE_ADDR"\n' >site/echo.cgi
chmod +x site/echo.cgi
cat >httpd.conf <<END
Include /etc/apache2/mods-available/mpm_event.load
Include /etc/apache2/mods-enabled/authz_core.load
Include /etc/apache2/mods-enabled/mime.load
Include /etc/apache2/mods-available/cgid.load
ServerName localhost
Listen 8080
DefaultRuntimeDir .
PidFile pid
ErrorLog "|/bin/cat"
TypesConfig /etc/mime.types
DocumentRoot site
EnableSendfile On
Options +ExecCGI
AddHandler cgi-script .cgi
END
control() { apache2 -d "$PWD" -f httpd.conf "$@"; }
control -D FOREGROUND &
retry prints 'hello from 127.0.0.1' curl -fsm 5 '127.0.0.1:8080/echo.cgi?hello'
ab -q -n 200 -c 10 http://127.0.0.1:8080/large >load
grep 'Failed requests: *0$' load
control -k graceful
curl -fsS 127.0.0.1:8080/large | cmp - site/large
control -k stop
wait $!
