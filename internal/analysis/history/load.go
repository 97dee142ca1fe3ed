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

	"github.com/gpuproc/gpuproc/internal/model/opt"
	"github.com/gpuproc/gpuproc/internal/service/notice"
)

// header is a file's first line. The messages that a browser would get follow, one per line.
type header struct {
	Format  string `json:"format"`
	Version int    `json:"version"`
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
const maxFile = 4 * maxBytes

// Load returns the history in a file. A file that cannot be read as one is set aside.
func Load(path string, fresh func() *History) *History {
	h := fresh()
	file, err := os.Open(path)
	if err != nil {
		return h // if there is one that cannot be opened, Keep says so
	}
	defer file.Close()
	err = h.load(bufio.NewReader(io.LimitReader(file, maxFile)))
	if err == nil {
		return h
	}
	h, aside := fresh(), path+".damaged-"+time.Now().Format("20060102T150405")
	h.notices.Report(notice.Notice{
		Key: "history.damaged",
		Problem: fmt.Sprintf("The dashboard's history file is damaged or of a later version, so it is set aside as %s and history starts anew.",
			aside),
	}, zap.Error(errors.Join(err, os.Rename(path, aside))))
	return h
}

func readLayout(r *bufio.Reader) (Layout, error) {
	line, _ := r.ReadBytes('\n')
	var first header
	switch err := json.Unmarshal(line, &first); {
	case err != nil || first.Format != currentHeader.Format:
		return Layout{}, errors.New("its first line is not that of a history file")
	case first.Version == 1:
		return layoutOfVersion1, nil
	case first.Version != currentHeader.Version:
		return Layout{}, fmt.Errorf("it is of version %d", first.Version)
	}
	return first.Layout, nil
}

// storedFrame is a frame as a file holds it. A row is an entity's id and then its cells.
type storedFrame struct {
	T int64        `json:"t"`
	G [][]*float64 `json:"g"`
	P [][]*float64 `json:"p"`
	U [][]*float64 `json:"u"`
	N [][]*float64 `json:"n"`
	E [][]*float64 `json:"e"`
	S [][]*float64 `json:"s"`
}

func (f *storedFrame) table(name string) [][]*float64 {
	return [...][][]*float64{f.G, f.P, f.U, f.N, f.E, f.S}[slices.Index(tableNames, name)]
}

func (h *History) load(r *bufio.Reader) error {
	layout, err := readLayout(r)
	if err != nil {
		return err
	}
	byID := map[int]*known{}
	for {
		line, err := r.ReadBytes('\n')
		if errors.Is(err, io.EOF) {
			return nil // a kill can cut the last line short
		}
		var message struct {
			envelope
			Frames []storedFrame `json:"frames"`
		}
		if err := errors.Join(err, json.Unmarshal(line, &message)); err != nil {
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
			if err := h.restore(&message.Frames[i], &layout, byID); err != nil {
				return err
			}
		}
	}
}

// restore appends a stored frame in today's layout.
func (h *History) restore(f *storedFrame, layout *Layout, byID map[int]*known) error {
	if f.T <= h.now || f.U == nil || f.S == nil {
		return errors.New("a frame is out of order or not whole")
	}
	h.now = f.T
	t := &tableWriter{out: h.scratch[:0]}
	for _, table := range tableNames {
		t.begin(table)
		for _, row := range f.table(table) {
			if len(row) == 0 || row[0] == nil {
				return errors.New("a row has no id")
			}
			id := int(*row[0])
			if k := byID[id]; k != nil {
				k.seen, h.entities[k.key()] = f.T, k
			}
			t.beginRow(id)
			for _, name := range CurrentLayout.Columns[table] {
				t.cell(layout.translate(row[1:], table, name))
			}
			t.end()
		}
		t.end()
	}
	h.scratch = t.out
	h.append(slices.Clone(t.out))
	return nil
}

// translate returns a named cell of a row in this layout, as CurrentLayout has it.
func (l *Layout) translate(cells []*float64, table, column string) opt.Float {
	at := slices.Index(l.Columns[table], column)
	if at < 0 || at >= len(cells) || cells[at] == nil {
		return opt.Float{}
	}
	value := *cells[at]
	words, isWord := l.Dictionaries[column]
	switch {
	case !isWord:
		return opt.Some(value)
	case value < 0 || value >= float64(len(words)):
		return opt.Float{}
	default:
		return wordIn(CurrentLayout.Dictionaries[column], words[int(value)])
	}
}
