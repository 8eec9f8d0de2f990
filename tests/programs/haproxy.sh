# needs: haproxy curl python3
for port in 8001 8002; do
    mkdir $port
    echo $port >$port/index.html
    python3 -m http.server --bind 127.0.0.1 --directory $port $port 2>/dev/null &
    retry curl -f 127.0.0.1:$port
done
cat >haproxy.cfg <<END
global
    maxconn 100
defaults
    mode http
    timeout connect 60s
    timeout client 60s
    timeout server 60s
    errorfile 503 /etc/haproxy/errors/503.http
listen web
    bind 127.0.0.1:8080
    balance roundrobin
    server one 127.0.0.1:8001 check inter 500ms
    server two 127.0.0.1:8002 check inter 500ms
END
haproxy -W -f haproxy.cfg &
answers() { curl -sm 5 127.0.0.1:8080/?[1-6] | sort -u | xargs; }
retry prints '8001 8002' answers

# A reload passes the listener on, and a health check notices a server's end.
kill -USR2 $!
kill %1
retry prints 8002 answers
