package report

import (
	"fmt"
	"strings"
)

// UnnamedHosts is the note for a server whose series do not say which host they are from.
var UnnamedHosts = Note{Kind: "no_host_names", Text: "Some series have no instance label, so their hosts cannot be named or told apart. " +
	"A VictoriaMetrics that collectors push to needs -relabelConfig=victoriametrics-relabel.yml; the file is in deploy/prometheus."}

// Some lists the first few of some names, and counts the rest.
func Some(names []string) string {
	const named = 3
	if len(names) > named {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:named], ", "), len(names)-named)
	}
	return strings.Join(names, ", ")
}
