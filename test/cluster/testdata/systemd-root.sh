# systemd-root.sh ROOT lays out a system that has this machine's /usr, and boots nothing but the journal.
set -eu
root=$1
mkdir -p "$root/usr" "$root/etc/systemd/system" "$root/var/lib/dpkg" "$root.upper" "$root.work"
mount -t overlay -o "lowerdir=/usr,upperdir=$root.upper,workdir=$root.work" overlay "$root/usr"
for link in bin sbin lib lib64; do
	ln -s usr/$link "$root/$link"
done
cp -L /etc/os-release /etc/passwd /etc/group "$root/etc"
echo "127.0.0.1 localhost" > "$root/etc/hosts"

# Above all, this keeps the machine's kernel settings, modules and binary formats as they are.
rm -rf "$root"/usr/lib/systemd/system/*.wants "$root"/usr/lib/systemd/system-generators
for unit in systemd-sysctl.service systemd-binfmt.service systemd-modules-load.service systemd-journald-audit.socket; do
	ln -s /dev/null "$root/etc/systemd/system/$unit"
done
# Without a machine id this would be a first boot, which enables every service under /usr.
systemd-id128 new > "$root/etc/machine-id"
for target in sysinit basic; do
	printf '[Unit]\nDefaultDependencies=no\nWants=systemd-journald.service\n' > "$root/etc/systemd/system/$target.target"
done
ln -s /usr/lib/systemd/system/multi-user.target "$root/etc/systemd/system/default.target"
