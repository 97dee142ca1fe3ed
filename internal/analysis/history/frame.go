package history

import (
	"maps"
	"math"
	"slices"
	"strconv"

	"github.com/gpuproc/gpuproc/internal/analysis/live"
	"github.com/gpuproc/gpuproc/internal/model/opt"
)

// frame is one collection.
type frame struct {
	// at is in milliseconds since 1970.
	at int64
	// afterGap says that collections are missing before it.
	afterGap bool
	// tables is the JSON of its tables, as members of an object, each after a comma.
	tables []byte
}

func (f *frame) appendJSON(out []byte) []byte {
	out = strconv.AppendInt(append(out, `{"t":`...), f.at, 10)
	if f.afterGap {
		out = append(out, `,"gap":true`...)
	}
	return append(append(out, f.tables...), '}')
}

// tableWriter writes tables without the encoder's reflection, five times a second.
type tableWriter struct{ out []byte }

func (t *tableWriter) begin(table string) {
	t.out = append(append(append(t.out, `,"`...), table...), `":[`...)
}

func (t *tableWriter) beginRow(id int) {
	if t.out[len(t.out)-1] == ']' {
		t.out = append(t.out, ',')
	}
	t.out = strconv.AppendInt(append(t.out, '['), int64(id), 10)
}

// cell writes null for what was not measured.
func (t *tableWriter) cell(v opt.Float) {
	t.out = append(t.out, ',')
	switch {
	case !v.OK || !(math.Abs(v.Value) < 1e15):
		t.out = append(t.out, "null"...)
	case v.Value >= 1000:
		t.out = strconv.AppendInt(t.out, int64(math.Round(v.Value)), 10)
	default:
		t.out = strconv.AppendFloat(t.out, math.Round(v.Value*100)/100, 'f', -1, 64)
	}
}

// end ends a row or a table.
func (t *tableWriter) end() { t.out = append(t.out, ']') }

// writeRow leaves out an entity for which there was no room.
func writeRow[T any](h *History, t *tableWriter, id int, columns []column[T], of *T) {
	if id < 0 {
		return
	}
	t.beginRow(id)
	for _, c := range columns {
		if c.text != nil {
			t.cell(h.textID(c.text(of)))
		} else {
			t.cell(c.value(of))
		}
	}
	t.end()
}

func (h *History) textID(text string) opt.Float {
	if text == "" {
		return opt.Some(0)
	}
	id := h.identify(textEntity(text))
	return opt.Float{Value: float64(id), OK: id >= 0}
}

// encode writes a snapshot's tables.
func (h *History) encode(s *live.Snapshot, problems []string) []byte {
	t := &tableWriter{out: h.scratch[:0]}
	measured := make(map[string]int, len(s.GPUs))

	t.begin(gpuTable)
	h.findings, h.verdicts = h.findings.update(s), h.verdicts.update(s)
	for i := range s.GPUs {
		row := newGPURow(&s.GPUs[i], s)
		row.findings, row.jobs = h.findings[row.ID], h.verdicts.of(s.JobsOn(row.ID))
		id := h.identify(gpuEntity(&row.GPU))
		writeRow(h, t, id, gpuColumns, &row)
		if row.measured && id >= 0 {
			measured[row.ID] = id
		}
	}
	t.end()

	t.begin(processTable)
	processes := h.identifyProcesses(s.Processes)
	for i := range s.Processes {
		writeRow(h, t, processes[i], processColumns, &s.Processes[i])
	}
	t.end()

	t.begin(useTable)
	for i, p := range s.Processes {
		for k := range p.Uses {
			if id, ok := measured[p.Uses[k].GPU]; ok {
				writeRow(h, t, processes[i], useColumns, &use{Use: &p.Uses[k], gpu: id})
			}
		}
	}
	t.end()

	t.begin(nameTable)
	for _, name := range slices.Sorted(maps.Keys(s.System.Groups)) {
		writeRow(h, t, h.identify(Entity{Kind: "name", Key: name, Label: name}), nameColumns, new(s.System.Groups[name]))
	}
	t.end()

	t.begin(engineTable)
	for i := range s.Engines {
		writeRow(h, t, h.identify(engineEntity(&s.Engines[i])), engineColumns, &s.Engines[i])
	}
	t.end()

	t.begin(systemTable)
	writeRow(h, t, 0, systemColumns, &systemRow{System: &s.System, problems: problems})
	t.end()

	h.scratch = t.out
	return slices.Clone(t.out)
}
