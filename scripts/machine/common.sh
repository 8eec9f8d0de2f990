# Runs the tests, or shell commands, in a virtual machine with no network. The script that sources this defines:
#
#     work          a directory for what is kept between runs
#     cargo         the command that builds for the machine
#     kernel        a directory with boot/vmlinuz-* and lib/modules/
#     busybox       a static one for the machine
#     modules       what to load besides 9p and overlay, and module_directories, where they are
#     mount_root    prints the commands that mount /root. The host's files are in /host, read-only
#     qemu          the emulator's command, and kernel_options

mkdir -p "$work"
# Several machines may run at once.
run=$(mktemp -d "$work/run-XXXXXX")
trap 'rm -rf "$run"' EXIT

executables() {
    grep -o '"executable":"[^"]*"' | cut -d'"' -f4
}

# Prints the shell commands that run each test binary with these arguments.
test_commands() {
    echo 'status=0'
    "$cargo" test --no-run --message-format json-render-diagnostics | grep '"test":true},"features"' | executables |
        while read -r binary; do
            printf '%q ' "$binary" --color never "$@"
            echo '|| status=1'
        done
    echo 'exit $status'
}

# Prints the shell commands that the script's arguments ask for, and builds what they need.
commands() {
    printf 'cd %q\n' "$PWD"
    if [ "${1-}" = --sh ]; then
        local binary=${FUMEHOOD-}
        [ -n "$binary" ] || binary=$("$cargo" build --bin fumehood --message-format json-render-diagnostics | executables)
        install -D "$binary" "$run/initramfs/carried/bin/fumehood"
        printf '%s\n' "$2"
    else
        test_commands "$@"
    fi
}

make_initramfs() {
    local root=$run/initramfs directory
    mkdir -p "$root"/{bin,carried,host,layer,root,proc,dev}
    cp "$busybox" "$root/bin/busybox"
    for directory in drivers/virtio net/9p fs/{9p,fscache,netfs,overlayfs} "${module_directories[@]}"; do
        (cd "$kernel" && cp -r --parents -t "$root" lib/modules/*/kernel/$directory)
    done
    command busybox depmod -b "$root" "$(ls "$root/lib/modules")"
    cp "$1" "$root/carried/commands"
    { echo "modules='virtio_pci 9pnet_virtio 9p overlay $modules'"; echo 'mount_root() {'; mount_root; echo '}'; } >"$root/machine"
    install scripts/machine/init "$root/init"
    (cd "$root" && find . | command busybox cpio -o -H newc -R 0:0 2>/dev/null) >"$run/initramfs.cpio"
    rm -rf "$root"
}

# Runs the commands in the file $1, with further arguments for the emulator. Succeeds if they do.
boot() {
    make_initramfs "$1"
    timeout --foreground -k 5 "${TIMEOUT:-4h}" "${qemu[@]}" "${@:2}" -smp 2 -m 4G -nic none -nographic -no-reboot \
        -kernel "$kernel"/boot/vmlinuz-* -initrd "$run/initramfs.cpio" -append "$kernel_options quiet panic=-1" \
        -virtfs local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap </dev/null |
        sed -u 's/\r//; s/.*\x1b\[2J//; /\x1b/d' | tee "$run/console.log"
    grep -qx 'status 0' "$run/console.log"
}
