package gpu

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// Selection is a user's list of GPUs: indices, and UUIDs or their beginnings.
// An empty list selects all. A board brings its MIG instances with it.
type Selection []string

var selectorPattern = regexp.MustCompile(`^(\d{1,4}|(?i:GPU|MIG)-[\w/-]+)$`)

// Validate refuses entries that can name no GPU.
func (s Selection) Validate() error {
	for _, entry := range s {
		if !selectorPattern.MatchString(entry) {
			return fmt.Errorf("%q is neither an index nor a UUID; use what `nvidia-smi -L` prints, such as 0 or GPU-3f2a…", entry)
		}
	}
	return nil
}

// Has reports whether the selection includes d.
func (s Selection) Has(d *Device) bool { return len(s) == 0 || s.Names(d) }

// Names is Has, but false for an empty list.
func (s Selection) Names(d *Device) bool { return slices.ContainsFunc(s, d.Is) }

// Is reports whether one entry of a Selection names d or its board.
func (d *Device) Is(entry string) bool {
	if index, err := strconv.Atoi(entry); err == nil {
		return index == d.Index
	}
	if strings.Contains(entry, "/") {
		return strings.EqualFold(entry, d.ID)
	}
	begins := func(id string) bool { return len(id) >= len(entry) && strings.EqualFold(id[:len(entry)], entry) }
	return begins(d.ID) || slices.ContainsFunc(d.Aliases, begins)
}
