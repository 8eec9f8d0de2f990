# needs: memcached python3
memcached --listen 127.0.0.1 --udp-port 11211 --threads 4 &
retry bash -c ': </dev/tcp/127.0.0.1/11211'
python3 - <<'END'
import socket

tcp = socket.create_connection(("127.0.0.1", 11211))
tcp.sendall(b"".join(b"set key%d 0 0 5\r\n%05d\r\n" % (n, n) for n in range(5000)))
assert tcp.makefile("rb").read(8 * 5000) == b"STORED\r\n" * 5000

udp = socket.socket(type=socket.SOCK_DGRAM)
udp.settimeout(60)
udp.sendto(b"\0\1\0\0\0\1\0\0get key4321\r\n", ("127.0.0.1", 11211))
assert b"\r\n04321\r\n" in udp.recv(1500)
END
