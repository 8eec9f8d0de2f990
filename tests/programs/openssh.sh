# needs: openssh-server openssh-client
ssh-keygen -q -t ed25519 -N '' -f host
ssh-keygen -q -t ed25519 -N '' -f id
/usr/sbin/sshd -De -p 2222 -h "$PWD/host" -o UsePAM=no -o PidFile=none -o StrictModes=no \
    -o AuthorizedKeysFile="$PWD/id.pub" &
options=(-i id -o StrictHostKeyChecking=no -o BatchMode=yes -o LogLevel=error)
retry bash -c ': </dev/tcp/127.0.0.1/2222'
prints user ssh "${options[@]}" -p 2222 127.0.0.1 whoami
head -c 4M /dev/urandom >large
scp "${options[@]}" -P 2222 large 127.0.0.1:copy
cmp large copy

# A second login goes through a port that the first forwards.
ssh "${options[@]}" -p 2222 -fN -L 2223:127.0.0.1:2222 127.0.0.1
prints 42 ssh "${options[@]}" -p 2223 127.0.0.1 expr 40 + 2
