package gpucsv

import (
	"encoding/csv"
	"io"

	"github.com/gpuproc/gpuproc/internal/analysis/live"
)

// Writer writes a row per GPU and snapshot, and flushes each.
type Writer struct {
	out     *csv.Writer
	columns []*Column
	begun   bool
}

// NewWriter returns a writer whose header comes with its first row.
func NewWriter(out io.Writer, columns []*Column) *Writer {
	return &Writer{out: csv.NewWriter(out), columns: columns}
}

// Write writes the GPUs that the snapshot has new readings of.
func (w *Writer) Write(s *live.Snapshot) error {
	for i := range s.GPUs {
		if !s.GPUs[i].Fresh {
			continue
		}
		var rows [][]string
		if !w.begun {
			w.begun, rows = true, append(rows, names(w.columns))
		}
		row := make([]string, len(w.columns))
		for at, column := range w.columns {
			row[at] = column.cell(&s.GPUs[i])
		}
		if err := w.out.WriteAll(append(rows, row)); err != nil {
			return err
		}
	}
	return nil
}
