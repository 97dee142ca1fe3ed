package gpucsv

import (
	"encoding/csv"
	"io"
	"time"

	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/model/opt"
)

// Row is one GPU at one time.
type Row struct {
	gpu.Device
	gpu.Values
	At time.Time
	// Score is Real Utilization from 0 to 1.
	Score opt.Float
	// Status is the label of the workload class, and Health the health level.
	Status, Health string
	// ReplayRate is PCIe replays per second.
	ReplayRate opt.Float
}

func (r *Row) memoryShare() opt.Float { return r.Get(gpu.MemoryUsed).Over(r.Get(gpu.MemoryLimit)) }

// nvlink returns the traffic in both directions, in the column's unit.
func (r *Row) nvlink() opt.Float {
	return r.Get(gpu.NVLinkTotal).Or(r.Get(gpu.NVLinkReceive).Plus(r.Get(gpu.NVLinkTransmit))).Times(1 / nvlinkUnit)
}

// Writer writes rows, and flushes each.
type Writer struct {
	out     *csv.Writer
	columns []*Column
	begun   bool
}

// NewWriter returns a writer whose header comes with its first row.
func NewWriter(out io.Writer, columns []*Column) *Writer {
	return &Writer{out: csv.NewWriter(out), columns: columns}
}

// Write writes one row.
func (w *Writer) Write(row *Row) error {
	var lines [][]string
	if !w.begun {
		w.begun, lines = true, append(lines, names(w.columns))
	}
	cells := make([]string, len(w.columns))
	for at, column := range w.columns {
		cells[at] = column.cell(row)
	}
	return w.out.WriteAll(append(lines, cells))
}
