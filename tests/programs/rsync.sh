# needs: rsync
mkdir -p tree/inner served
head -c 4M /dev/urandom >tree/large
ln tree/large tree/inner/twin
ln -s ../large tree/inner/link
printf '[served]\npath = %s\nread only = no\nuse chroot = no\nmunge symlinks = no\n' "$PWD/served" >rsyncd.conf
rsync --daemon --no-detach --config rsyncd.conf --port 8730 --log-file log </dev/null &
retry rsync rsync://127.0.0.1:8730/
push() { rsync -aHz --delete --checksum "$@" tree/ rsync://127.0.0.1:8730/served/; }
push
echo more >>tree/large
push
prints '' push --itemize-changes
rsync -aH served/ copy
diff -r --no-dereference tree copy
test copy/large -ef copy/inner/twin
