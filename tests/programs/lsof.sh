# needs: lsof python3
python3 - <<'END' &
import signal, socket

held = [open("held", "w"), socket.create_server(("127.0.0.1", 8004)), socket.socket(socket.AF_INET6, socket.SOCK_DGRAM)]
held[-1].bind(("::1", 8005))
held.append(socket.create_server(("::1", 8006), family=socket.AF_INET6))
open("ready", "w").close()
signal.pause()
END
retry test -e ready
for what in held -i4TCP:8004 -i6UDP:8005 '-iTCP@[::1]:8006'; do
    prints $! lsof -t "$what"
done
