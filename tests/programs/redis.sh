# needs: redis-server
redis-server --appendonly yes &
retry prints PONG redis-cli ping
redis-benchmark -q -n 5000 -c 20 -P 50 -t set,lpush
seq 20000 | sed 's/.*/INCR counter/' | redis-cli --pipe
redis-cli bgsave
retry test -s dump.rdb

mkdir replica
redis-server --port 6380 --dir replica --replicaof 127.0.0.1 6379 &
retry prints 20000 redis-cli -p 6380 get counter
