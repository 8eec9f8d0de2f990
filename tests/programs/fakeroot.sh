# needs: fakeroot
mkdir -p package/DEBIAN
printf '%s\n' 'Package: demo' 'Version: 1' 'Architecture: all' 'Maintainer: M' 'Description: D' >package/DEBIAN/control
# fakeroot also tries the real chown, and passes on the EINVAL of the native run's user namespace.
fakeroot sh -c 'mknod package/null c 1 3; touch package/log; chown 12:34 package/log; dpkg-deb --build package'
dpkg-deb --fsys-tarfile package.deb | tar --numeric-owner -tv >listing
grep '^c.* 0/0 .*1,3 .*null' listing
grep ' 12/34 .*log' listing
