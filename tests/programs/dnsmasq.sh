# needs: dnsmasq-base bind9-dnsutils
serve() { dnsmasq --keep-in-foreground --no-resolv --no-hosts --pid-file= --log-facility=- "$@"; }
serve --port 5301 --host-record shop.test,192.0.2.7 --txt-record shop.test,open &
serve --port 5302 --server /test/127.0.0.1#5301 &
ask() { dig @127.0.0.1 +short +tries=1 +timeout=1 "$@"; }
retry prints 192.0.2.7 ask -p 5301 shop.test
retry prints 192.0.2.7 ask -p 5302 shop.test
prints '"open"' ask -p 5302 +tcp +timeout=60 shop.test txt
