package history

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/gpuproc/gpuproc/internal/analysis/live"
	"github.com/gpuproc/gpuproc/internal/model/opt"
	"github.com/gpuproc/gpuproc/internal/service/notice"
)

// header is a file's first line. The messages that a browser would get follow, one per line.
type header struct {
	Format  string `json:"format"`
	Version int    `json:"version"`
	Host    string `json:"host,omitempty"`
	Layout
}

var currentHeader = header{Format: "gpuproc-history", Version: 2, Layout: CurrentLayout}

// layoutOfVersion1 is what the files of version 1 have without saying so. It must never change.
var layoutOfVersion1 = Layout{
	Columns: map[string][]string{
		"g": {"util_pct", "real_util_pct", "class", "vram_mib", "vram_total_mib", "pcie_rx_kib_s", "pcie_tx_kib_s", "power_w", "temp_c"},
		"p": {"cpu_pct", "ram_mib", "disk_read_kib_s", "disk_write_kib_s", "io_read_kib_s", "io_write_kib_s"},
		"u": {"gpu", "vram_mib", "util_pct"},
		"n": {"cpu_pct"},
		"e": {"output_tokens_s", "running", "waiting", "kv_cache_pct", "first_token_ms"},
		"s": {"cpu_pct", "ram_mib", "net_rx_kib_s", "net_tx_kib_s", "disk_read_kib_s", "disk_write_kib_s"},
	},
	Dictionaries: map[string][]string{"class": {
		"unknown", "idle", "tensor_heavy_compute", "tensor_compute", "fp64_compute", "io_or_data_loading", "memory_bound",
		"compute_heavy", "compute_active", "memory_active", "busy_low_sm", "low_utilization", "mixed",
	}},
}

// maxFile lies above what Keep ever writes.
const maxFile = 4 * MaxBytes

// ErrNoHistory says that a path holds something else, which saving would destroy.
var ErrNoHistory = errors.New("is no history file")

// Load returns the history in a file, or an empty one if there is no such file. A damaged history is set aside.
// What is no history at all is left alone, and gives ErrNoHistory.
func Load(path string, fresh func() *History) (*History, error) {
	h := fresh()
	info, err := os.Stat(path)
	if err == nil && !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s %w, but a directory or a device", path, ErrNoHistory)
	}
	file, err := os.Open(path)
	if err != nil {
		return h, nil // if there is one that cannot be opened, Keep says so
	}
	defer file.Close()
	switch err := h.load(bufio.NewReader(io.LimitReader(file, maxFile))); {
	case errors.Is(err, ErrNoHistory):
		return nil, fmt.Errorf("%s %w, and would be overwritten", path, err)
	case err != nil:
		return SetAside(path, err, fresh()), nil
	}
	return h, nil
}

// SetAside renames a damaged file and says so. It returns the history that takes its place.
func SetAside(path string, cause error, h *History) *History {
	aside := path + ".damaged-" + time.Now().Format("20060102T150405")
	h.notices.Report(notice.Notice{
		Key: "history.damaged",
		Problem: fmt.Sprintf("The dashboard's history file is damaged or of a later version, so it is set aside as %s and history starts anew.",
			aside),
	}, zap.Error(errors.Join(cause, os.Rename(path, aside))))
	return h
}

// Owner returns the host of a loaded history, and whether that is the snapshot's. A file of
// version 1 names no host, and is another's if both have GPUs and none in common.
func (h *History) Owner(s *live.Snapshot) (host string, same bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.host != "" {
		return h.host, h.host == s.Host
	}
	shared := slices.ContainsFunc(s.GPUs, func(g live.GPU) bool { return h.entities[entityKey{gpuKind, g.ID}] != nil })
	return "a host with other GPUs", shared || len(s.GPUs) == 0 || h.ordinals[gpuKind] == 0
}

func readHeader(r *bufio.Reader) (first header, err error) {
	line, _ := r.ReadBytes('\n')
	switch err := json.Unmarshal(line, &first); {
	case len(line) == 0: // as mktemp leaves it
		return currentHeader, nil
	case err != nil || first.Format != currentHeader.Format:
		return first, ErrNoHistory
	case first.Version == 1:
		first.Layout = layoutOfVersion1
	case first.Version != currentHeader.Version:
		return first, fmt.Errorf("it is of version %d", first.Version)
	}
	return first, nil
}

// storedFrame is a frame as a file holds it. A row is an entity's id and then its cells.
type storedFrame struct {
	T   int64        `json:"t"`
	Gap bool         `json:"gap"`
	G   [][]*float64 `json:"g"`
	P   [][]*float64 `json:"p"`
	U   [][]*float64 `json:"u"`
	N   [][]*float64 `json:"n"`
	E   [][]*float64 `json:"e"`
	S   [][]*float64 `json:"s"`
}

func (f *storedFrame) table(name string) [][]*float64 {
	return [...][][]*float64{f.G, f.P, f.U, f.N, f.E, f.S}[slices.Index(tableNames, name)]
}

func (h *History) load(r *bufio.Reader) error {
	first, err := readHeader(r)
	if err != nil {
		return err
	}
	h.host = first.Host
	byID := map[int]*known{}
	for {
		line, err := r.ReadBytes('\n')
		if errors.Is(err, io.EOF) {
			if len(h.frames) > 0 {
				h.sweep()
			}
			return nil // a kill can cut the last line short
		}
		var message struct {
			envelope
			Frames []storedFrame `json:"frames"`
		}
		err = errors.Join(err, json.Unmarshal(line, &message))
		if err != nil {
			return err
		}
		for _, e := range message.Entities {
			h.version, h.nextID, h.ordinals[e.Kind] = h.version+1, max(h.nextID, e.ID+1), max(h.ordinals[e.Kind], e.Ordinal)
			byID[e.ID] = &known{Entity: e, version: h.version, seen: h.now}
			if _, there := h.entities[e.key()]; there {
				h.entities[e.key()] = byID[e.ID]
			}
		}
		for i := range message.Frames {
			err := h.restore(&message.Frames[i], &first, byID)
			if err != nil {
				return err
			}
		}
	}
}

// restore appends a stored frame in today's layout.
func (h *History) restore(f *storedFrame, file *header, byID map[int]*known) error {
	if f.T <= h.now || f.U == nil || f.S == nil {
		return errors.New("a frame is out of order or not whole")
	}
	h.now = f.T
	see := func(id int) {
		if k := byID[id]; k != nil {
			k.seen, h.entities[k.key()] = f.T, k
		}
	}
	t := &tableWriter{out: h.scratch[:0]}
	for _, table := range tableNames {
		t.begin(table)
		for _, row := range f.table(table) {
			if len(row) == 0 || row[0] == nil {
				return errors.New("a row has no id")
			}
			see(int(*row[0]))
			t.beginRow(int(*row[0]))
			for _, name := range CurrentLayout.Columns[table] {
				cell := file.translate(row[1:], table, name)
				if cell.OK && slices.Contains(CurrentLayout.Texts, name) {
					see(int(cell.Value))
				}
				t.cell(cell)
			}
			t.end()
		}
		t.end()
	}
	h.scratch = t.out
	// Runs with different steps may have written the file, so its own marks count. Only version 1 may lack them.
	late := h.cadence.Next(float64(f.T) / 1000)
	h.append(slices.Clone(t.out), f.Gap || (late && file.Version == 1))
	return nil
}

// translate returns a named cell of a row in this layout, as CurrentLayout has it.
func (l *Layout) translate(cells []*float64, table, column string) opt.Float {
	at := slices.Index(l.Columns[table], column)
	if at < 0 || at >= len(cells) || cells[at] == nil {
		return opt.Float{}
	}
	value := *cells[at]
	dictionary, isWord := l.Dictionaries[column]
	switch {
	case !isWord:
		return opt.Some(value)
	case value < 0 || value >= float64(len(dictionary)):
		return opt.Float{}
	default:
		return wordIn(CurrentLayout.Dictionaries[column], dictionary[int(value)])
	}
}
