// Package doctor says what a host can measure, and how to get the rest.
package doctor

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/charmbracelet/x/ansi"

	"github.com/gpuproc/gpuproc/internal/analysis/live"
	"github.com/gpuproc/gpuproc/internal/cli/feed"
	"github.com/gpuproc/gpuproc/internal/format/text"
	"github.com/gpuproc/gpuproc/internal/service/notice"
)

// Status is the outcome of a check.
type Status string

// The outcomes.
const (
	OK Status = "ok"
	// Limited means that some metrics will be missing.
	Limited Status = "limited"
	// Failed means that GPUs cannot be read.
	Failed Status = "failed"
	// Critical means that a GPU must not be given work.
	Critical Status = "critical"
	// Absent means that the host has no such thing, and needs none.
	Absent Status = "absent"
)

// Check is one finding.
type Check struct {
	Name   string `json:"name"`
	Status Status `json:"status"`
	Detail string `json:"detail"`
	Remedy string `json:"remedy,omitempty"`
}

// checkOf returns a notice as a finding, with the remedy that the CLI has.
func checkOf(name string, status Status, n notice.Notice) Check {
	return Check{Name: name, Status: status, Detail: n.Problem, Remedy: cmp.Or(n.CLIRemedy, n.Remedy)}
}

// add appends another notice to the finding, and says no remedy twice.
func (c *Check) add(n notice.Notice) {
	c.Detail = strings.TrimSpace(c.Detail + " " + n.Problem)
	if remedy := cmp.Or(n.CLIRemedy, n.Remedy); !strings.Contains(c.Remedy, remedy) {
		c.Remedy = strings.TrimSpace(c.Remedy + " " + remedy)
	}
}

// GPU is what one GPU gives.
type GPU struct {
	ID    string `json:"id"`
	Index int    `json:"index"`
	Model string `json:"model"`
	// Missing names the metrics that it does not give.
	Missing []string `json:"missing"`
	// Health and HealthReason are gpu.health.level and gpu.health.reason, as far as one look can tell them.
	Health       string `json:"health,omitempty"`
	HealthReason string `json:"health_reason,omitempty"`
}

// Report is all findings.
type Report struct {
	// Readable says that at least one GPU can be read.
	Readable bool `json:"gpus_readable"`
	// Critical says that a GPU is lost, needs a reset or has failed otherwise.
	Critical bool    `json:"gpus_critical"`
	Checks   []Check `json:"checks"`
	GPUs     []GPU   `json:"gpus"`
}

// Passed reports whether GPUs can be read and none is critical.
func (r Report) Passed() bool { return r.Readable && !r.Critical }

// Options are the receiver's settings of the same names.
type Options struct{ RootPath, LibraryPath string }

// Examine looks at the host. It only reads.
func Examine(ctx context.Context, options Options) Report {
	driver := readDriver(ctx, options.LibraryPath)
	endpoint, endpointErr := feed.Service(live.Metrics, 0)
	driver.service = askService(ctx, endpoint, driver.readings)
	dcgm := checkDCGM(ctx, driver.lackProfiling() > 0)
	r := Report{GPUs: driver.gpus()}
	permissions, scheduler := checkPermissions(options.RootPath, driver.readings), checkScheduler(ctx, options.RootPath)
	switch {
	case permissions.Status != Limited:
	case endpointErr != nil:
		permissions.Remedy = endpointErr.Error() + "."
	default:
		consultService(endpoint, driver.service, &permissions, &scheduler)
	}
	r.Checks = append(driver.checks(dcgm.Status == OK),
		checkNamespace(driver.readings), permissions, scheduler, dcgm)
	r.Readable = !slices.ContainsFunc(r.Checks, func(c Check) bool { return c.Status == Failed })
	r.Critical = slices.ContainsFunc(r.Checks, func(c Check) bool { return c.Status == Critical })
	return r
}

// WriteJSON writes the report for programs.
func (r Report) WriteJSON(w io.Writer) error {
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	return encoder.Encode(r)
}

// WriteText writes the report for people, 100 columns wide.
func (r Report) WriteText(w io.Writer) error {
	const indent = 30
	var b strings.Builder
	line := func(head, body string) {
		wrapped := ansi.Wordwrap(text.Clean(body), 100-indent, "")
		fmt.Fprintf(&b, "%-*s%s\n", indent, head, strings.ReplaceAll(wrapped, "\n", "\n"+strings.Repeat(" ", indent)))
	}
	for _, c := range r.Checks {
		line(fmt.Sprintf("%-9s%s", c.Status, strings.ReplaceAll(c.Name, "_", " ")), c.Detail)
		if c.Remedy != "" {
			line("", "→ "+c.Remedy)
		}
	}
	for i, g := range r.GPUs {
		if i == 0 {
			b.WriteString("\n")
		}
		gives := "all metrics"
		if len(g.Missing) > 0 {
			gives = "no " + strings.Join(g.Missing, ", no ")
		}
		fmt.Fprintf(&b, "GPU %d  %s  %s\n       %s\n", g.Index, text.Clean(g.Model), text.Clean(g.ID), gives)
	}
	_, err := io.WriteString(w, b.String())
	return err
}
