package identity

import (
	"cmp"
	"os"
	"os/user"
	"path/filepath"
	"strings"
	"sync"
	"time"
)

const (
	maxUsers = 4096
	// retryUnknownUser lets a name appear after the directory was down.
	retryUnknownUser = time.Minute
)

// Users names user ids. It is safe for concurrent use.
type Users struct {
	root string

	mu    sync.Mutex
	names map[string]userName
}

type userName struct {
	name string
	at   time.Time
}

// NewUsers returns the users of the host whose / is at root.
func NewUsers(root string) *Users { return &Users{root: root, names: map[string]userName{}} }

// Name returns a user's name, or the id if it has none. It may wait for a directory server.
func (u *Users) Name(uid string) string {
	u.mu.Lock()
	known, ok := u.names[uid]
	u.mu.Unlock()
	if ok && (known.name != uid || time.Since(known.at) < retryUnknownUser) {
		return known.name
	}
	name := u.lookup(uid)
	u.mu.Lock()
	defer u.mu.Unlock()
	if len(u.names) >= maxUsers {
		clear(u.names)
	}
	u.names[uid] = userName{name, time.Now()}
	return name
}

// lookup goes through the C library, which asks SSSD or LDAP. In a container the
// host's passwd file comes first, and the image's own users mean nothing.
func (u *Users) lookup(uid string) string {
	if filepath.Clean(u.root) != "/" {
		if name := nameInPasswd(filepath.Join(u.root, "etc/passwd"), uid); name != "" {
			return name
		}
		if nameInPasswd("/etc/passwd", uid) != "" {
			return uid
		}
	}
	found, err := user.LookupId(uid)
	if err == nil {
		return found.Username
	}
	// A file that is mounted by itself, as by the unit and the chart, stays as it was when useradd replaces it.
	return cmp.Or(nameInPasswd(filepath.Join(u.root, "proc/1/root/etc/passwd"), uid), uid)
}

func nameInPasswd(path, uid string) string {
	content, _ := os.ReadFile(path)
	for line := range strings.Lines(string(content)) {
		if fields := strings.Split(line, ":"); len(fields) > 2 && fields[2] == uid {
			return fields[0]
		}
	}
	return ""
}
