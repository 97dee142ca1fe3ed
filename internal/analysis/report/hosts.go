package report

import (
	"fmt"
	"strings"
)

// NoteNoHostNames is for a server whose series do not say which host they are from.
const NoteNoHostNames NoteKind = "no_host_names"

// NoHostNames says why series have no host, and what to do.
const NoHostNames = "The series have no instance label. If collectors push to a VictoriaMetrics, start it with " +
	"-relabelConfig=victoriametrics-relabel.yml from deploy/prometheus."

// Some lists the first few of some names, and counts the rest.
func Some(names []string) string {
	const named = 3
	if len(names) > named {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:named], ", "), len(names)-named)
	}
	return strings.Join(names, ", ")
}
