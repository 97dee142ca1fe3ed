// Package report works out how a run went, what limited it, and what a token cost.
package report

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"time"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/gpuproc/gpuproc/internal/model/opt"
)

// Users keep reports and compare with them, so fields may be added to this version but none changed.
const (
	format  = "gpuproc-report"
	version = 1
)

// Report is what --json writes.
type Report struct {
	Format  string `json:"format"`
	Version int    `json:"version"`
	// Source says where the figures come from.
	Source    string  `json:"source"`
	Simulated bool    `json:"simulated"`
	Engine    *Engine `json:"engine,omitempty"`
	Period
	Stages []Period `json:"stages,omitempty"`
	// Client is the load generator's own summary.
	Client    Values     `json:"client,omitempty"`
	GPUs      []GPU      `json:"gpus,omitempty"`
	Processes []Process  `json:"processes,omitempty"`
	Startup   []Phase    `json:"startup,omitempty"`
	Limit     *Limit     `json:"limit,omitempty"`
	Pipeline  []Labelled `json:"omni_stages,omitempty"`
	Transfers []Labelled `json:"omni_transfers,omitempty"`
	Payloads  []Labelled `json:"payloads,omitempty"`
	Notes     []string   `json:"notes,omitempty"`
	Plots     []Plot     `json:"-"`
}

// Engine is the engine that the report is about.
type Engine struct {
	Name    string `json:"name"`
	Model   string `json:"model,omitempty"`
	Host    string `json:"host"`
	Address string `json:"address"`
}

// Period is the figures of the whole run or of a stage.
type Period struct {
	Name string    `json:"name,omitempty"`
	From time.Time `json:"from,omitzero"`
	To   time.Time `json:"to,omitzero"`
	// Summary has inference-perf's keys, and Cost the GPUs' side.
	Summary Values `json:"summary,omitempty"`
	Cost    Values `json:"cost,omitempty"`
	// Classes is GPU-seconds by workload class.
	Classes Values `json:"class_seconds,omitempty"`
	// Absent has the reason for each figure that is missing.
	Absent    map[string]string `json:"absent,omitempty"`
	Coarse    []string          `json:"coarse,omitempty"`
	Estimated []string          `json:"estimated,omitempty"`
}

// put sets a figure, or says why it is absent.
func (p *Period) put(values *Values, key string, v opt.Float, reason string) {
	if values.set(key, v); !v.OK {
		if p.Absent == nil {
			p.Absent = map[string]string{}
		}
		p.Absent[key] = reason
	}
}

// GPU is a GPU that was counted.
type GPU struct {
	ID    string `json:"id"`
	Name  string `json:"name"`
	Host  string `json:"host"`
	Model string `json:"model,omitempty"`
	// Shared says that others used it too, so its share is an estimate.
	Shared  bool   `json:"shared"`
	Figures Values `json:"figures"`
}

// Process is a process's most memory on one GPU.
type Process struct {
	PID   string  `json:"pid"`
	Title string  `json:"title"`
	GPU   string  `json:"gpu"`
	Peak  float64 `json:"peak_vram_bytes"`
}

// Labelled is a row of figures.
type Labelled struct {
	Name    string `json:"name"`
	Figures Values `json:"figures"`
}

// Value is one figure.
type Value struct {
	Key    string
	Number float64
}

// Values are a JSON object that keeps its order. What was not measured is not in it.
type Values []Value

// Get returns a figure.
func (vs Values) Get(key string) opt.Float {
	if at := slices.IndexFunc(vs, func(v Value) bool { return v.Key == key }); at >= 0 {
		return opt.Some(vs[at].Number)
	}
	return opt.Float{}
}

func (vs *Values) set(key string, v opt.Float) {
	if v.OK {
		*vs = append(*vs, Value{key, v.Value})
	}
}

// MarshalJSON implements json.Marshaler.
func (vs Values) MarshalJSON() ([]byte, error) {
	members := make([][]byte, len(vs))
	for i, v := range vs {
		key, _ := json.Marshal(v.Key) // a text cannot fail
		members[i] = fmt.Appendf(key, ":%.12g", v.Number)
	}
	return slices.Concat([]byte("{"), bytes.Join(members, []byte(",")), []byte("}")), nil
}

// UnmarshalJSON implements json.Unmarshaler.
func (vs *Values) UnmarshalJSON(data []byte) error {
	var members map[string]float64
	err := json.Unmarshal(data, &members)
	for key, number := range members {
		vs.set(key, opt.Some(number))
	}
	return err
}

const maxFile = 16 << 20

// readJSON decodes a user's file, which may have a byte-order mark.
func readJSON[T any](path string) (value T, err error) {
	file, err := os.Open(path)
	if err != nil {
		return value, err
	}
	defer file.Close()
	data, err := io.ReadAll(transform.NewReader(io.LimitReader(file, maxFile+1), unicode.BOMOverride(transform.Nop)))
	if len(data) > maxFile {
		err = errors.New("it is longer than the limit of 16 MiB")
	} else if err == nil {
		err = json.Unmarshal(data, &value)
	}
	if err != nil {
		return value, fmt.Errorf("%s: %w", path, err)
	}
	return value, nil
}

// Load reads a report that --json wrote.
func Load(path string) (*Report, error) {
	r, err := readJSON[Report](path)
	switch {
	case err != nil:
		return nil, fmt.Errorf("%w; give a file that `gpuproc report --json` wrote", err)
	case r.Format != format:
		return nil, fmt.Errorf("%s is no gpuproc report; give a file that `gpuproc report --json` wrote", path)
	case r.Version > version:
		return nil, fmt.Errorf("%s is of version %d; use a newer gpuproc", path, r.Version)
	}
	return &r, nil
}
