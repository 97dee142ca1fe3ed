package nvidia

import (
	"path/filepath"
	"syscall"
)

// ModuleInstance tells one load of the driver's kernel module from the next within a boot, and is 0 where that is not known.
// It is the inode of the module's directory in sysfs, which does not reuse them.
func ModuleInstance(root string) uint64 {
	var stat syscall.Stat_t
	if syscall.Stat(filepath.Join("/", root, "sys/module/nvidia"), &stat) != nil {
		return 0
	}
	return stat.Ino
}
