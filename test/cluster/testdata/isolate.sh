# Runs a command as the child of PID 1 of new namespaces, with its own /sys, cgroup tree and state directories.
set -eu
[ $$ = 1 ] || { echo "isolate.sh must be PID 1 of new namespaces" >&2; exit 1; }

checkout=$(cd ../.. && pwd -P)

# In a cgroup namespace, a new mount has the namespace's own cgroup as its root.
umount --recursive --lazy /sys
mount -t sysfs sysfs /sys
mount -t tmpfs -o mode=755 tmpfs /sys/fs/cgroup
for controllers in $(cut -d: -f2 /proc/self/cgroup); do
	mkdir "/sys/fs/cgroup/${controllers#name=}"
	case $controllers in
	name=*) mount -t cgroup -o "none,$controllers" cgroup "/sys/fs/cgroup/${controllers#name=}" ;;
	*) mount -t cgroup -o "$controllers" cgroup "/sys/fs/cgroup/$controllers" ;;
	esac
done
for directory in /run /var/lib /var/log /var/tmp /dev/shm; do
	mount -t tmpfs tmpfs $directory
done
# What the tests add to these goes away with the namespaces.
for directory in etc home; do
	mkdir -p /run/overlays/$directory/upper /run/overlays/$directory/work
	mount -t overlay -o lowerdir=/$directory,upperdir=/run/overlays/$directory/upper,workdir=/run/overlays/$directory/work overlay /$directory
done
# If those mounts have hidden the checkout, the working directory still leads there.
if [ ! -e "$checkout/go.mod" ]; then
	mkdir -p "$checkout"
	mount --no-canonicalize --rbind ../.. "$checkout"
fi

# The kubelet wants these settings, which are the whole machine's. It sees copies, and can write none of the real ones.
for directory in vm kernel; do
	mount --bind -o ro /proc/sys/$directory /proc/sys/$directory
done
for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
	kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
	copy=$(mktemp /run/sysctl.XXXXXX)
	echo "${setting#*=}" > "$copy"
	mount --bind "$copy" "/proc/sys/${setting%=*}"
done

# These mounts are private since unshare, so they are shared only with the containers that are made in here.
mount --make-rshared /
hostname node7
ip link set lo up
mkdir /run/home /run/tmp
# The shell stays, to reap the processes whose parents have ended.
HOME=/run/home TMPDIR=/run/tmp "$@" &
wait $!
