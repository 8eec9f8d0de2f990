# needs: postgresql
PATH=$(echo /usr/lib/postgresql/*/bin):$PATH
export PGHOST=127.0.0.1 PGDATABASE=postgres
start() { pg_ctl start --wait --timeout 300 -D data -o "-k $PWD"; }
initdb --auth trust --no-sync data
start
psql -c 'create table numbers as select generate_series(1, 200000) n'
prints 20000100000 psql -qAt -c 'set force_parallel_mode = on' -c 'select sum(n) from numbers'
pgbench --initialize --quiet
pgbench --client 6 --jobs 2 --transactions 40

# It recovers from a crash, and its dump can be read back.
pg_ctl stop -D data --mode immediate
start
createdb copy
pg_dump | psql -q copy
prints 240 psql -h "$PWD" -Atc 'select count(*) from pgbench_history' copy
pg_ctl stop -D data
