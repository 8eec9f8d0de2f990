# needs: mariadb-server
mariadb-install-db --datadir="$PWD/data" --auth-root-authentication-method=normal
serve() { mariadbd --user=user --datadir="$PWD/data" --socket="$PWD/socket" --pid-file="$PWD/pid" --port=3306; }
sql() { mariadb -h 127.0.0.1 -P 3306 -u root -Ne "$1"; }
serve &
retry sql 'select 1'
sql 'create database shop; use shop; create table numbers (n int primary key) select seq n from seq_1_to_50000'
mariadb-slap -h 127.0.0.1 -P 3306 -u root --auto-generate-sql --concurrency 8 --number-of-queries 400

# It recovers from a crash.
kill -KILL "$(cat pid)"
wait
serve &
retry sql 'select 1'
prints 1250025000 sql 'select sum(n) from shop.numbers'
mariadb-dump -S "$PWD/socket" -u root shop >dump
grep -q '(50000)' dump
sql shutdown
wait $!
