# needs: nginx-light curl openssl
openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=localhost -keyout key.pem -out cert.pem 2>/dev/null
mkdir site
head -c 8M /dev/urandom >site/large
cat >nginx.conf <<END
pid $PWD/pid;
worker_processes 2;
events {}
http {
    include /etc/nginx/mime.types;
    $(printf "%s_temp_path $PWD/spool; " client_body fastcgi proxy scgi uwsgi)
    access_log $PWD/access.log;
    sendfile on;
    server { listen 8080; root $PWD/site; location /version { return 200 first; } }
    server {
        listen 8443 ssl http2;
        ssl_certificate cert.pem;
        ssl_certificate_key key.pem;
        location / { proxy_pass http://127.0.0.1:8080; }
    }
}
END
control() { nginx -e stderr -c "$PWD/nginx.conf" "$@"; }
control
retry prints first curl -fsm 5 localhost:8080/version
curl -fsS --cacert cert.pem https://localhost:8443/large | cmp - site/large
sed -i s/first/second/ nginx.conf
control -s reload
retry prints second curl -fsm 5 localhost:8080/version
control -s quit
retry test ! -e pid
