package listing

import (
	"io"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuproc/gpuproc/internal/analysis/report"
	"github.com/gpuproc/gpuproc/internal/format/unit"
	"github.com/gpuproc/gpuproc/internal/model/opt"
)

func TestEveryFormKeepsMarksAndAbsence(t *testing.T) {
	type row struct {
		name  string
		value opt.Float
		report.Marks
	}
	l := Listing[row]{
		Columns: []Column[row]{
			{Key: "name", Title: "NAME", Value: func(r *row) any { return r.name }},
			{
				Key: "kwh", Title: "KWH", Numeric: true,
				Value: func(r *row) any { return r.value }, Text: func(r *row) string { return unit.Number(r.value, 1, "") },
			},
		},
		Rows: []row{
			{"日本", opt.Some(12.5), report.Marks{Partial: []string{"kwh"}}},
			{"=1\x1b", opt.Float{}, report.Marks{Absent: map[string]string{"kwh": "no counter"}}},
		},
		Marks: func(r *row) *report.Marks { return &r.Marks }, Heading: "Use.",
	}
	written := func(write func(io.Writer) error) string {
		var out strings.Builder
		require.NoError(t, write(&out))
		return out.String()
	}
	assert.Equal(t, "Use.\n\nNAME    KWH\n日本  !12.5\n=1\uFFFD       –\n\n! Partial: some of its data is missing.\n– Absent: no counter.\n",
		written(l.Table))
	assert.Equal(t, "name,kwh,marks\n日本,12.5,kwh:partial\n'=1\uFFFD,,\n", written(l.CSV))
	assert.JSONEq(t, `{"notes": [], "rows": [
		{"name": "日本", "kwh": 12.5, "partial": ["kwh"]}, {"name": "=1\u001b", "absent": {"kwh": "no counter"}}]}`, written(l.JSON))
}
