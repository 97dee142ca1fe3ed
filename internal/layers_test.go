package internal_test

import (
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// Others may hold a client and spell a name. All else of promquery writes or sends a query.
func TestOnlyTheStoreWritesPromQL(t *testing.T) {
	used, err := exec.Command("grep", "-rnoE", "--include=*.go", "--exclude=*_test.go", `promquery\.\w+`,
		"cli", "analysis", "../cmd", "../exporter").Output()
	require.NoError(t, err)
	for line := range strings.Lines(string(used)) {
		assert.Regexp(t, `\.(New|Client|Clusters|Err\w+|NameOf|LabelOf|Lateness|Instance|ExportedInstance)\n`, line)
	}
}

func TestImportsFollowTheDesign(t *testing.T) {
	const module = "github.com/gpuproc/gpuproc/"
	listing, err := exec.Command("go", "list", "-f", `{{.ImportPath}} {{join .Imports " "}}`, module+"...").Output()
	require.NoError(t, err)

	for _, rule := range []struct{ why, packages, except, forbidden string }{
		{why: "the model and the rules are plain Go", packages: `^internal/(model|classify)`, forbidden: `opentelemetry|^internal/otlp`},
		{
			why:       "the write side knows no view",
			packages:  `^(receiver|processor|connector|internal/(device|host|scheduler|inference|otlp|format|service))`,
			forbidden: `^(internal/(analysis|cli)|exporter)`,
		},
		{why: "analysis reads no source", packages: `^internal/analysis`, forbidden: `^(internal/(cli|device)|receiver)`},
		{why: "NVML has one folder", packages: `.`, except: `^internal/(device/nvidia|testing)`, forbidden: `NVIDIA/go-nvml`},
	} {
		checked := 0
		for line := range strings.Lines(strings.ReplaceAll(string(listing), module, "")) {
			name, imports, _ := strings.Cut(strings.TrimSpace(line), " ")
			if !regexp.MustCompile(rule.packages).MatchString(name) || (rule.except != "" && regexp.MustCompile(rule.except).MatchString(name)) {
				continue
			}
			checked++
			for imported := range strings.FieldsSeq(imports) {
				assert.NotRegexp(t, rule.forbidden, imported, "%s: %s", name, rule.why)
			}
		}
		assert.Positive(t, checked, rule.why)
	}
}
